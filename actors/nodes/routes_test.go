package nodes

import (
	"fmt"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/internal/rig"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// fakeLink stands for an agent's link, and keeps the routes that it is sent.
type fakeLink struct {
	pid    *actor.PID
	node   uint64
	routes map[uint64]*plumbing.Route
	// frames and endpoints count what came in Routes.
	frames, endpoints int
	removed           *plumbing.RemovedNodes
	deregistered      []uint64
	// owed holds the batches that it has yet to acknowledge.
	owed []uint64
}

func (*fakeLink) Start(*kit.Context) {}

func (l *fakeLink) Receive(_ *kit.Context, message proto.Message) {
	frame, _ := message.(*plumbing.ServerFrame)
	if welcome := frame.GetWelcome(); welcome != nil {
		l.node = welcome.Node
	}
	if deregistration := frame.GetDeregistration(); deregistration != nil {
		l.deregistered = append(l.deregistered, deregistration.Task)
	}
	routes := frame.GetRoutes()
	if routes == nil {
		return
	}
	l.frames++
	for _, difference := range routes.Routes {
		l.endpoints += len(difference.Endpoints)
		l.routes[difference.Service] = l.routes[difference.Service].Patched(difference)
	}
	for _, service := range routes.Withdrawn {
		delete(l.routes, service)
	}
	if routes.RemovedNodes != nil {
		l.removed = routes.RemovedNodes
	}
	if routes.Batch != 0 {
		l.owed = append(l.owed, routes.Batch)
	}
}

type leader struct {
	*rig.Rig
	pid   *actor.PID
	links []*fakeLink
}

func newLeader(t *testing.T, links int) *leader {
	l := &leader{Rig: rig.New(t, 1)}
	l.pid = l.Spawn("nodes", func() kit.Actor { return New(l.Registry, time.Hour, nil) })
	for range links {
		l.link()
	}
	return l
}

func (l *leader) link() *fakeLink {
	name, link := fmt.Sprint("n", len(l.links)), &fakeLink{routes: map[uint64]*plumbing.Route{}}
	link.pid = l.Spawn(name, func() kit.Actor { return link })
	l.links = append(l.links, link)
	hello := &plumbing.Hello{
		Protocol: 1, Name: name, Address: name, Identity: &plumbing.AgentIdentity{Key: name},
		Resources: &messages.Resources{CpuMillis: 10_000 * rig.CPU},
	}
	l.Send(link.pid, l.pid, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_Hello{Hello: hello}})
	return link
}

func withPort(s *messages.ServiceSpec) { s.Template.Ports = []*messages.Port{{Name: "http"}} }

func (l *leader) run(service, slot uint64, on *fakeLink) *messages.Task {
	task := l.Place(l.Create(service, slot), on.node)
	l.Report(task, messages.TaskState_TASK_STATE_RUNNING)
	return task
}

func (l *leader) stop(task *messages.Task) {
	l.Pass(&plumbing.Reconcile{Service: task.Service, Stop: []*messages.TaskStop{{Task: task.Ref()}}})
}

func (l *leader) deregister(task *messages.Task, from *fakeLink) {
	request := &plumbing.Deregistration{Service: task.Service, Slot: task.Slot, Task: task.Id}
	l.Send(from.pid, l.pid, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_Deregistration{Deregistration: request}})
	l.Advance(ackTimeout / 10)
}

func (l *leader) acknowledge(link *fakeLink) {
	for _, batch := range link.owed {
		ack := &plumbing.RoutesAck{Batch: batch}
		l.Send(link.pid, l.pid, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_RoutesAck{RoutesAck: ack}})
	}
	link.owed = nil
}

func TestWorkWithoutPortsSendsNoRoutes(t *testing.T) {
	l := newLeader(t, 2)
	l.run(l.Service("plain", 1), 0, l.links[0])
	l.run(l.Job("batch", 1, withPort), 0, l.links[0])
	l.Advance(time.Second)
	rig.Equal(l.Rig, "frames", l.links[1].frames+l.link().frames, 0)
}

