package broker

import (
	"math"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler"
)

// patience bounds the wait for tasks that are expected.
const patience = 250 * time.Millisecond

// expectations are the services whose tasks are on their way to the broker. Without them, the room
// that a job's task frees would go to a lower priority that is already waiting, in the moment that
// the job takes to create its next. An entry waits only for expectations older than itself, so a
// stream of them cannot shut it out of room that nobody else wants.
type expectations struct {
	order     scheduler.Queue[uint64]
	byService map[uint64]expectation
	// lowest is the lowest priority seen. Expecting that one would hold up nobody.
	lowest uint32
}

type expectation struct {
	rank     scheduler.Rank
	deadline *kit.Pending
}

func (x *expectations) reset(snapshot *registry.Snapshot) {
	for _, old := range x.byService {
		old.deadline.Cancel()
	}
	*x = expectations{order: scheduler.NewQueue[uint64](), byService: make(map[uint64]expectation), lowest: math.MaxUint32}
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

// review clears an expectation that has come to nothing.
func (x *expectations) review(snapshot *registry.Snapshot, service uint64) {
	if _, ok := x.byService[service]; ok && !wantsRoom(snapshot.Standing(service)) {
		x.clear(service)
	}
}

func (x *expectations) outranks(e *entry) bool {
	for rank := range x.order.All() {
		if rank.Priority <= e.rank.Priority {
			break
		}
		if rank.Turn < e.queuedAt {
			return true
		}
	}
	return false
}

// wantsRoom reports whether a service has tasks to place, or is about to create some.
func wantsRoom(service *registry.Standing) bool {
	return service != nil && service.Starting() &&
		(service.All.Unplaced > service.All.Held || service.Headroom() > 0 && service.Open() > service.Current.Active())
}

// anticipate expects tasks from the services that were changed, or have had a task end.
func (b *broker) anticipate(c *kit.Context, snapshot *registry.Snapshot, effects *messages.Effects) {
	for _, service := range effects.Put.Services {
		if spec := snapshot.Spec(snapshot.Service(service.Id)); spec != nil {
			b.expected.lowest = min(b.expected.lowest, spec.Priority)
		}
	}
	for _, service := range effects.Put.Services {
		b.expect(c, snapshot, service.Id)
	}
	for service, tasks := range messages.ByService(effects.Put.Tasks) {
		if slices.ContainsFunc(tasks, (*messages.Task).Ended) {
			b.expect(c, snapshot, service)
		} else {
			b.expected.review(snapshot, service)
		}
	}
}

func (b *broker) expect(c *kit.Context, snapshot *registry.Snapshot, service uint64) {
	priority := snapshot.Spec(snapshot.Service(service)).GetPriority()
	if _, already := b.expected.byService[service]; already || priority <= b.expected.lowest || !wantsRoom(snapshot.Standing(service)) {
		return
	}
	if e, ok := b.entries.Get(service); ok && e.queuedAt != 0 {
		return
	}
	if _, parked := b.parked.Get(service); parked {
		return
	}
	rank := scheduler.Rank{Priority: priority, Turn: b.nextTurn()}
	b.expected.order.Push(rank, service)
	b.expected.byService[service] = expectation{rank, c.After(patience, func() {
		b.expected.clear(service)
		b.dispatch(c)
	})}
}
