package broker

import (
	"math"
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler"
)

const (
	// patience bounds the wait for tasks that are expected.
	patience = 250 * time.Millisecond
	// lastTurn and those above it come after the turn of every entry.
	lastTurn = 1 << 63
)

// expectations are the services whose tasks are on their way to the broker. Without them, the room
// that a job's task frees would go to a lower priority that is already waiting, in the moment that
// the job takes to create its next. An entry waits only for expectations older than itself, so a
// stream of them cannot shut it out of room that nobody else wants.
type expectations struct {
	order     scheduler.Queue[*expectation]
	byService map[uint64]*expectation
	// lowest is the lowest priority seen. Expecting that one would hold up nobody.
	lowest uint32
}

type expectation struct {
	// rank puts it behind the entries of its priority, unless it keeps the place of a resumed entry.
	rank scheduler.Rank
	// since is the turn at which it was made.
	since uint64
	// owed counts the tasks still to come in place of those that ended, and begun is set once any have.
	owed     int
	begun    bool
	deadline *kit.Pending
}

func (x *expectation) keepsPlace() bool { return x != nil && x.rank.Turn < lastTurn }

func (x *expectations) reset(snapshot *registry.Snapshot) {
	for _, old := range x.byService {
		old.deadline.Cancel()
	}
	*x = expectations{order: scheduler.NewQueue[*expectation](), byService: make(map[uint64]*expectation), lowest: math.MaxUint32}
	for service := range snapshot.Services() {
		x.lowest = min(x.lowest, snapshot.Spec(service).Priority)
	}
}

func (x *expectations) clear(service uint64) {
	if old, ok := x.byService[service]; ok {
		old.deadline.Cancel()
		x.order.Remove(old.rank)
		delete(x.byService, service)
	}
}

// arrive notes that some of a service's tasks have come.
func (x *expectations) arrive(service uint64, tasks int) {
	if due := x.byService[service]; due != nil {
		due.owed, due.begun = due.owed-tasks, true
	}
}

// queued clears the expectation of a service that is in line itself, unless more is owed.
func (x *expectations) queued(service uint64) {
	if due := x.byService[service]; due != nil && due.owed <= 0 {
		x.clear(service)
	}
}

// review clears an expectation that has come to nothing.
func (x *expectations) review(snapshot *registry.Snapshot, service uint64) {
	if _, ok := x.byService[service]; ok && !wantsRoom(snapshot.ServiceView(service)) {
		x.clear(service)
	}
}

// outranks reports whether an entry must wait. A busy job is always owed some task, so once the first
// have come it holds up only the woken, for whom room is known to be short.
func (x *expectations) outranks(e *entry) bool {
	for rank, due := range x.order.All() {
		if !rank.Before(e.rank) {
			break
		}
		if due.since < e.queuedAt && (e.woken || !due.begun) {
			return true
		}
	}
	return false
}

// wantsRoom reports whether a service has tasks to place, or is about to create some.
func wantsRoom(service *registry.ServiceView) bool {
	return service != nil && service.MayStartTasks() &&
		(service.All.Unplaced > service.All.HeldUnplaced || service.ConcurrencyLeft() > 0 && service.OpenSlotCount() > service.Current.Active())
}

// anticipate expects tasks from the services that were changed, or have had a task end.
func (b *broker) anticipate(c *kit.Context, snapshot *registry.Snapshot, effects *plumbing.Effects) {
	for _, service := range effects.Put.Services {
		if spec := snapshot.Spec(snapshot.Service(service.Id)); spec != nil {
			b.expected.lowest = min(b.expected.lowest, spec.Priority)
		}
	}
	for _, service := range effects.Put.Services {
		b.expect(c, snapshot, service.Id)
		b.expectLeader(c, snapshot, service.Id)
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
			b.expected.review(snapshot, service)
		case snapshot.Spec(snapshot.Service(service)).GetConcurrency() == 0:
			b.expect(c, snapshot, service)
		default:
			// Only now may the job create a task for each, whatever it has in line already.
			if due := b.await(c, snapshot, service); due != nil {
				due.owed += ended
			}
		}
	}
}

// expect awaits a service, unless its tasks are here already.
func (b *broker) expect(c *kit.Context, snapshot *registry.Snapshot, service uint64) {
	e, known := b.entries.Get(service)
	if _, parked := b.parked.Get(service); !parked && (!known || e.queuedAt == 0) {
		b.await(c, snapshot, service)
	}
}

// expectLeader gives a service with waiting followers its turn now. An equal that is applied a moment
// later could otherwise get its tasks here first, and leave no node with room for the two together.
func (b *broker) expectLeader(c *kit.Context, snapshot *registry.Snapshot, service uint64) {
	if _, known := b.entries.Get(service); !known && scheduler.Leads(snapshot, snapshot.Spec(snapshot.Service(service))) {
		b.keepPlace(c, snapshot, &entry{service: service, rank: scheduler.Rank{Turn: b.nextTurn()}})
	}
}

// await returns a service's expectation, or nil if there is nothing to wait for, or nobody to wait.
func (b *broker) await(c *kit.Context, snapshot *registry.Snapshot, service uint64) *expectation {
	if due := b.expected.byService[service]; due != nil {
		return due
	}
	priority := snapshot.Spec(snapshot.Service(service)).GetPriority()
	if priority <= b.expected.lowest || !wantsRoom(snapshot.ServiceView(service)) {
		return nil
	}
	return b.addExpectation(c, service, scheduler.Rank{Priority: priority, Turn: lastTurn + b.nextTurn()})
}

// keepPlace holds an entry's place in line while its tasks get their grants again. Otherwise an equal
// that needs no grants would take every room first.
func (b *broker) keepPlace(c *kit.Context, snapshot *registry.Snapshot, e *entry) {
	service := snapshot.ServiceView(e.service)
	if !wantsRoom(service) {
		return
	}
	rank := scheduler.Rank{Priority: service.Spec.Priority, Turn: e.rank.Turn}
	due := b.expected.byService[e.service]
	if due == nil {
		b.addExpectation(c, e.service, rank)
		return
	}
	b.expected.order.Remove(due.rank)
	due.rank = rank
	b.expected.order.Push(rank, due)
}

func (b *broker) addExpectation(c *kit.Context, service uint64, rank scheduler.Rank) *expectation {
	due := &expectation{rank: rank, since: b.nextTurn(), deadline: c.After(patience, func() {
		b.expected.clear(service)
		b.dispatch(c)
	})}
	b.expected.order.Push(rank, due)
	b.expected.byService[service] = due
	return due
}
