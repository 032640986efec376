package sim

import (
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

func TestAnAgentThatDiesWhileItRestartsATaskInPlaceRepeatsNoAttempt(t *testing.T) {
	c := newCluster(t, 1)
	n := c.addNode(1)
	c.apply(service("web", "", noDelay))
	c.wait("web")
	n.isolate()
	c.world.Advance(time.Second)
	// Nothing reaches the journal from here on.
	c.world.Stalled = func(label string) bool { return label == "store" }
	n.driver.Crash()
	c.world.Advance(time.Second)
	n.stop()
	c.world.Unstall()
	n.cut = false
	n.start()
	c.world.Advance(time.Minute)
	expect(t, "its runs", c.runLog.text("web"), "0/1:failed 0/2:running")
}

func TestATaskWhoseGrantMayHaveGoneToAnotherIsNotRestartedInPlace(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(2, 1)
	c.apply(pool("licence", countOf(1)), service("holder", "", claims("licence"), on("n1")))
	c.wait("holder")
	c.apply(service("next", "", claims("licence"), on("n2")))
	c.world.OnDelivery = func(path, _ string, message proto.Message) {
		if frame, _ := message.(*plumbing.AgentFrame); path == "server/leader/nodes" && frame.GetStatuses() != nil {
			c.world.OnDelivery = nil
			c.nodes[0].isolate()
		}
	}
	c.nodes[0].driver.Crash()
	c.world.Advance(10 * time.Second)
	expect(t, "the runs", c.runLog.text("holder")+" "+c.runLog.text("next"), "0/1:failed 0/1:running")
}

func TestATaskWhoseDataMayHaveGoneToAnotherIsNotRestartedInPlace(t *testing.T) {
	c := newCluster(t, 1)
	n := c.addNode(1)
	c.apply(service("db", "", mounting(&messages.Mount{Source: &messages.Mount_Path{Path: "/srv/db"}, Target: "db"})))
	c.wait("db")
	c.world.OnDelivery = func(path, _ string, message proto.Message) {
		if frame, _ := message.(*plumbing.AgentFrame); path == "server/leader/nodes" && frame.GetStatuses() != nil {
			c.world.OnDelivery = nil
			n.isolate()
		}
	}
	n.driver.Crash()
	c.world.Advance(10 * time.Second)
	expect(t, "its runs", c.runLog.text("db"), "0/1:failed")
}
