//go:build system

package system

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/test/internal/lab"
	"github.com/troupe/troupe/test/internal/program"
)

// The daemons are upgraded in the manual's order. Throughout, a job runs, and both the current Go client and the
// released one write. After each step both command lines run the everyday commands through every server.
func TestAClusterOfTheReleaseIsUpgradedUnderLoad(t *testing.T) {
	l := lab.New(t)
	l.Program = lab.ReleasedBinary()
	r := startBusyCluster(l)
	l.Apply("troupe: 1\nservices:\n  counted: {replicas: 0, command: 'true'}\n")
	l.Must(program.BuildOutside("../compat/testdata/writer", lab.ReleasedSource(), l.Path("writer")))
	writer := l.Command(l.Path("writer"))
	input, err := writer.Cmd.StdinPipe()
	l.Must(err)
	writer.Start()
	written := func() int { return strings.Count(writer.Stdout.String(), "\n") }

	leader, followers := r.roles()
	for step, m := range []*lab.Machine{followers[0], followers[1], leader, r.agents[0], r.agents[1]} {
		m.Daemon.Signal(syscall.SIGTERM).Exits(0)
		m.Program = lab.Binary()
		m.Restart().Says("ready")
		r.awaitRecovery()
		enough := written() + 25
		l.Await("the released client to write", func() bool { return written() >= enough || !writer.Running() })
		for i, client := range []string{lab.ReleasedBinary(), lab.Binary()} {
			// The server that was upgraded first follows a released leader, and later an upgraded one.
			useCommandLine(l, client, []*lab.Machine{followers[0], leader}[(step+i)%2],
				fmt.Sprint("step", step, "-", i))
			usePipeline(l, fmt.Sprint("step", step, "-", i), step >= len(followers))
		}
	}

	l.Must(input.Close())
	writer.Exits(0)
	listed, err := l.Client(r.servers...).ListServices(t.Context(), &messages.ListServicesRequest{
		Names: []string{"counted"},
	})
	l.Must(err)
	if applied := int(listed.Services[0].Iteration); applied != written() {
		t.Errorf("the released client had %d writes acknowledged, and %d were applied", written(), applied)
	}
	r.conclude()
}

// useCommandLine runs the commands whose calls pass between daemons, against one server.
func useCommandLine(l *lab.Lab, binary string, server *lab.Machine, name string) {
	run := func(want string, args ...string) {
		l.T.Helper()
		p := l.Command(binary, args...)
		p.Cmd.Env = append(p.Cmd.Env[:len(p.Cmd.Env):len(p.Cmd.Env)], "TROUPE_CONFIG="+l.Path(name+".yaml"))
		p.Cmd.Stdin = strings.NewReader("value of " + name)
		if got := p.Start().Exits(0).Stdout.String(); !strings.Contains(got, want) {
			l.T.Fatalf("%q is missing from the output of %s", want, p)
		}
	}
	l.Write(name+".yaml", fmt.Sprintf("servers: [%q]\ntoken: %s\n", server.Address+":"+lab.Port, server.Token()))
	l.Write(name+"-job.yaml", fmt.Sprintf(`troupe: 1
jobs:
  %s:
    global: true
    env: {VALUE: {secret: %[1]s}}
    command: echo "$VALUE on $TROUPE_NODE"
`, name))
	run("", "secret", "set", name)
	run(name, "plan", name+"-job.yaml")
	run("", "apply", name+"-job.yaml", "--wait")
	for _, node := range []string{"a1", "a2"} {
		run("value of "+name+" on "+node, "logs", name)
	}
	run("value of "+name+" on a1", "logs", name, "--no-prefix")
	// The run has input, which only some of these clients and clusters can pass on. None may fail for that.
	run("ran "+name, "run", "--concurrency", "1", "--", "echo", "ran", name)
	run("hello", "exec", "canary", "--", "echo", "hello")
	run("work", "why", "work")
	run("canary", "status")
	run("gateway", "tree")
	run("", "node", "label", "a1", "step="+name)
	run("", "token", "create", "--role", "viewer")
	run("", "rm", name)
	run("", "secret", "rm", name)
}

// usePipeline runs a pipeline with the current command line, against the server that useCommandLine had under that
// name. A released server would take its second job for one without items, which succeeds.
func usePipeline(l *lab.Lab, name string, serversUpgraded bool) {
	l.T.Helper()
	l.Write(name+"-stages.yaml", fmt.Sprintf(`troupe: 1
jobs:
  %s-first: {each: [x], command: "true"}
  %[1]s-second: {each: {job: %[1]s-first}, command: echo "did $TROUPE_ITEM"}
`, name))
	p := l.Command(lab.Binary(), "run", "--config", name+".yaml", name+"-stages.yaml").Start()
	if !serversUpgraded {
		p.Exits(1).Says("upgrade every server first")
	} else if !strings.Contains(p.Exits(0).Stdout.String(), "did x") {
		l.T.Fatalf("the second job printed nothing: %s", p)
	}
}

func TestTheProgramOfManualNamesIsTrueToTheRelease(t *testing.T) {
	t.Parallel()
	const dir = "../compat/testdata/manual"
	if err := program.BuildOutside(dir, lab.ReleasedSource(), filepath.Join(t.TempDir(), "manual")); err != nil {
		t.Fatal(err)
	}
	read := func(paths ...string) string {
		var all []byte
		for _, path := range paths {
			data, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			all = append(all, data...)
		}
		return string(all)
	}
	source := read(dir+"/main.go", dir+"/extend.go", dir+"/client.go")
	manual := read(filepath.Join(lab.ReleasedSource(), "docs/embedding.md"))

	// These are Proto.Actor's names, and a task's variable.
	others := regexp.MustCompile(`^(Touch|Receive|ReenterAfter|NewPID|With(Server|Dial)Options|TROUPE_GRANT_|VOTER)$`)
	code := regexp.MustCompile("(?s)```go.*?```|```.*?```|`[^`]+`")
	exported := regexp.MustCompile(`\b[A-Z]\w+`)
	for _, shown := range code.FindAllString(manual, -1) {
		for _, name := range exported.FindAllString(shown, -1) {
			if !others.MatchString(name) && !regexp.MustCompile(`[\W_]`+name+`\b`).MatchString(source) {
				t.Errorf("the manual shows %s, and the program does not use it", name)
			}
		}
	}
}
