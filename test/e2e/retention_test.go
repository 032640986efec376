package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

// A scheduled job's runs are begun as rerun begins these.
func TestTheOutputOfAFailedRunOutlastsManyLaterRuns(t *testing.T) {
	c := newCluster(t)
	c.addAgents("a1")
	c.applyFile(`troupe: 1
jobs:
  nightly:
    restart: {max_attempts: 1}
    command: test -e $WORLD/ran && exec echo fine; touch $WORLD/ran; echo the cause >&2; exit 1
`)
	c.run(1, "wait", "nightly")
	for range 8 {
		c.run(0, "rerun", "nightly")
		c.run(0, "wait", "nightly")
	}
	c.run(0, "logs", "nightly").prints("the cause")
}

func TestTheFirstCrashOfALoopOutlastsItsRecordAndTheRotationOfItsLog(t *testing.T) {
	c := newCluster(t)
	c.addAgents("a1")
	c.applyFile(`troupe: 1
services:
  loop:
    restart: {delay: 0s}
    command: |
      echo >>$WORLD/starts
      echo "start $(wc -l <$WORLD/starts)" >&2
      [ $(wc -l <$WORLD/starts) -lt 20 ] || exec sleep 600
      head -c 3000000 /dev/zero
      exit 1
`)
	c.await("the loop to end", func() bool { return len(c.lines("starts")) == 20 })
	logs := c.run(0, "logs", "loop").says("was rotated away").prints("start 1\n", "start 19\n")
	if strings.Contains(logs.stdout.String(), "start 5\n") {
		t.Error("nothing was rotated")
	}

	c.run(0, "rm", "loop")
	c.await("its output to be deleted", func() bool {
		left, _ := filepath.Glob(c.path("a1/tasks/output/*"))
		return len(left) == 0
	})
}

func TestAJobWaitsAtTheNodesBudgetUntilAnotherIsRemoved(t *testing.T) {
	c := newCluster(t)
	c.launch(agentArgs("a1", "--join", c.token("agent"), "--output-budget", "1MiB")...)
	c.awaitNodes("ready", "a1")
	c.run(0, "run", "--name", "first", "-q", "--", "head", "-c", "900000", "/dev/zero")
	second := c.start("run", "--name", "second", "--", "head", "-c", "900000", "/dev/zero")
	c.awaitCommand("the reason", func() bool {
		return strings.Contains(c.start("tasks", "second").wait().stdout.String(), "fills the node's budget of 1 MiB")
	})
	c.run(0, "rm", "first")
	if got := second.exits(0).stdout.String(); got != strings.Repeat("\x00", 900000) {
		t.Errorf("got %d bytes", len(got))
	}
}

func TestLogsNamesTheSlotsThatExpiredBeforeAnotherRanAgain(t *testing.T) {
	c := newCluster(t)
	c.addAgents("a1")
	const file = "troupe: 1\njobs:\n  say: {each: [x, y, z], command: echo said $TROUPE_ITEM, keep: %s}\n"
	c.applyFile(fmt.Sprintf(file, "100ms"), "--wait")
	c.awaitCommand("the expiry", func() bool { return c.start("logs", "say").wait().stdout.String() == "" })
	c.applyFile(fmt.Sprintf(file, "1h"))
	c.run(0, "rerun", "say", "--slot", "1")
	c.run(0, "wait", "say")
	c.run(1, "logs", "say").prints("said y").says("the output of 2 slots has expired")
	c.run(1, "logs", "say", "--item", "z").says("the output of 1 slot has expired")
	c.run(0, "logs", "say", "--slot", "1").prints("said y")
}
