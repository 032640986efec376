package sim

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// serving returns three servers, and two nodes that each run a task.
func serving(t *testing.T) *cluster {
	c := newThreeServers(t, 1)
	c.addNodes(2, 1)
	c.apply(service("web", "", count(2), cpus(1)))
	c.wait("web")
	return c
}

func (c *cluster) expectUndisturbed() {
	c.t.Helper()
	c.world.Advance(time.Minute)
	expect(c.t, "nodes that were called unreachable", c.history("node.unreachable"), "")
	expect(c.t, "the service's runs", c.runLog.text("web"), "0/1:running 1/1:running")
}

func TestAgentsLeaveALeaderThatHasLostItsStoreWithoutKnowing(t *testing.T) {
	c := serving(t)
	c.members[0].isolated = true
	c.members[1].elect(true)
	c.expectUndisturbed()
}

func TestANodeThatWaitsForAStalledStoreToAdmitItIsNotSilent(t *testing.T) {
	for _, silent := range []time.Duration{0, 11 * time.Second} {
		t.Run(fmt.Sprint("after ", silent), func(t *testing.T) {
			c := serving(t)
			c.nodes[0].isolate()
			c.world.Advance(silent)
			c.members[0].isolated = true
			c.nodes[0].cut = false
			c.world.Advance(17*time.Second - silent)
			c.members[0].thaw()
			c.expectUndisturbed()
		})
	}
}

func TestALeaderThatStoodStillForJustUnderTheTimeoutBlamesNoNode(t *testing.T) {
	c := serving(t)
	c.members[0].frozen = true
	for _, n := range c.nodes {
		n.isolate()
	}
	c.world.Advance(13 * time.Second)
	c.members[0].thaw()
	c.world.Advance(3 * time.Second)
	for _, n := range c.nodes {
		n.cut = false
	}
	c.expectUndisturbed()
}

func TestATaskThatIsCalledOffWhileItIsJournaledIsNotLost(t *testing.T) {
	c := newCluster(t, 1)
	c.addNode(1)
	c.world.Advance(time.Second)
	// The server's writes go on, and the agent's wait.
	var journaling bool
	c.world.OnDelivery = func(path, _ string, message proto.Message) {
		op, ok := message.(*plumbing.Operation)
		if ok && path == "agent/registrar" && len(op.GetEditJournal().GetPut()) > 0 && !journaling {
			journaling = true
			c.world.Stalled = func(string) bool { c.world.Stalled = nil; return true }
		}
	}
	c.apply(service("web", ""))
	c.until("the task is being journaled", func() bool { return journaling })
	c.world.Settle()
	c.act(messages.Verb_VERB_STOP, "web")
	c.world.Settle()
	c.world.Unstall()
	c.world.Advance(time.Second)
	expect(t, "the task", c.tasks("web")[0].State, messages.TaskState_TASK_STATE_STOPPED)
	expect(t, "its runs", c.runLog.text("web"), "")
}
