// Package reconciler gives each service the tasks that its spec calls for. The decisions are in scheduler/reconcile.
//
// One actor follows the registry and tells each service's own reconciler which slots have changed. So a
// reconciler that crashes disturbs no other service, and an idle one costs only its memory.
package reconciler

import (
	"slices"
	"strconv"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler"
	"github.com/troupe/troupe/scheduler/reconcile"
)

// New returns the parent of all reconcilers. Nodes is the actor that hears the agents. Queues lets jobs' tasks be
// handed to nodes ahead of time, past the ballot.
func New(registry registrar.Client, nodes *actor.PID, history reconcile.History, queues bool) kit.Actor {
	return &services{config: config{registry, nodes, history, queues}, permits: newPermits(registry.Handle)}
}

type config struct {
	registry registrar.Client
	nodes    *actor.PID
	history  reconcile.History
	queues   bool
}

type services struct {
	config
	feed *registrar.Feed

	// children and global are by service, and draining holds nodes.
	children         btree.Map[uint64, *actor.PID]
	global, draining btree.Set[uint64]
	after            reconcile.AfterIndex
	permits          permits
}

func (s *services) Start(c *kit.Context) { s.feed = s.registry.Subscribe(c, s) }

func (s *services) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Changes:
		s.feed.Deliver(c, message)
	case *plumbing.CreatePermit:
		s.permits.request(c, message)
	}
}

// Rebuild has the reconcilers that exist start afresh, since they have missed what this actor has.
func (s *services) Rebuild(c *kit.Context, snapshot *registry.Snapshot) {
	for _, id := range s.children.Keys() {
		if snapshot.Service(id) == nil {
			s.stopChild(c, id)
		}
	}
	for node := range snapshot.AllNodeResources() {
		if node.Provider.GetNode().GetDrainDeadline() != 0 {
			s.draining.Insert(node.ID)
		}
	}
	for service := range snapshot.Services() {
		s.sendOrSpawn(c, snapshot, service.Id, &plumbing.Resend{})
	}
}

func (s *services) Update(c *kit.Context, changes *plumbing.Changes) {
	snapshot := s.registry.Snapshot()
	put, deleted := changes.Effects.Put, changes.Effects.Deleted
	for _, service := range deleted.Services {
		s.stopChild(c, service.Id)
	}
	for _, service := range put.Services {
		s.sendOrSpawn(c, snapshot, service.Id, &plumbing.SlotsChanged{})
	}
	for service, tasks := range messages.ByService(put.Tasks) {
		s.permits.release(c, service)
		s.tasksChanged(c, snapshot.Service(service), tasks)
	}
	for service, tasks := range messages.ByService(deleted.Tasks) {
		// The pass that deleted an unplaced task may have been that of a reconciler which has crashed since.
		if slots := slotsOf(tasks, func(task *messages.Task) bool { return task.Node == 0 }); slots != nil {
			s.notify(c, service, slots...)
		}
	}
	for _, service := range s.after.Affected(snapshot, changes.Effects) {
		s.notify(c, service)
	}

	var nodes []uint64
	for _, provider := range slices.Concat(put.Providers, deleted.Providers) {
		nodes = append(nodes, provider.Id)
		s.nodeChanged(c, snapshot, provider)
	}
	if len(nodes) > 0 {
		for _, service := range s.global.Keys() {
			s.notify(c, service, nodes...)
		}
	}
}

// tasksChanged tells a service's reconciler, unless its tasks have only been created or begun to run, and that calls
// for nothing. A placement does call for a pass, since it lets the reconciler create another task.
func (s *services) tasksChanged(c *kit.Context, service *plumbing.Service, tasks []*messages.Task) {
	slots := slotsOf(tasks, func(task *messages.Task) bool {
		held := task.Desired == messages.DesiredState_DESIRED_STATE_HOLD
		return task.Ended() || held || task.Handover != nil || task.Node == 0 && task.MemoryBytes > 0
	})
	isPlaced := func(task *messages.Task) bool { return task.State == messages.TaskState_TASK_STATE_ASSIGNED }
	if slots != nil || slices.ContainsFunc(tasks, isPlaced) || service.GetOnProbation() || service.GetRollout() != nil {
		s.notify(c, tasks[0].Service, slots...)
	}
}

