package sim

import (
	"context"
	"testing"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/test/sim/internal/fakedriver"
)

// copyOf returns a machine that has a copy of a node's data directory. Its agent has not been started.
func (c *cluster) copyOf(n *node) *node {
	c.t.Helper()
	journal, err := fakedriver.CopyJournal(c.t.Context(), n.journal)
	if err != nil {
		c.t.Fatal(err)
	}
	duplicate := *n
	duplicate.journal, duplicate.driver = journal, fakedriver.New(c.world, c.runLog.begin)
	duplicate.driver.Name = "copy-"
	return &duplicate
}

func (n *node) refusal() string {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	if err := n.agent.Ready(ctx); err != nil {
		return err.Error()
	}
	return ""
}

func withTwoServices(t *testing.T) (*cluster, *node) {
	t.Helper()
	c := newThreeServers(t, 1)
	n := c.addNode(2)
	c.apply(service("only", "lingers=8s", leased), service("web", ""))
	c.wait("only")
	c.wait("web")
	return c, n
}

func TestACopyNeverTakesOverFromAnOriginalThatIsRestarting(t *testing.T) {
	for name, startCopy := range map[string]func(c *cluster, original, duplicate *node){
		"it has been refused": func(c *cluster, original, duplicate *node) {
			duplicate.start()
			c.world.Advance(10 * time.Second)
			original.stop()
		},
		"it is started again after that": func(c *cluster, original, duplicate *node) {
			duplicate.start()
			c.world.Advance(10 * time.Second)
			duplicate.stop()
			original.stop()
			duplicate.start()
		},
		"it connects first": func(_ *cluster, original, duplicate *node) {
			original.stop()
			duplicate.start()
		},
		"it connects first to a new leader": func(c *cluster, original, duplicate *node) {
			original.stop()
			c.lead(c.members[1])
			duplicate.start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			c, original := withTwoServices(t)
			duplicate := c.copyOf(original)
			startCopy(c, original, duplicate)
			c.apply(job("batch", "takes=1s"))
			c.world.Advance(3 * time.Second)
			original.start()
			c.settle()
			expect(t, "the services' runs", c.runLog.text("only")+" "+c.runLog.text("web"), "0/1:running 0/1:running")
			expect(t, "the job's runs", c.runLog.text("batch"), "0/1:ok")

			duplicate.stop()
			original.stop()
			duplicate.start()
			c.settle()
			expectText(t, duplicate.refusal(), "this data directory is a copy and is refused for good: empty it")
			expect(t, "the nodes", c.nodeStates(), "[n1:UNREACHABLE:0]")
		})
	}
}

func TestALeasedSlotNeverRunsTwiceUnderTwoKeepers(t *testing.T) {
	for name, fault := range map[string]func(*cluster, *node){
		"a copy takes over from an original that is cut off": func(c *cluster, n *node) {
			duplicate := c.copyOf(n)
			n.isolate()
			duplicate.start()
		},
		"the copy looks like the same machine after a reboot": func(c *cluster, n *node) {
			duplicate := c.copyOf(n)
			duplicate.driver.Name = ""
			duplicate.driver.Reboot()
			n.isolate()
			duplicate.start()
		},
		"the keeper's directory is deleted": func(c *cluster, n *node) {
			n.stop()
			n.driver = c.copyOf(n).driver
			n.start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			c, n := withTwoServices(t)
			fault(c, n)
			c.until("it is replaced", func() bool { return len(c.runLog.of("only")) == 2 })
			expect(t, "its runs", c.runLog.text("only"), "0/1:running 0/1:stopped")
			expect(t, "copies at most", c.runLog.most["only"], 1)
		})
	}
}

// withUnreportedLeasedTask starts the leased service "only" on a node that is cut off at that very moment, so that no
// server hears of the start. It returns an earlier copy of that node, whose agent has not been started.
func withUnreportedLeasedTask(t *testing.T) (c *cluster, duplicate *node) {
	t.Helper()
	c = newThreeServers(t, 1)
	n := c.addNode(2)
	c.settle()
	duplicate = c.copyOf(n)
	c.runLog.check = func(*run) {
		c.runLog.check = nil
		n.isolate()
	}
	c.apply(service("only", "lingers=8s", leased))
	c.world.Advance(time.Second)
	return c, duplicate
}

func TestACopyWaitsOutTheLeaseOfATaskThatNoServerHasSeenStart(t *testing.T) {
	c, duplicate := withUnreportedLeasedTask(t)
	// The copy starts the very same task, which only a lease can make safe.
	clear(c.runLog.started)
	duplicate.start()
	c.world.Advance(5 * time.Second)
	expectText(t, c.status("only").Reason, "waits until the lease that its node held before its agent started")
	c.wait("only")
	expect(t, "copies at most", c.runLog.most["only"], 1)
}

// withCopyThatHadTheNode lets a copy take an idle node. It is then cut off, and the original is started again.
func withCopyThatHadTheNode(t *testing.T) (c *cluster, original, duplicate *node) {
	t.Helper()
	c = newThreeServers(t, 1)
	original = c.addNode(2)
	c.settle()
	duplicate = c.copyOf(original)
	original.stop()
	duplicate.start()
	c.settle()
	duplicate.isolate()
	original.start()
	return c, original, duplicate
}

func TestACopyThatHasHadTheNodeBeforeWaitsOutTheLeaseToo(t *testing.T) {
	c, original, duplicate := withCopyThatHadTheNode(t)
	c.settle()
	c.runLog.check = func(*run) {
		c.runLog.check = nil
		original.isolate()
	}
	c.apply(service("only", "lingers=8s", leased))
	c.world.Advance(time.Second)

	// The copy starts the very same task, which only a lease can make safe.
	clear(c.runLog.started)
	duplicate.cut = false
	c.wait("only")
	expect(t, "its runs", len(c.runLog.of("only")), 2)
	expect(t, "copies at most", c.runLog.most["only"], 1)
}

func TestAfterALongRebootALeasedTaskIsReplacedAtOnce(t *testing.T) {
	c, n := withTwoServices(t)
	c.whileLost(n, n.driver.Reboot)
	expect(t, "its runs", c.runLog.text("only"), "0/1:running 0/1:stopped")
	expect(t, "those of a service without one", c.runLog.text("web"), "0/1:killed 0/1:running")
}

func TestACopyDoesNotCallALeasedTaskStoppedThatMayRunUnderTheOriginal(t *testing.T) {
	c, duplicate := withUnreportedLeasedTask(t)
	c.act(messages.Verb_VERB_RESTART, "only")
	duplicate.start()
	c.wait("only")
	expect(t, "copies at most", c.runLog.most["only"], 1)
}

func TestACopyThatHadAnIdleNodeGivesWayOnceTheOriginalHasTasks(t *testing.T) {
	c, original, duplicate := withCopyThatHadTheNode(t)
	c.apply(service("web", ""))
	c.wait("web")

	original.stop()
	duplicate.cut = false
	c.world.Advance(5 * time.Second)
	original.start()
	c.settle()
	expect(t, "the runs", c.runLog.text("web"), "0/1:running")
}
