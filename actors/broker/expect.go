package broker

import (
	"math"
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler"
	"github.com/troupe/troupe/scheduler/place"
)

const (
	// expectTimeout bounds the wait for tasks that are expected.
	expectTimeout = 250 * time.Millisecond
	// afterAllEntries is added to a sequence to put it after that of every entry.
	afterAllEntries = 1 << 63
)

// expectations are the services whose tasks are on their way to the broker. Without them, the room
// that a job's task frees would go to a lower priority that is already waiting, in the moment that
// the job takes to create its next. An entry waits only for expectations older than itself, so a
// stream of them cannot shut it out of room that nobody else wants.
type expectations struct {
	queue     scheduler.Queue[*expectation]
	byService map[uint64]*expectation
	// lowestPriority is the lowest seen. Expecting a service of that priority would hold up nobody.
	lowestPriority uint32
}

type expectation struct {
	// rank puts it behind the entries of its priority, unless it keeps the place of an entry (see keepRank).
	rank scheduler.Rank
	// madeAt is a sequence, to compare with an entry's queuedAt.
	madeAt uint64
	// owed counts the tasks still to come in place of those that ended, and begun is set once any have come.
	owed    int
	begun   bool
	timeout *kit.Pending
}

func (x *expectations) reset(snapshot *registry.Snapshot) {
	for _, old := range x.byService {
		old.timeout.Cancel()
	}
	*x = expectations{scheduler.NewQueue[*expectation](), make(map[uint64]*expectation), math.MaxUint32}
	for service := range snapshot.Services() {
		x.lowestPriority = min(x.lowestPriority, snapshot.Spec(service).Priority)
	}
}

func (x *expectations) clear(service uint64) {
	if old, ok := x.byService[service]; ok {
		old.timeout.Cancel()
		x.queue.Remove(old.rank)
		delete(x.byService, service)
	}
}

// clearIfIdle clears the expectation of a service that has no more tasks to send.
func (x *expectations) clearIfIdle(snapshot *registry.Snapshot, service uint64) {
	if _, ok := x.byService[service]; ok && !wantsRoom(snapshot.ServiceView(service)) {
		x.clear(service)
	}
}

// outranks reports whether an entry must wait. A busy job is always owed some task, so once the first
// have come it holds up only woken entries, for which room is known to be short.
func (x *expectations) outranks(e *entry) bool {
	for rank, expected := range x.queue.All() {
		if rank.Compare(e.rank) >= 0 {
			break
		}
		if expected.madeAt < e.queuedAt && (e.woken || !expected.begun) {
			return true
		}
	}
	return false
}

// wantsRoom reports whether a service has tasks to place, or is about to create some.
func wantsRoom(service *registry.ServiceView) bool {
	if service == nil || !service.MayStartTasks() {
		return false
	}
	return service.All.Unplaced > service.All.HeldUnplaced ||
		service.ConcurrencyLeft() > 0 && service.OpenSlotCount() > service.Current.Active()
}

// updateExpectations expects tasks from the services that were changed, or have had a task end.
func (b *broker) updateExpectations(c *kit.Context, snapshot *registry.Snapshot, effects *plumbing.Effects) {
	for _, service := range effects.Put.Services {
		if spec := snapshot.SpecOf(service.Id); spec != nil {
			b.expected.lowestPriority = min(b.expected.lowestPriority, spec.Priority)
		}
	}
	for _, service := range effects.Put.Services {
		b.expectUnlessWaiting(c, snapshot, service.Id)
		// A service with waiting dependents gets its rank at once. One of equal priority that is applied a moment
		// later could otherwise get its tasks here first, and leave no node with room for the two together.
		_, known := b.entries.Get(service.Id)
		if !known && place.HasWaitingDependents(snapshot, snapshot.SpecOf(service.Id)) {
			b.keepRank(c, snapshot.ServiceView(service.Id), b.nextSequence())
		}
	}
	for service, tasks := range messages.ByService(effects.Put.Tasks) {
		ended := 0
		for _, task := range tasks {
			if task.Ended() {
				ended++
			}
		}
		switch {
		case ended == 0:
			b.expected.clearIfIdle(snapshot, service)
		case snapshot.SpecOf(service).GetConcurrency() == 0:
			b.expectUnlessWaiting(c, snapshot, service)
		default:
			// Only now may the job create a task for each that ended, whatever it has queued already.
			if expected := b.expect(c, snapshot, service); expected != nil {
				expected.owed += ended
			}
		}
	}
}

// expectUnlessWaiting expects a service that is neither queued nor parked.
func (b *broker) expectUnlessWaiting(c *kit.Context, snapshot *registry.Snapshot, service uint64) {
	e, known := b.entries.Get(service)
	if _, parked := b.parked.Get(service); !parked && (!known || e.queuedAt == 0) {
		b.expect(c, snapshot, service)
	}
}

// expect returns a service's expectation, or nil if it will send no tasks or could outrank nobody.
func (b *broker) expect(c *kit.Context, snapshot *registry.Snapshot, service uint64) *expectation {
	priority := snapshot.SpecOf(service).GetPriority()
	isNew := b.expected.byService[service] == nil
	if isNew && priority > b.expected.lowestPriority && wantsRoom(snapshot.ServiceView(service)) {
		b.setExpectation(c, service, scheduler.Rank{Priority: priority, Sequence: afterAllEntries + b.nextSequence()})
	}
	return b.expected.byService[service]
}

// keepRank holds a service's place in the queue while its tasks get their grants. Otherwise a service of equal
// priority that needs no grants would take all the room first.
func (b *broker) keepRank(c *kit.Context, service *registry.ServiceView, sequence uint64) {
	if wantsRoom(service) {
		b.setExpectation(c, service.Id, scheduler.Rank{Priority: service.Spec.Priority, Sequence: sequence})
	}
}

// setExpectation makes a service's expectation, or changes the rank of the one that it has.
func (b *broker) setExpectation(c *kit.Context, service uint64, rank scheduler.Rank) {
	expected := b.expected.byService[service]
	if expected == nil {
		expected = &expectation{madeAt: b.nextSequence(), timeout: c.After(expectTimeout, func() {
			b.expected.clear(service)
			b.dispatch(c)
		})}
		b.expected.byService[service] = expected
	}
	b.expected.queue.Remove(expected.rank)
	expected.rank = rank
	b.expected.queue.Push(rank, expected)
}
