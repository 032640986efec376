package process_test

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
)

const starting = messages.TaskState_TASK_STATE_STARTING

func withHooks(id uint64, script string, hooks driver.Hooks, sidecars ...string) driver.Launch {
	launch := withGrace(shell(id, script), "TERM", testTimeout)
	launch.Hooks = hooks
	for _, sidecar := range sidecars {
		launch.Sidecars = append(launch.Sidecars,
			driver.Sidecar{Name: "aux", Argv: sh(sidecar), Env: []string{"ROLE=aux"}})
	}
	return launch
}

func scripts(each ...string) (argvs [][]string) {
	for _, script := range each {
		argvs = append(argvs, sh(script))
	}
	return argvs
}

func (r reports) want(state messages.TaskState) reports {
	r.n.t.Helper()
	if status := r.next(); status.State != state {
		r.n.t.Fatalf("got %v, want %v", status, state)
	}
	return r
}

func (n *node) awaitOutput(id uint64, text string) {
	n.t.Helper()
	n.eventually("the task has printed "+text, func() bool { return strings.Contains(n.output(id), text) })
}

// trapping is a script that says when it is ready for TERM, and when it gets it.
func trapping(name string) string {
	return "trap 'echo " + name + " ends; exit' TERM; echo " + name + " $ROLE; touch " + name + "; sleep 600 & wait"
}

func await(file string) string { return "until [ -e " + file + " ]; do sleep 0.01; done; " }

func TestHooksAndSidecarsKeepTheirOrderAcrossAgents(t *testing.T) {
	n := openNode(t)
	wait, open := n.gate()
	launch := withHooks(1, await("side")+trapping("main"), driver.Hooks{
		PreStart: scripts("echo pre 1; "+wait, "echo pre 2"), PostStart: scripts(await("main") + "echo post"),
		Stop: scripts("echo stop"), PostStop: scripts("echo after 1", "echo after 2"),
	}, trapping("side"))
	n.run(launch).want(starting)
	instance := n.Instance()
	n.must(n.Close())
	open()
	n.open()
	task := n.rerun(1, instance)
	for task.next().State != running {
		continue
	}
	n.must(n.Stop(n.ctx, ref(1), driver.Stop{Signal: "TERM", Grace: testTimeout, State: stopped, Reason: "asked"}))
	task.wantEnd(stopped, "asked")
	n.equal("output", n.output(1), "pre 1\npre 2\nside aux\nmain\npost\nstop\nmain ends\nside ends\nafter 1\nafter 2\n")
}

func TestAJobSucceedsThoughItsSidecarSleepsOrCrashes(t *testing.T) {
	n := openNode(t)
	task := n.run(withHooks(1, await("again"), driver.Hooks{PostStop: scripts("exit 4")},
		"[ -e once ] || { touch once; exit 3; }; echo $$ > pid; mv pid again; exec sleep 600"))
	if end := task.want(starting).wantEnd(succeeded, ""); end.GetExitCode() != 0 {
		t.Errorf("got %v", end)
	}
	n.equal("output", n.output(1),
		"troupe: sidecar aux: exit code 3; starting it again\ntroupe: post_stop hook: exit code 4\n")
	if err := syscall.Kill(n.pidIn(1, "again"), 0); err == nil {
		t.Error("the sidecar outlived its task")
	}
}

func TestAFailedHookFailsItsTask(t *testing.T) {
	n := openNode(t)
	after := scripts("echo after")
	missing := withHooks(4, "echo main", driver.Hooks{PostStop: after}, "")
	missing.Sidecars[0].Argv = []string{"nonesuch"}
	for _, test := range []struct {
		launch driver.Launch
		reason string
	}{
		{
			withHooks(1, "echo main", driver.Hooks{PreStart: scripts("true", "exit 3", "echo third"), PostStop: after}),
			"pre_start hook 2: exit code 3",
		},
		{
			withHooks(2, "exec sleep 600", driver.Hooks{PostStart: scripts("exit 5"), PostStop: after}),
			"post_start hook: exit code 5",
		},
		{
			withHooks(3, "true", driver.Hooks{PostStart: scripts("exit 5"), PostStop: after}),
			"post_start hook: exit code 5",
		},
		{missing, `sidecar aux: cannot start "nonesuch": no such program on the task's PATH`},
	} {
		n.run(test.launch).want(starting).wantEnd(failed, test.reason)
		n.equal("output", n.output(test.launch.Task.Id), "after\n")
	}
}

func TestNoHookHoldsUpAStopBeyondTheGrace(t *testing.T) {
	n := openNode(t)
	stuck := scripts("trap '' TERM; echo stuck; sleep 600")
	for i, hooks := range []driver.Hooks{{PreStart: stuck}, {PostStart: stuck}, {Stop: stuck}} {
		id := uint64(i + 1)
		task := n.run(withHooks(id, "echo main; exec sleep 600", hooks)).want(starting)
		n.awaitOutput(id, map[bool]string{true: "main", false: "stuck"}[hooks.Stop != nil])
		stop := driver.Stop{Signal: "TERM", Grace: 20 * time.Millisecond, State: stopped, Reason: "asked"}
		n.must(n.Stop(n.ctx, ref(id), stop))
		task.wantEnd(stopped, "asked")
	}
	n.equal("the output of the task that never started", n.output(1), "stuck\n")
}

func TestALeaseBoundsSidecarsAndHooksToo(t *testing.T) {
	n := openNode(t)
	n.must(n.Renew(n.ctx, time.Now().Add(time.Hour)))
	launch := withHooks(1, idle, driver.Hooks{PostStop: scripts("sleep 600")}, "trap '' TERM; "+idle)
	launch.OnExpiry = &driver.Stop{Signal: "TERM", Grace: 50 * time.Millisecond, State: stopped, Reason: "expired"}
	task := n.run(launch).want(starting)
	all := n.processes(1, 2)
	n.must(n.Renew(n.ctx, time.Now()))
	task.wantEnd(stopped, "expired")
	n.wantAlive(false, all...)
}

func TestTheNextKeeperKillsSidecarsAndRemovesSecrets(t *testing.T) {
	n := openNode(t)
	launch := withHooks(1, idle, driver.Hooks{}, idle)
	launch.Files = []driver.File{{Name: "key", Content: []byte("hush"), Mode: 0o600, Secret: true}}
	task := n.run(launch).want(starting).want(running)
	all := n.processes(1, 2)
	n.must(syscall.Kill(n.keeper().PID, syscall.SIGKILL))
	task.wantEnd(lost, "the node's keeper was killed while the task ran")
	n.wantAlive(false, all...)
	n.equal("files", n.files(1), "")
}
