package broker

import (
	"cmp"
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
	"github.com/troupe/troupe/scheduler/explain"
	"github.com/troupe/troupe/scheduler/place"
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

	// entries is by service. Those that are not in the queue are evaluating or parked.
	entries, evaluating, parked btree.Map[uint64, *entry]
	// smallQueue repeats the queue's entries that have few tasks.
	queue, smallQueue scheduler.Queue[*entry]
	// smallInARow counts the small entries that have been dispatched since the last large one.
	smallInARow     int
	evaluatingTasks int
	// sequence orders what happens in the broker. It is the source of the entries' ranks.
	sequence uint64

	expected      expectations
	startFailures place.StartFailures
	reservation   reservation
}

// entry is a service that has tasks to place.
type entry struct {
	service    uint64
	candidates btree.Map[uint64, *plumbing.Candidate]
	// The sequence of its rank is from when it last had a task placed, and waitingSince is the time of that.
	rank         scheduler.Rank
	waitingSince time.Time
	// queuedAt is the sequence at which it joined the queue, or zero if it is not there.
	queuedAt uint64
	// spec and hasDependents are as they were when it joined the queue.
	spec          *messages.ServiceSpec
	hasDependents bool

	evaluation      *kit.Pending
	evaluatingTasks int
	// woken is set from when it ceases to be parked until it has a task placed. There may be room for only some of
	// the entries that were woken with it.
	woken bool
	// returned is set while the ballot keeps tasks of it that could not be placed.
	returned bool

	// samples has a task for each template that its candidates had when it was parked.
	samples []*messages.Task
	// dependsOnOthers is set on a parked entry that a change to another service or node may let in.
	dependsOnOthers bool
	// exclusionEnd wakes a parked entry when it may try a node again on which its tasks failed to start.
	exclusionEnd *kit.Pending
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
	for _, e := range b.evaluating.Values() {
		e.evaluation.Cancel()
	}
	for _, p := range b.planners {
		p.busyWith = nil
	}
	b.entries.Clear()
	b.evaluating.Clear()
	b.parked.Clear()
	b.queue, b.smallQueue = scheduler.NewQueue[*entry](), scheduler.NewQueue[*entry]()
	b.evaluatingTasks = 0
	b.expected.reset(snapshot)
	b.reservation.review.Cancel()
	b.reservation = reservation{}
	c.Send(b.Ballot, &plumbing.Resend{})
}

func (b *broker) Update(c *kit.Context, changes *plumbing.Changes) {
	snapshot := b.Registry.Snapshot()
	effects := changes.Effects
	b.dropCandidates(effects.Put.Tasks)
	b.dropCandidates(effects.Deleted.Tasks)
	// Expectations come first, so that they are older than the entries that this commit wakes.
	b.updateExpectations(c, snapshot, effects)
	var changed []*entry
	for _, service := range slices.Concat(effects.Put.Services, effects.Deleted.Services) {
		if e, ok := b.entries.Get(service.Id); ok {
			changed = append(changed, e)
		}
	}
	failuresChanged := b.startFailures.Observe(effects, c.Now())
	b.wake(c, snapshot, changed)
	b.wakeForRoom(c, snapshot, effects, failuresChanged)
	b.notePlacements(c, snapshot, effects)
}

// dropCandidates forgets those of the tasks that have been placed or have ended.
func (b *broker) dropCandidates(changed []*messages.Task) {
	for service, tasks := range messages.ByService(changed) {
		if e, ok := b.entries.Get(service); ok {
			for _, task := range tasks {
				if task.State != messages.TaskState_TASK_STATE_NEW {
					e.candidates.Delete(task.Id)
				}
			}
			b.dropIfEmpty(e)
		}
	}
}

func (b *broker) nextSequence() uint64 {
	b.sequence++
	return b.sequence
}

