// Package broker decides whose tasks are placed next.
//
// It keeps one entry for each service with pending tasks, and hands entries to its planners by
// priority, and in turn among equals. An entry is parked only when none of its tasks fits the latest
// snapshot, and is woken by any change that gives it room. If smaller tasks keep taking that room first,
// it is reserved.
package broker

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
)

// Config describes a broker.
type Config struct {
	Registry        registrar.Client
	Ballot, Arbiter *actor.PID
	Planners        int
	NewPlanner      func() kit.Actor
}

// New returns a broker.
func New(config Config) kit.Actor { return &broker{Config: config} }

type broker struct {
	Config
	feed     *registrar.Feed
	planners []*planner

	entries btree.Map[uint64, *entry]
	// small holds those of the queue that have few tasks, and passed counts such since the last large one.
	queue, small        scheduler.Queue[*entry]
	passed, flyingTasks int
	// flying holds the entries that are being evaluated, and parked those that wait for room.
	flying, parked btree.Map[uint64, *entry]
	expected       expectations
	turns          uint64

	strikes scheduler.Strikes
	reserve reserve
}

type entry struct {
	service    uint64
	candidates btree.Map[uint64, *plumbing.Candidate]
	// rank's turn is when the service last had a task placed.
	rank scheduler.Rank
	// queuedAt is the turn at which it joined the queue, or zero if it is not there.
	queuedAt   uint64
	evaluation *kit.Pending
	// flown is how many tasks the evaluation has.
	flown int
	// woken is set from when it leaves the parked until it has a task placed: there may be room for
	// only some of its rivals.
	woken bool
	// returned is set while the ballot keeps tasks that could not be placed.
	returned bool
	// since is when it began to wait for its next placement.
	since time.Time

	// spec is as it was when the entry joined the queue, and leads is set if it had followers to make room for.
	spec  *messages.ServiceSpec
	leads bool
	// entangled is set on a parked entry that a change to another service may let in. Unbar wakes one
	// that is barred from a node.
	entangled bool
	unbar     *kit.Pending
	// samples has a task for each template that its candidates had when it was parked.
	samples []*messages.Task
}

func (b *broker) Start(c *kit.Context) {
	for i := range b.Planners {
		b.planners = append(b.planners, &planner{pid: c.Spawn("planner-"+strconv.Itoa(i), b.NewPlanner)})
	}
	b.feed = b.Registry.Subscribe(c, b)
}

func (b *broker) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Changes:
		b.feed.Deliver(c, message)
	case *plumbing.Pending:
		b.admit(c, message)
	case *plumbing.Planned:
		b.freePlanner(message.Service)
	case *plumbing.Explain:
		c.SendAs(c.Sender(), b.Arbiter, b.explain(c, message))
	}
	b.dispatch(c)
}

// Rebuild starts empty, because only the ballot knows which tasks have passed.
func (b *broker) Rebuild(c *kit.Context, snapshot *registry.Snapshot) {
	for _, e := range b.flying.Values() {
		e.evaluation.Cancel()
	}
	for _, p := range b.planners {
		p.busyWith = nil
	}
	b.entries.Clear()
	b.flying.Clear()
	b.parked.Clear()
	b.queue, b.small, b.flyingTasks = scheduler.NewQueue[*entry](), scheduler.NewQueue[*entry](), 0
	b.expected.reset(snapshot)
	b.reserve.sweep.Cancel()
	b.reserve = reserve{}
	c.Send(b.Ballot, &plumbing.Resend{})
}

func (b *broker) Update(c *kit.Context, changes *plumbing.Changes) {
	snapshot, effects := b.Registry.Snapshot(), changes.Effects
	for _, changed := range [][]*messages.Task{effects.Put.Tasks, effects.Deleted.Tasks} {
		for service, tasks := range messages.ByService(changed) {
			if e, ok := b.entries.Get(service); ok {
				for _, task := range tasks {
					if task.State != messages.TaskState_TASK_STATE_NEW {
						e.candidates.Delete(task.Id)
					}
				}
				b.tidy(e)
			}
		}
	}
	// Expectations come first, so that they are older than the entries that this commit wakes.
	b.anticipate(c, snapshot, effects)
	var changed []*entry
	for _, service := range slices.Concat(effects.Put.Services, effects.Deleted.Services) {
		if e, ok := b.entries.Get(service.Id); ok {
			changed = append(changed, e)
		}
	}
	struck := b.strikes.Note(effects, c.Now())
	b.wake(c, snapshot, changed)
	b.wake(c, snapshot, b.givenRoom(c, snapshot, effects, struck))
	b.watchOvertakers(c, snapshot, effects)
}

