package e2e

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// Each archive in testdata/formats has the data directories of a server, s1, and an agent, a1, a backup
// of that cluster, and what some commands printed there. Its keys and tokens are good for nothing else.
var keepFormat = flag.Bool("keep-format", false,
	"write the archive of the present format, in place of any that there is")

// An archive's agent goes on dialling the address that it remembers. These ports are below all that the system or a
// node gives out, so no other test can be there.
const keptPort, keptPeerPort = 14848, 14849

// kept are the commands whose answers do not change as time passes.
var kept = [][]string{
	{"status", "-n", "kept"}, {"tasks", "-n", "kept"}, {"pools"}, {"token", "ls"}, {"events", "-n", "kept"},
}

const keptFile = `troupe: 1
namespace: kept
pools:
  seats: {count: 3}
  hosts: {values: [x, y]}
services:
  idle: {command: sleep 600, replicas: 2, state: stopped, env: {A: b}, labels: {team: t}}
jobs:
  items:
    each: [one, two, three]
    claims: [hosts]
    restart: {max_attempts: 2, delay: 1ms}
    command: echo "output of $TROUPE_ITEM"; [ $TROUPE_ITEM != two ]
`

// This job fails while the server is down, so that only the agent's journal knows of it.
// With this exit code, its reason quotes its last words.
const lateFile = `troupe: 1
jobs:
  late:
    restart: {max_attempts: 1}
    command: until [ -e $WORLD/go ]; do sleep 0.1; done; echo "late $((6 * 7))" >&2; exit 127
`

func printedFile(command []string) string { return "printed/" + command[0] + ".json" }

func archiveOf(c *cluster) string {
	format := c.lines("s1/format")[0]
	return "testdata/formats/" + format[strings.LastIndex(format, " ")+1:] + ".tar.gz"
}

func TestPresentFormatIsKept(t *testing.T) {
	if !*keepFormat {
		if _, err := os.Stat(archiveOf(newCluster(t))); err != nil {
			t.Fatalf("run make keep-format: %v", err)
		}
		return
	}
	c := clusterFor(t, "--listen", fmt.Sprint("127.0.0.1:", keptPort), "--peer-listen",
		fmt.Sprint("127.0.0.1:", keptPeerPort))
	c.launch(agentArgs("a1", "--join", c.token("agent", "--ttl", "0"))...)
	c.awaitNodes("ready", "a1")
	c.run(0, "node", "label", "a1", "rack=7")
	c.applyFile(keptFile)
	c.run(1, "wait", "-n", "kept", "items")
	// This takes the log past the size of a checkpoint.
	for i := range 12 {
		c.applyFile(fmt.Sprintf("troupe: 1\nservices: {padding: {state: stopped, command: a%d%s}}", i,
			strings.Repeat("a", 400_000)))
	}
	c.run(0, "rm", "padding")
	c.applyFile(lateFile)
	c.awaitRunning("late", 1)
	for _, command := range kept {
		c.write(printedFile(command), c.run(0, append(command, "-o", "json")...).stdout.String())
	}
	c.run(0, "backup", "backup")

	c.daemons["s1"].signal(syscall.SIGTERM).exits(0)
	c.write("go", "")
	c.await("the result in the journal", func() bool {
		journal, _ := os.ReadFile(c.path("a1/journal.db"))
		return bytes.Contains(journal, []byte("late 42"))
	})
	c.daemons["a1"].signal(syscall.SIGTERM).exits(0)
	// A power cut may take this file, and it names a process of this machine.
	c.must(os.Remove(c.path("a1/tasks/keeper.state")))
	database, _ := os.ReadFile(c.path("s1/etcd/member/snap/db"))
	if !bytes.Contains(database, []byte("/troupe/chunk/")) {
		t.Fatal("the registry has no checkpoint")
	}
	c.pack(archiveOf(c), "s1", "a1", "backup", "printed")
}