func (b *broker) admit(c *kit.Context, pending *plumbing.Pending) {
	if len(pending.Candidates) == 0 {
		b.expected.clear(pending.Service)
		return
	}
	expected := b.expected.byService[pending.Service]
	e, ok := b.entries.Get(pending.Service)
	if !ok {
		e = &entry{service: pending.Service, rank: scheduler.Rank{Sequence: b.nextSequence()}, waitingSince: c.Now()}
		if expected != nil && expected.rank.Sequence < afterAllEntries {
			e.rank.Sequence = expected.rank.Sequence
			e.woken = true
		}
		b.entries.Set(e.service, e)
	}
	if expected != nil {
		expected.owed -= len(pending.Candidates)
		expected.begun = true
	}
	// Changes that this actor has already seen may have overtaken the ballot.
	snapshot := b.Registry.Snapshot()
	for _, candidate := range pending.Candidates {
		if task := snapshot.Task(e.service, candidate.Task.Slot, candidate.Task.Id); task != nil && task.Placeable() {
			e.candidates.Set(task.Id, candidate)
		}
	}
	b.enqueue(snapshot, e)
}

// enqueue queues an entry if it has anything to place. One that is being evaluated comes back here afterwards.
func (b *broker) enqueue(snapshot *registry.Snapshot, e *entry) {
	if e.candidates.Len() == 0 || e.evaluation.Waiting() {
		b.dropIfEmpty(e)
		return
	}
	queuedAt := e.queuedAt
	b.dequeue(e)
	e.queuedAt = cmp.Or(queuedAt, b.nextSequence())
	e.spec = snapshot.SpecOf(e.service)
	e.rank.Priority = e.spec.GetPriority()
	e.hasDependents = place.HasWaitingDependents(snapshot, e.spec)
	b.queue.Push(e.rank, e)
	if e.candidates.Len() <= smallEntry {
		b.smallQueue.Push(e.rank, e)
	}
	if !e.returned {
		b.parked.Delete(e.service)
	}
	if expected := b.expected.byService[e.service]; expected != nil && expected.owed <= 0 {
		b.expected.clear(e.service)
	}
}

func (b *broker) dequeue(e *entry) {
	b.queue.Remove(e.rank)
	b.smallQueue.Remove(e.rank)
	e.queuedAt = 0
}

// dropIfEmpty takes an entry without candidates out of the queue, and forgets it unless tasks may come back to it.
func (b *broker) dropIfEmpty(e *entry) {
	if e.candidates.Len() > 0 {
		return
	}
	b.dequeue(e)
	if !e.returned && !e.evaluation.Waiting() {
		b.parked.Delete(e.service)
		b.entries.Delete(e.service)
		e.exclusionEnd.Cancel()
	}
}

// explain adds what the broker knows to a question that the ballot has passed on.
func (b *broker) explain(c *kit.Context, question *plumbing.Explain) *plumbing.Explain {
	answer := proto.CloneOf(question)
	snapshot := b.Registry.Snapshot()
	for _, explanation := range answer.Explanations {
		e, known := b.entries.Get(explanation.Service)
		if !known && !explanation.Detailed || snapshot.Service(explanation.Service) == nil {
			continue
		}
		service := snapshot.PlacementRules(explanation.Service)
		hints, _ := b.hints(c, service.ServiceView)
		if explanation.Detailed {
			explanation.Hints = hints
		}
		pending := service.All.Unplaced - service.All.HeldUnplaced - int64(len(explanation.HeldBack))
		if known && pending > 0 {
			if len(e.samples) > 0 {
				service = service.ForTask(e.samples[0])
			}
			wait := explain.Pending(service, hints, b.reservation.current)
			wait.Count = uint64(pending)
			explanation.Waits = append(explanation.Waits, wait)
		}
	}
	if queues := answer.Queues; queues != nil {
		queues.ServicesQueued = uint64(b.queue.Len())
		queues.ServicesPlanning = uint64(b.evaluating.Len())
		queues.ServicesParked = uint64(b.parked.Len())
	}
	return answer
}
