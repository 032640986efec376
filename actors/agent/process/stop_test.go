package process_test

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/host"
)

const leftBehind = "troupe: the command exited, so the processes that it left in the background were stopped\n"

const keeperTerminated = "the node's keeper was told to terminate"

func (n *node) stop(id uint64, signal string) {
	n.t.Helper()
	n.must(n.Stop(n.ctx, ref(id), driver.Stop{Signal: signal, Grace: testTimeout, State: stopped, Reason: "asked"}))
}

func (n *node) wantOutput(id uint64, lines ...string) {
	n.t.Helper()
	for _, line := range lines {
		if output := n.output(id); !strings.Contains(output, line+"\n") {
			n.t.Errorf("task %d has not printed %q: %q", id, line, output)
		}
	}
}

// underShell runs the script of saving beneath a shell that dies of the signal at once.
func underShell(name string) string { return fmt.Sprintf(`/bin/sh -c "%s"; true`, saving(name)) }

func (n *node) awaitFiles(id uint64, names ...string) {
	n.t.Helper()
	n.eventually(fmt.Sprint("the task has made ", names), func() bool {
		made := strings.Fields(n.files(id))
		return !slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(made, name) })
	})
}

func TestEveryProcessHasTheWholeGraceThoughItsShellDies(t *testing.T) {
	n := openNode(t)
	for i, c := range []struct {
		launch driver.Launch
		savers []string
	}{
		{shell(1, underShell("main")), []string{"main"}},
		{withHooks(2, underShell("main"), driver.Hooks{}, underShell("side")), []string{"main", "side"}},
		{withHooks(3, "true", driver.Hooks{PreStart: scripts(underShell("pre"))}), []string{"pre"}},
		{withHooks(4, idle, driver.Hooks{PostStart: scripts(underShell("post"))}), []string{"post"}},
	} {
		id := uint64(i + 1)
		task := n.run(c.launch)
		task.next()
		said := make(chan string)
		go func() {
			var out strings.Builder
			script := strings.Replace(underShell("exec"), "echo exec saved", "touch exec-saved", 1)
			_, _ = n.Exec(n.ctx, ref(id), driver.Exec{Argv: sh(script), Stderr: &out})
			said <- out.String()
		}()
		n.awaitFiles(id, append(c.savers, "exec")...)
		n.stop(id, "TERM")
		task.wantEnd(stopped, "asked")
		for _, saver := range c.savers {
			n.wantOutput(id, saver+" saved")
		}
		if complaint := <-said; !strings.Contains(n.files(id), "exec-saved") {
			t.Errorf("the exec in task %d had no grace: %s", id, complaint)
		}
	}
}

func TestWhatAProcessLeavesBehindHasTheSignalAndTheGrace(t *testing.T) {
	n := openNode(t)
	leaving := func(name string) string { return "(" + saving(name) + ") & " + await(name) }
	n.run(withGrace(shell(1, leaving("main")+"exit 3"), "USR1", testTimeout)).wantEnd(failed, "exit code 3")
	n.equal("output", n.output(1), "main saved\n")

	hooks := driver.Hooks{PreStart: scripts(leaving("pre")), PostStop: scripts(leaving("after"))}
	n.run(withHooks(2, leaving("main"), hooks)).want(starting).wantEnd(succeeded, "")
	n.equal("output", n.output(2), "pre saved\nmain saved\nafter saved\n"+leftBehind)
}

func TestATerminatedKeeperStopsEachTaskInItsOwnWay(t *testing.T) {
	n := openNode(t)
	const script = "trap 'echo wrong signal' TERM; trap 'echo signal; exit' USR1; echo $$; " + loop
	hooked := withGrace(shell(2, script), "USR1", testTimeout)
	hooked.Hooks = driver.Hooks{Stop: scripts("echo stop"), PostStop: scripts("echo after")}
	tasks := []reports{
		n.run(withGrace(shell(1, script), "USR1", testTimeout)),
		n.run(hooked).want(starting).want(running),
		n.run(withGrace(shell(3, "trap '' TERM; "+idle), "TERM", 0)),
	}
	all := n.firstProcesses(3)
	n.signal(syscall.SIGTERM, n.keeper())
	for _, task := range tasks {
		task.wantEnd(stopped, keeperTerminated)
	}
	n.equal("output", n.output(1), fmt.Sprintln(all[0].PID)+"signal\n")
	n.equal("output", n.output(2), fmt.Sprintln(all[1].PID)+"stop\nsignal\nafter\n")
}

// The tasks have exited before the keeper has its own signal, or before it runs again.
func TestTasksThatAShutdownReachesFirstAreInterrupted(t *testing.T) {
	const polite = "trap 'exit 0' TERM; echo $$; while :; do sleep 0.01; done"
	for name, shutDown := range map[string]func(n *node, keeper host.Process, tasks []host.Process){
		"suspended keeper": func(n *node, keeper host.Process, tasks []host.Process) {
			n.freeze(keeper)
			n.signal(syscall.SIGTERM, tasks...)
			n.awaitDeath(tasks...)
			n.signal(syscall.SIGTERM, keeper)
			n.signal(syscall.SIGCONT, keeper)
		},
		"running keeper": func(n *node, keeper host.Process, tasks []host.Process) {
			n.freeze(tasks...)
			// The keeper has seen them suspended by the time that it has reaped a later task.
			n.run(shell(9, "true")).wantEnd(succeeded, "")
			n.signal(syscall.SIGTERM, tasks...)
			n.signal(syscall.SIGCONT, tasks...)
			n.awaitDeath(tasks...)
			n.signal(syscall.SIGTERM, keeper)
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := openNode(t)
			tasks := []reports{
				n.run(shell(1, polite)),
				n.run(shell(2, idle)),
				n.run(withHooks(3, polite, driver.Hooks{PostStop: scripts("true")})).want(starting),
				n.run(withHooks(4, "true", driver.Hooks{PreStart: scripts(idle)})).want(starting),
			}
			n.run(shell(5, "exit 3")).wantEnd(failed, "exit code 3")
			instance := n.Instance()
			shutDown(n, n.keeper(), n.firstProcesses(4))
			for _, task := range tasks {
				task.wantEnd(stopped, keeperTerminated)
			}
			n.rerun(5, instance).wantEnd(failed, "exit code 3")
		})
	}
}