func TestNodesAreSentEachEndpointOnce(t *testing.T) {
	l := newLeader(t, 2)
	web, watcher := l.Service("web", 5, withPort), l.links[1]
	var tasks []*messages.Task
	for slot := range uint64(5) {
		tasks = append(tasks, l.run(web, slot, l.links[0]))
		l.Advance(time.Second)
	}
	l.stop(tasks[1])
	l.Report(tasks[3], messages.TaskState_TASK_STATE_FAILED)
	l.Advance(time.Second)
	want := l.Snapshot().Route(web)
	rig.Equal(l.Rig, "endpoints", len(want.Endpoints), 3)
	rig.Equal(l.Rig, "the differences add up", proto.Equal(watcher.routes[web], want), true)
	rig.Equal(l.Rig, "endpoints sent", watcher.endpoints, 5)
	rig.Equal(l.Rig, "a latecomer has the same", proto.Equal(l.link().routes[web], want), true)

	name := l.Snapshot().Provider(l.links[0].node).Name
	remove := &messages.ChangeNodeRequest{Name: name, Verb: messages.NodeVerb_NODE_VERB_REMOVE}
	l.Submit(&plumbing.Operation{Kind: &plumbing.Operation_ChangeNode{ChangeNode: remove}})
	l.Advance(time.Second)
	rig.Equal(l.Rig, "endpoints on a removed node", len(watcher.routes[web].Endpoints), 0)
	rig.Equal(l.Rig, "it alone is removed",
		watcher.removed.Has(l.links[0].node) && !watcher.removed.Has(watcher.node), true)
	l.Act(web, messages.Verb_VERB_REMOVE)
	l.Advance(time.Second)
	rig.Equal(l.Rig, "routes", len(watcher.routes), 0)
}

func TestALargeServiceIsSharedOutInFewFrames(t *testing.T) {
	const replicas = 3 * endpointsPerNode
	l := newLeader(t, 2*routeFramesAtOnce)
	web := l.Service("web", replicas, withPort)
	for slot := range uint64(replicas) {
		l.run(web, slot, l.links[slot%uint64(len(l.links))])
		l.Advance(time.Millisecond)
	}
	l.Advance(time.Second)
	told := map[uint64]int{}
	for _, link := range l.links {
		if endpoints := len(link.routes[web].Endpoints); endpoints > endpointsPerNode || link.frames > replicas/10 {
			t.Fatalf("a node has %d endpoints, from %d frames", endpoints, link.frames)
		}
		for _, endpoint := range link.routes[web].Endpoints {
			told[endpoint.Task]++
		}
	}
	rig.Equal(l.Rig, "tasks that some node is told of", len(told), replicas)
	for _, nodes := range told {
		rig.Equal(l.Rig, "nodes that are told of a task", nodes, len(l.links)/4)
	}
}

func TestATaskMayGoOnceEveryNodeHasDroppedIt(t *testing.T) {
	l := newLeader(t, 2)
	owner, other, web := l.links[0], l.links[1], l.Service("web", 3, withPort)
	first, second, third := l.run(web, 0, owner), l.run(web, 1, owner), l.run(web, 2, owner)
	l.Advance(time.Second)

	l.stop(first)
	l.deregister(first, owner)
	l.acknowledge(owner)
	rig.EqualSlice(l.Rig, "before the other node acknowledges", owner.deregistered)
	l.acknowledge(other)
	rig.EqualSlice(l.Rig, "after it", owner.deregistered, first.Id)

	// Its agent stops this one of its own accord.
	l.deregister(second, owner)
	rig.EqualSlice(l.Rig, "while it is listed", owner.deregistered, first.Id)
	forwarding := &plumbing.Forwarding{Leaving: []uint64{second.Id}}
	l.Send(owner.pid, l.pid, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_Forwarding{Forwarding: forwarding}})
	l.Advance(ackTimeout / 10)
	l.acknowledge(owner)
	l.acknowledge(other)
	rig.EqualSlice(l.Rig, "once it is not", owner.deregistered, first.Id, second.Id)

	l.stop(third)
	l.deregister(third, owner)
	l.Advance(ackTimeout)
	rig.EqualSlice(l.Rig, "when no node answers", owner.deregistered, first.Id, second.Id, third.Id)
}
