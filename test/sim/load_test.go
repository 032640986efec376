package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

func TestSmallJobPassesABacklogOfLargeServices(t *testing.T) {
	t.Parallel()
	const services, each = 100, 300
	c := newCluster(t, 1)
	c.addNodes(4, 2)
	var parts []part
	for i := range services {
		parts = append(parts, service(fmt.Sprint("large", i), "", count(each), loaded))
	}
	c.apply(append(parts, job("small", "takes=1s"))...)
	c.world.Advance(time.Minute)
	expect(t, "the small job", c.status("small").Succeeded, 1)
	for i := range services {
		expect(t, "the tasks of a large service", c.status(fmt.Sprint("large", i)).Loaded, each)
	}
	// IDs rise as tasks are created, and the small job was applied last.
	small := c.tasks("small")[0].Id
	last := c.tasks(fmt.Sprint("large", services-1))[0].Id
	if small > last/4 {
		t.Errorf("the small job's task is number %d, and the last large service's first is %d", small, last)
	}
}

func TestLargePassesGoByPriorityAndThoseGivenUpHoldUpNobody(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	c.addNodes(1, 2)
	var parts []part
	var removals []*messages.Action
	for i := range 40 {
		parts = append(parts, service(fmt.Sprint("low", i), "", count(300), loaded))
		removals = append(removals, &messages.Action{Name: fmt.Sprint("low", i), Verb: messages.Verb_VERB_REMOVE})
	}
	c.apply(append(parts, service("high", "", count(300), loaded, priority(90)))...)
	call[*messages.ActResponse](c, &messages.ActRequest{Actions: removals})
	c.apply(service("next", "", count(300), loaded))
	c.world.Advance(1500 * time.Millisecond)
	expect(t, "the service after the removals", c.status("next").Loaded, 300)
	if first := c.tasks("high")[0].Id; first > 8*300+1 {
		t.Errorf("the first task of the highest priority is number %d", first)
	}
}

func TestNewLeaderGivesALargeClusterLongerToReturn(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	c.addNodes(300, 1)
	c.nodes[0].stop()
	c.restartServer()
	state := func() messages.NodeState {
		nodes := call[*messages.ListNodesResponse](c, &messages.ListNodesRequest{}).Nodes
		return nodes[slices.IndexFunc(nodes, func(n *messages.NodeInfo) bool { return n.Name == "n1" })].State
	}
	c.world.Advance(16 * time.Second)
	expect(t, "a second after the timeout", state(), messages.NodeState_NODE_STATE_READY)
	c.world.Advance(2 * time.Second)
	expect(t, "two seconds later", state(), messages.NodeState_NODE_STATE_UNREACHABLE)
}

func TestNodesAreListedInPages(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	var want, got []string
	for i := range 1001 {
		want = append(want, fmt.Sprint("n", i))
		call[*plumbing.AdmitNodeResponse](c, &plumbing.AdmitNodeRequest{Name: want[i], Key: want[i]})
	}
	first := call[*messages.ListNodesResponse](c, &messages.ListNodesRequest{})
	last := call[*messages.ListNodesResponse](c, &messages.ListNodesRequest{PageToken: first.NextPageToken})
	expect(t, "nodes on the last page", len(last.Nodes), 1)
	expect(t, "its token", last.NextPageToken, "")
	for _, node := range append(first.Nodes, last.Nodes...) {
		got = append(got, node.Name)
	}
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Errorf("the pages have %v", got)
	}
	for name, count := range map[string]int{"n7": 1, "n": 0, "z": 0} {
		expect(t, "nodes named "+name,
			len(call[*messages.ListNodesResponse](c, &messages.ListNodesRequest{Name: name}).Nodes), count)
	}
}