func slotsOf(tasks []*messages.Task, match func(*messages.Task) bool) (slots []uint64) {
	for _, task := range tasks {
		if match(task) {
			slots = append(slots, task.Slot)
		}
	}
	return slots
}

// nodeChanged tells the services on a node if it is draining, or has ceased to.
func (s *services) nodeChanged(c *kit.Context, snapshot *registry.Snapshot, node *plumbing.Provider) {
	switch {
	case node.GetNode().GetDrainDeadline() != 0:
		s.draining.Insert(node.Id)
	case s.draining.Contains(node.Id):
		s.draining.Delete(node.Id)
	default:
		return
	}
	for task := range snapshot.TasksOn(node.Id) {
		if task.LiveAndWanted() {
			s.notify(c, task.Service, task.Slot)
		}
	}
}

// sendOrSpawn sends a message to a service's reconciler, or starts one if the service needs it.
func (s *services) sendOrSpawn(c *kit.Context, snapshot *registry.Snapshot, id uint64, message proto.Message) {
	service := snapshot.Service(id)
	spec := snapshot.Spec(service)
	if spec == nil {
		return
	}
	s.after.Set(id, spec)
	if spec.IsGlobal() {
		s.global.Insert(id)
	}
	if pid, ok := s.children.Get(id); ok {
		c.Send(pid, message)
		return
	}
	// A service without tasks that is stopped or has no slots needs none until its own record changes.
	if spec.IsJob() || service.Removed || service.SlotLimit > 0 && !spec.Stopped || reconcile.HasTasks(snapshot, id) {
		config := s.config
		s.children.Set(id, c.Spawn("reconciler-"+strconv.FormatUint(id, 10), func() kit.Actor {
			return &reconciler{config: config, service: id}
		}))
	}
}

func (s *services) stopChild(c *kit.Context, id uint64) {
	if pid, ok := s.children.Delete(id); ok {
		c.StopChild(pid)
	}
	s.global.Delete(id)
	s.after.Set(id, nil)
}

func (s *services) notify(c *kit.Context, service uint64, slots ...uint64) {
	pid, _ := s.children.Get(service)
	c.Send(pid, &plumbing.SlotsChanged{Slots: slots})
}

const (
	// A pass that creates more than largePass tasks waits for one of maxPermits.
	largePass, maxPermits = 256, 4
	// permitLife ends a permit whose pass was never stored, and permitWait a wait that was never answered.
	permitLife = time.Second
	permitWait = 2 * time.Minute
)

// permits keeps a thousand large services from queueing all their tasks at the registrar at once, where
// every placement and report would wait behind them. They are granted by priority.
type permits struct {
	handle *registry.Handle
	// granted holds the expiry of each service's permit.
	granted  map[uint64]*kit.Pending
	waiting  scheduler.Queue[permitRequest]
	arrivals uint64
}

type permitRequest struct {
	permit *plumbing.CreatePermit
	sender *actor.PID
}

func newPermits(handle *registry.Handle) permits {
	return permits{handle: handle, granted: make(map[uint64]*kit.Pending), waiting: scheduler.NewQueue[permitRequest]()}
}

func (p *permits) request(c *kit.Context, permit *plumbing.CreatePermit) {
	p.arrivals++
	rank := scheduler.Rank{Priority: p.handle.Snapshot().SpecOf(permit.Service).GetPriority(), Sequence: p.arrivals}
	p.waiting.Push(rank, permitRequest{permit, c.Sender()})
	p.grant(c)
}

func (p *permits) grant(c *kit.Context) {
	for p.waiting.Len() > 0 && len(p.granted) < maxPermits {
		next, _ := p.waiting.Pop()
		service := next.permit.Service
		// A pass for a service that has changed since has been given up, or will be refused, so it does not count.
		if p.handle.Snapshot().Service(service).GetGeneration() == next.permit.Generation {
			p.granted[service].Cancel()
			p.granted[service] = c.After(permitLife, func() { p.release(c, service) })
		}
		c.Send(next.sender, next.permit)
	}
}

func (p *permits) release(c *kit.Context, service uint64) {
	if expiry, held := p.granted[service]; held {
		expiry.Cancel()
		delete(p.granted, service)
		p.grant(c)
	}
}
