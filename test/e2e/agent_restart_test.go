package e2e

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"
)

func TestWorkThatEndedWhileItsAgentWasDownIsJudgedAsItRan(t *testing.T) {
	c := newCluster(t, "--node-timeout", "2s")
	c.addAgents("a1")
	web := c.deploy("web", 1)
	c.applyFile(`troupe: 1
jobs:
  timely:
    timeout: 4s
    command: echo began >>$WORLD/runs; until [ -e $WORLD/down ]; do sleep 0.02; done
  late:
    timeout: 4s
    command: echo began >>$WORLD/runs; sleep 4.5; echo ended >>$WORLD/runs
`)
	c.awaitLines("runs", 2)
	c.kill("a1")
	c.write("down", "")
	c.awaitLines("runs", 3)
	awaitLook(c, "the job is lost", func(tasks []task) bool { return tasks[0].State == "lost" }, "tasks", "timely")

	c.restart("a1")
	c.run(0, "wait", "timely")
	c.run(1, "wait", "late").says("timed out after 4s")
	c.expectUndisturbed("web", web)
	if runs := c.lines("runs"); len(runs) != 3 {
		t.Errorf("a job ran twice: %v", runs)
	}
}

func TestACopiedDataDirectoryDoesNotTakeOverFromARestartingAgent(t *testing.T) {
	c := newCluster(t)
	c.addAgents("a1")
	web := c.deploy("web", 1)
	c.signal(syscall.SIGTERM, "a1")
	c.daemons["a1"].wait()
	c.must(exec.Command("cp", "-Rp", c.path("a1"), c.path("copy")).Run())

	arguments := slices.Clone(c.daemons["a1"].cmd.Args[1:])
	arguments[2] = "copy"
	duplicate := c.launch(arguments...).says("this data directory may be a copy")
	c.restart("a1")
	c.awaitNodes("ready", "a1")
	duplicate.says("is a copy and is refused for good")
	duplicate.exits(1)
	c.expectUndisturbed("web", web)
}

func TestALeasedSlotDoesNotRunTwiceWhenTheKeepersDirectoryIsDeleted(t *testing.T) {
	c := newCluster(t, "--node-timeout", "6s")
	c.addAgents("a1")
	c.applyFile(`troupe: 1
services:
  only:
    on_disconnect: stop
    stop: {grace: 1s}
    command: |
      trap "" TERM
      for pid in $(cat $WORLD/pids); do kill -0 $pid && echo $pid >>$WORLD/overlaps; done
      echo $$ >>$WORLD/pids
      echo $PPID >>$WORLD/keepers
      exec sleep 600
`, "--wait")
	// A keeper stops its tasks within a second of losing its directory, which could hide a replacement that starts too
	// soon. So the keeper is frozen for half of the lease. It still has time to enforce that.
	keeper := c.number("keepers")
	c.must(syscall.Kill(keeper, syscall.SIGSTOP))
	time.AfterFunc(3*time.Second, func() { _ = syscall.Kill(keeper, syscall.SIGCONT) })
	c.kill("a1")
	c.must(os.RemoveAll(c.path("a1/tasks")))
	c.restart("a1")
	c.awaitLines("pids", 2)
	if _, err := os.Stat(c.path("overlaps")); err == nil {
		t.Errorf("the slot ran beside %v", c.lines("overlaps"))
	}
}

func TestAPortThatAnotherProgramHoldsIsPassedOverOrNamed(t *testing.T) {
	c := newCluster(t)
	c.addAgents("a1")
	const declared = `troupe: 1
jobs:
  %s:
    command: echo $TROUPE_PORT_HTTP >$WORLD/%[1]s; exit %d
    ports: {http: %s}
`
	c.applyFile(fmt.Sprintf(declared, "first", 0, "null"), "--wait")
	// The next task would be given the next number.
	next := 20000 + (c.number("first")+1)%10000
	if held, err := net.ListenPacket("udp", fmt.Sprint("127.0.0.1:", next)); err == nil {
		defer held.Close()
	}

	c.applyFile(fmt.Sprintf(declared, "second", 0, "null"), "--wait")
	if got := c.number("second"); got == next {
		t.Errorf("the task was started with port %d, which is in use", got)
	}
	c.applyFile(fmt.Sprintf(declared, "fixed", 1, fmt.Sprintf("{static: %d}", next)))
	c.run(1, "wait", "fixed").says(fmt.Sprintf("port %d is in use by another program", next))
}
