// Package reconciler gives each service the tasks that its spec calls for.
//
// One actor follows the registry and tells each service's own reconciler what has touched it. So a
// reconciler that crashes disturbs no other service, and an idle one costs only its memory.
package reconciler

import (
	"strconv"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/tidwall/btree"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler"
)

// New returns the parent of all reconcilers. Nodes is the actor that hears the agents.
func New(registry registrar.Client, nodes *actor.PID, history scheduler.History) kit.Actor {
	return &services{registry: registry, nodes: nodes, history: history, turns: newTurns(registry.Handle)}
}

type services struct {
	registry registrar.Client
	nodes    *actor.PID
	history  scheduler.History
	feed     *registrar.Feed

	children   btree.Map[uint64, *actor.PID]
	global     btree.Set[uint64]
	draining   btree.Set[uint64]
	dependents scheduler.Dependents
	turns      turns
}

func (s *services) Start(c *kit.Context) { s.feed = s.registry.Subscribe(c, s) }

func (s *services) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Changes:
		s.feed.Deliver(c, message)
	case *plumbing.CreatePermit:
		s.turns.ask(c, message)
	}
}

// Rebuild has the reconcilers that exist start afresh, since they have missed what this actor has.
func (s *services) Rebuild(c *kit.Context, snapshot *registry.Snapshot) {
	for _, id := range s.children.Keys() {
		if snapshot.Service(id) == nil {
			s.dismiss(c, id)
		}
	}
	for room := range snapshot.AllNodeResources() {
		if room.Provider.GetNode().GetDrainDeadline() != 0 {
			s.draining.Insert(room.Provider.Id)
		}
	}
	for service := range snapshot.Services() {
		s.engage(c, snapshot, service.Id, &plumbing.Resend{})
	}
}

func (s *services) Update(c *kit.Context, changes *plumbing.Changes) {
	snapshot, put := s.registry.Snapshot(), changes.Effects.Put
	for _, service := range changes.Effects.Deleted.Services {
		s.dismiss(c, service.Id)
	}
	for _, service := range put.Services {
		s.engage(c, snapshot, service.Id, &plumbing.SlotsChanged{})
	}
	for service, tasks := range messages.ByService(put.Tasks) {
		s.turns.end(c, service)
		if touched := touchedBy(snapshot.Service(service), tasks); touched != nil {
			s.tell(c, service, touched)
		}
	}
	for service, tasks := range messages.ByService(changes.Effects.Deleted.Tasks) {
		if touched := vacatedBy(tasks); touched != nil {
			s.tell(c, service, touched)
		}
	}
	for _, service := range s.dependents.Affected(snapshot, changes.Effects) {
		s.tell(c, service, &plumbing.SlotsChanged{})
	}

	nodes := &plumbing.SlotsChanged{}
	for _, providers := range [][]*plumbing.Provider{put.Providers, changes.Effects.Deleted.Providers} {
		for _, provider := range providers {
			nodes.Slots = append(nodes.Slots, provider.Id)
			s.followDrain(c, snapshot, provider)
		}
	}
	if len(nodes.Slots) > 0 {
		for _, service := range s.global.Keys() {
			s.tell(c, service, nodes)
		}
	}
}

// followDrain tells the services on a node that it is draining, or has ceased to.
func (s *services) followDrain(c *kit.Context, snapshot *registry.Snapshot, node *plumbing.Provider) {
	switch {
	case node.GetNode().GetDrainDeadline() != 0:
		s.draining.Insert(node.Id)
	case s.draining.Contains(node.Id):
		s.draining.Delete(node.Id)
	default:
		return
	}
	for task := range snapshot.TasksOn(node.Id) {
		if task.Staying() {
			s.tell(c, task.Service, &plumbing.SlotsChanged{Slots: []uint64{task.Slot}})
		}
	}
}

// touchedBy returns nil if the tasks have only been created or begun to run, and that calls for nothing.
func touchedBy(service *plumbing.Service, tasks []*messages.Task) *plumbing.SlotsChanged {
	var slots []uint64
	placed := false
	for _, task := range tasks {
		if task.Ended() || task.Desired == messages.DesiredState_DESIRED_STATE_HOLD || task.Handover != nil {
			slots = append(slots, task.Slot)
		}
		placed = placed || task.State == messages.TaskState_TASK_STATE_ASSIGNED
	}
	if slots == nil && !placed && !service.GetOnProbation() && service.GetRollout() == nil {
		return nil
	}
	return &plumbing.SlotsChanged{Slots: slots}
}

// vacatedBy returns the slots of deleted tasks that had no node, or nil. The pass that deleted them
// may have been that of a reconciler which has crashed since.
func vacatedBy(deleted []*messages.Task) *plumbing.SlotsChanged {
	var slots []uint64
	for _, task := range deleted {
		if task.Node == 0 {
			slots = append(slots, task.Slot)
		}
	}
	if slots == nil {
		return nil
	}
	return &plumbing.SlotsChanged{Slots: slots}
}

// engage starts a service's reconciler, or sends the message to the one that it has.
func (s *services) engage(c *kit.Context, snapshot *registry.Snapshot, id uint64, message proto.Message) {
	spec := snapshot.Spec(snapshot.Service(id))
	if spec == nil {
		return
	}
	s.dependents.Set(id, spec)
	if spec.IsGlobal() {
		s.global.Insert(id)
	}
	if pid, ok := s.children.Get(id); ok {
		c.Send(pid, message)
		return
	}
	if dormant(snapshot, id, spec) {
		return
	}
	client, nodes, history := s.registry, s.nodes, s.history
	s.children.Set(id, c.Spawn("reconciler-"+strconv.FormatUint(id, 10), func() kit.Actor {
		return &reconciler{registry: client, nodes: nodes, history: history, service: id}
	}))
}

// dormant reports whether a service has no tasks, and will need none until its own record changes.
func dormant(snapshot *registry.Snapshot, id uint64, spec *messages.ServiceSpec) bool {
	if service := snapshot.Service(id); spec.IsJob() || service.Removed || service.SlotLimit > 0 && !spec.Stopped {
		return false
	}
	for range snapshot.Tasks(id, 0) {
		return false
	}
	return true
}

func (s *services) dismiss(c *kit.Context, id uint64) {
	if pid, ok := s.children.Delete(id); ok {
		c.StopChild(pid)
	}
	s.global.Delete(id)
	s.dependents.Set(id, nil)
}

func (s *services) tell(c *kit.Context, service uint64, touched *plumbing.SlotsChanged) {
	pid, _ := s.children.Get(service)
	c.Send(pid, touched)
}
