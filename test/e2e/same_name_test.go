package e2e

import (
	"strings"
	"syscall"
	"testing"
)

// gated prints its first argument, and then waits for the file "go".
const gated = `echo "$1"; until [ -e go ]; do sleep 0.05; done`

func (p *process) neverPrinted(text string) *process {
	if strings.Contains(p.stdout.String(), text) {
		p.w.t.Fatalf("it printed %q:\n%s", text, p)
	}
	return p
}

func TestARunDoesNotReplaceAnotherOfTheSameName(t *testing.T) {
	w := newWorld(t)
	w.dev()
	w.write("gated.sh", gated)
	w.write("items", "a\nb\n")
	sweep := []string{"run", "--name", "sweep", "--each", "items", "--", "sh", "gated.sh", "first"}
	first := w.start(sweep...).prints("first")

	w.run(1, "run", "--name", "sweep", "--each", "items", "--", "echo",
		"second").says("sweep is under way with other work")
	w.feed("b\nc\n", 1, "run", "--name", "sweep", "--each", "-", "--", "sh", "gated.sh", "first").says("under way")
	w.write("sweep.yaml", "troupe: 1\njobs:\n  sweep: {command: echo second}\n")
	w.run(1, "run", "sweep.yaml").says("under way")
	w.write("elsewhere/gated.sh", "echo second")
	elsewhere := func(status int) *process {
		p := w.command(append([]string{"run", "--name", "sweep", "--each", w.path("items")}, sweep[5:]...)...)
		p.cmd.Dir = w.path("elsewhere")
		return p.start().exits(status)
	}
	elsewhere(1).says("under way")

	same := w.start(sweep...).says("unchanged")
	w.write("go", "")
	first.exits(0).neverPrinted("second")
	same.exits(0)
	if tasks := look[[]task](w, "tasks", "sweep"); len(tasks) != 2 {
		t.Errorf("the two slots had the tasks %+v", tasks)
	}
	// The name is now free for other work. The same command in another directory counts as other work.
	elsewhere(0).prints("second")
}

func TestWhoeverWaitsForAJobDoesNotTakeItsSuccessorForIt(t *testing.T) {
	const original = "troupe: 1\njobs:\n" +
		"  work: {command: 'test -e began && exec echo second; touch began; sh gated.sh first'}\n"
	for name, successor := range map[string]struct {
		commands [][]string
		words    string
	}{
		"applied": {[][]string{{"apply", "other.yaml"}}, "work was changed and begun again"},
		"rerun":   {[][]string{{"rerun", "work"}}, "work was begun again"},
		"removed": {[][]string{{"rm", "work"}, {"apply", "other.yaml"}}, "work was removed"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.dev()
			w.write("gated.sh", gated)
			w.write("work.yaml", original+"  blocked: {command: 'true', resources: {cpu: 99}}\n")
			w.write("other.yaml", "troupe: 1\njobs:\n  work: {command: echo second}\n")
			// Each says why the blocked job waits, which shows that it is watching.
			clients := []*process{w.start("run", "work.yaml").prints("first")}
			clients = append(clients, w.start("apply", "--wait", "work.yaml"), w.start("wait", "work", "blocked"))
			for _, client := range clients {
				client.says("blocked: ").signal(syscall.SIGSTOP)
			}
			for _, command := range successor.commands {
				w.run(0, command...)
			}
			w.run(0, "wait", "work")
			w.run(0, "stop", "blocked")
			for _, client := range clients {
				client.signal(syscall.SIGCONT).exits(1).says(successor.words).neverPrinted("second").neverPrinted(
					"work succeeded")
			}
		})
	}
}

func TestARunWhoseItemsAreTakenAwayFails(t *testing.T) {
	w := newWorld(t)
	w.dev()
	w.write("gated.sh", gated)
	w.write("work.yaml", "troupe: 1\njobs:\n  work: {command: sh gated.sh first, each: [a, b]}\n")
	run := w.start("run", "work.yaml").prints("first")
	w.write("work.yaml", "troupe: 1\njobs:\n  work: {command: sh gated.sh first, each: [a, c]}\n")
	w.run(0, "apply", "work.yaml")
	w.write("go", "")
	run.exits(1).says("work had slots taken away")
}