func TestEveryKeptFormatOpensWhole(t *testing.T) {
	t.Parallel()
	archives, _ := filepath.Glob("testdata/formats/*.tar.gz")
	if len(archives) == 0 {
		t.Fatal("no format is kept")
	}
	for _, archive := range archives {
		for _, from := range []string{"directory", "backup"} {
			t.Run(filepath.Base(archive)+"/"+from, func(t *testing.T) { openKept(t, archive, from == "backup") })
		}
	}
}

// forgetPorts makes the server take free ports. Every copy of an archive is the same cluster, so on the archived ports
// the agent of another copy would find it.
func forgetPorts(c *cluster) {
	const file = "s1/daemon.json"
	var state map[string]json.RawMessage
	c.must(json.Unmarshal([]byte(strings.Join(c.lines(file), "\n")), &state))
	var ports struct{ API, Peer int }
	c.must(json.Unmarshal(state["ports"], &ports))
	if ports.API != keptPort || ports.Peer != keptPeerPort {
		c.t.Fatalf("the archive remembers the ports %+v, which another test could be given", ports)
	}
	delete(state, "ports")
	data, err := json.Marshal(state)
	c.must(err)
	c.write(file, string(data))
}

func openKept(t *testing.T, archive string, restore bool) {
	// The node is not to be given up while its agent has yet to be started.
	c := emptyCluster(t, "--node-timeout", "10m")
	c.env = append(c.env, "TROUPE_CONFIG="+c.path("s1/admin.yaml"))
	c.unpack(archive)
	forgetPorts(c)
	if restore {
		c.must(os.RemoveAll(c.path("s1")))
		c.run(0, "restore", "backup", "--data-dir", "s1")
	}
	c.launch(c.serverArgs("s1")...).says("ready at")
	for _, command := range kept {
		was, err := os.ReadFile(c.path(printedFile(command)))
		c.must(err)
		expectKept(c, command, was)
	}

	// The token is used only once the archive is so old that the agent's certificate has expired.
	c.launch(agentArgs("a1", "--server", c.adminOf("s1").Servers[0], "--join", c.token("agent"))...).says("ready as")
	if n := c.node("a1"); n.ID != "1" || n.Labels["rack"] != "7" {
		t.Errorf("the node is %+v", n)
	}
	c.run(1, "wait", "late")
	tasks := look[[]task](c.world, "tasks", "late")
	if len(tasks) != 1 || !strings.Contains(tasks[0].Reason, "late 42") {
		t.Errorf("the result in the journal became %+v", tasks)
	}
	c.run(0, "logs", "-n", "kept", "items").prints("output of one", "output of three")
	c.run(1, "results", "-n", "kept", "items", "results").says("slot 1 failed")
	if got := c.lines("results/items/2/stdout"); !slices.Equal(got, []string{"output of three"}) {
		t.Errorf("the result of a slot that finished before results were kept is %q", got)
	}
	c.run(0, "rerun", "-n", "kept", "items", "--failed")
	c.run(1, "wait", "-n", "kept", "items")
	if tasks := look[[]task](c.world, "tasks", "-n", "kept", "items"); len(tasks) != 6 {
		t.Errorf("want two more runs of the slot that failed, and none of the others: %+v", tasks)
	}
}

// expectKept checks that every row that a command once printed is among those that it prints now. A row
// may have gained fields, and its reason may be in other words.
func expectKept(c *cluster, command []string, printed []byte) {
	type row = map[string]json.RawMessage
	var was []row
	c.must(json.Unmarshal(printed, &was))
	if len(was) == 0 {
		c.t.Fatalf("%v printed nothing", command)
	}
	now := look[[]row](c.world, command...)
	for _, old := range was {
		delete(old, "reason")
		if !slices.ContainsFunc(now, func(present row) bool {
			present = maps.Clone(present)
			maps.DeleteFunc(present, func(key string, _ json.RawMessage) bool { return old[key] == nil })
			return maps.EqualFunc(old, present, func(a, b json.RawMessage) bool { return bytes.Equal(a, b) })
		}) {
			c.t.Fatalf("%v has lost %s, and prints %s", command, old, now)
		}
	}
}
