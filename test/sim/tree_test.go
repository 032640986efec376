package sim

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
)

func actorsOf(response *messages.GetTreeResponse) map[string]*messages.ActorInfo {
	actors := make(map[string]*messages.ActorInfo)
	for _, info := range response.Tree.Actors {
		actors[info.Path] = info
	}
	return actors
}

func TestAFollowerGivesTheTreeOfTheLeaderItselfOrANode(t *testing.T) {
	c := newThreeServers(t, 1)
	c.addNodes(1, 1)
	c.apply(service("web", ""))
	c.wait("web")
	crashed := false
	c.world.OnDelivery = func(path, _ string, _ proto.Message) {
		if path == "server/leader/evictor" && !crashed {
			crashed = true
			panic(injected)
		}
	}
	c.apply(service("other", ""))
	c.world.Advance(time.Second)
	c.server = c.members[1].server

	leader := call[*messages.GetTreeResponse](c, &messages.GetTreeRequest{})
	expect(t, "the leader", leader.Name, "s1")
	expect(t, "the evictor's restarts", actorsOf(leader)["server/leader/evictor"].GetRestarts(), 1)
	reconciler := actorsOf(leader)[fmt.Sprint("server/leader/services/reconciler-", c.status("web").Id)]
	expect(t, "the reconciler's service", reconciler.GetService(), "default/web")

	own := call[*messages.GetTreeResponse](c, &messages.GetTreeRequest{Local: true})
	expect(t, "the follower", own.Name, "s2")
	expect(t, "its replica's parent", actorsOf(own)["server/replica"].GetParent(), "server")

	node := call[*messages.GetTreeResponse](c, &messages.GetTreeRequest{Node: "n1"})
	expect(t, "the node's runner",
		actorsOf(node)[fmt.Sprint("agent/tasks/runner-", c.tasks("web")[0].Id)].GetKind(), "runner")

	expectText(t, call[*messages.Failure](c, &messages.GetTreeRequest{Node: "n9"}).Message, `there is no node "n9"`)
	c.nodes[0].isolate()
	c.world.Advance(time.Second)
	expectText(t, call[*messages.Failure](c, &messages.GetTreeRequest{Node: "n1"}).Message, "node n1 is not connected")
}