func (b *broker) nextTurn() uint64 {
	b.turns++
	return b.turns
}

func (b *broker) admit(c *kit.Context, pending *plumbing.Pending) {
	if len(pending.Candidates) == 0 {
		b.expected.clear(pending.Service)
		return
	}
	e, ok := b.entries.Get(pending.Service)
	if !ok {
		e = &entry{service: pending.Service, rank: scheduler.Rank{Turn: b.nextTurn()}, since: c.Now()}
		if due := b.expected.byService[e.service]; due.keepsPlace() {
			e.rank.Turn, e.woken = due.rank.Turn, true
		}
		b.entries.Set(e.service, e)
	}
	b.expected.arrive(e.service, len(pending.Candidates))
	// Changes that this actor has already seen may have overtaken the ballot.
	snapshot := b.Registry.Snapshot()
	for _, candidate := range pending.Candidates {
		if task := snapshot.Task(e.service, candidate.Task.Slot, candidate.Task.Id); task != nil && task.Placeable() {
			e.candidates.Set(task.Id, candidate)
		}
	}
	b.enqueue(snapshot, e)
}

// enqueue puts an entry in line if it has anything to place. One that is being evaluated comes back
// here afterwards.
func (b *broker) enqueue(snapshot *registry.Snapshot, e *entry) {
	if e.candidates.Len() == 0 || e.evaluation.Waiting() {
		b.tidy(e)
		return
	}
	b.dequeue(e)
	e.spec = snapshot.Spec(snapshot.Service(e.service))
	e.rank.Priority, e.leads = e.spec.GetPriority(), scheduler.Leads(snapshot, e.spec)
	b.queue.Push(e.rank, e)
	if e.candidates.Len() <= smallEntry {
		b.small.Push(e.rank, e)
	}
	if e.queuedAt == 0 {
		e.queuedAt = b.nextTurn()
	}
	if !e.returned {
		b.parked.Delete(e.service)
	}
	b.expected.queued(e.service)
}

// tidy takes an entry with nothing to place out of line, and forgets it unless something is owed.
func (b *broker) tidy(e *entry) {
	if e.candidates.Len() > 0 {
		return
	}
	b.dequeue(e)
	e.queuedAt = 0
	if !e.returned && !e.evaluation.Waiting() {
		b.parked.Delete(e.service)
		b.entries.Delete(e.service)
		e.unbar.Cancel()
	}
}

func (b *broker) explain(c *kit.Context, asked *plumbing.Explain) *plumbing.Explain {
	told, snapshot := proto.CloneOf(asked), b.Registry.Snapshot()
	for _, explanation := range told.Explanations {
		e, known := b.entries.Get(explanation.Service)
		if !known && !explanation.Detailed {
			continue
		}
		service := snapshot.Rules(explanation.Service)
		if service == nil {
			continue
		}
		guidance, _ := b.guide(c, snapshot, service.ServiceView)
		if explanation.Detailed {
			explanation.Hints = guidance
		}
		if pending := service.All.Unplaced - service.All.HeldUnplaced - int64(len(explanation.HeldBack)); known && pending > 0 {
			if len(e.samples) > 0 {
				service = service.ForTask(e.samples[0])
			}
			wait := scheduler.WhyPending(snapshot, service, guidance)
			wait.Count, wait.Reason = uint64(pending), wait.Reason+b.reserve.keptFor(snapshot, service.Id)
			explanation.Waits = append(explanation.Waits, wait)
		}
	}
	if queues := told.Queues; queues != nil {
		queues.ServicesQueued = uint64(b.queue.Len())
		queues.ServicesPlanning = uint64(b.flying.Len())
		queues.ServicesParked = uint64(b.parked.Len())
	}
	return told
}
