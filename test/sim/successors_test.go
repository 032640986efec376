package sim

import (
	"testing"
	"time"

	"github.com/troupe/troupe/messages"
)

func TestAnUpdateThatOvertakesAnUnprovenSuccessorFinishes(t *testing.T) {
	c := newCluster(t, 1)
	c.addNode(1)
	c.apply(service("web", "v=1", cpus(1)))
	c.wait("web")
	c.apply(service("web", "v=2", cpus(1)))
	c.until("the successor runs", func() bool { return len(c.runLog.runs) == 2 })
	c.world.Advance(100 * time.Millisecond)
	c.apply(service("web", "v=3", cpus(1)))
	c.wait("web")
	expect(t, "its runs", c.runLog.text("web"), "0/1:running 0/1:stopped 0/1:stopped")
}

func TestAServiceThatHasGivenUpOnASlotIsNotSaidToHaveJustStarted(t *testing.T) {
	c := newCluster(t, 1)
	c.addNode(2)
	c.world.Advance(time.Second)
	c.apply(service("pair", "", attempts(1), global))
	c.addNodes(1, 2, broken)
	c.world.Advance(time.Hour)
	expect(t, "the service", summary(c.status("pair")), "running: 1 running, 0 waiting, 0 succeeded, 1 failed")
	expect(t, "its waits", len(c.status("pair").Waits), 0)
}

func TestTheSlotsOfAPausedUpdateSayThatItIsPaused(t *testing.T) {
	c := newCluster(t, 1)
	c.addNode(2)
	pausing := func(d *messages.ServiceDeclaration) {
		d.Spec.Update = &messages.UpdatePolicy{OnFailure: messages.UpdateFailure_UPDATE_FAILURE_PAUSE}
	}
	c.apply(service("web", "", count(2), pausing))
	c.wait("web")
	c.apply(service("web", "takes=10ms fails=1", count(2), pausing))
	c.world.Advance(time.Minute)
	expectText(t, c.status("web").Waits[0].Reason, "the update to revision 2 is paused")
}

func TestASuccessorCountsTowardsTheRecordsOfItsSlot(t *testing.T) {
	c := newCluster(t, 1)
	n := c.addNode(2)
	c.apply(service("web", "", noDelay))
	for range 6 {
		c.wait("web")
		n.driver.Crash()
		c.world.Advance(time.Second)
	}
	c.wait("web")
	c.apply(service("web", "v=2", noDelay, cpus(100)))
	c.world.Advance(time.Second)
	expect(t, "its records", len(c.tasks("web")), 5)
}
