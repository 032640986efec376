package broker

import (
	"iter"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/place"
)

const (
	// reviewDelay is how long placements go on around parked entries before those are looked at.
	reviewDelay = time.Second
	// triesPerReview bounds the entries that one review looks for a reservation for.
	triesPerReview = 16
	// absenceLimit is how long room stays reserved for a service that is held up by a voter.
	absenceLimit = time.Minute
)

// reservation is the state of the one reservation that there is at a time. It goes to the parked entry of the best
// rank that it would help. An entry that is placed goes to the back of its priority, so each gets it in the end.
type reservation struct {
	// current may be nil.
	current *plumbing.Reservation
	// waitingSince is when its service began to wait, madeAt when it got the reservation, and seenAt when it last
	// had an entry.
	waitingSince, madeAt, seenAt time.Time

	// lastPlaced gives when each node last took a job's task while others waited.
	lastPlaced map[uint64]int64
	review     *kit.Pending
	// tried is how many parked entries the last reviews have been through without finding one to help.
	tried int
}

// hints returns what planners should know besides the registry, and when the first exclusion from a node ends.
func (b *broker) hints(c *kit.Context, service *registry.ServiceView) (*plumbing.PlacementHints, time.Time) {
	hints, until := b.startFailures.Hints(service, c.Now())
	r := b.reservation.current
	if r != nil && r.Service != service.Id && place.Yields(service.Spec, service.Snapshot().SpecOf(r.Service)) {
		hints.Reservation = r
	}
	return hints, until
}

// notePlacements has a review follow any commit that could call for a reservation, or end one.
func (b *broker) notePlacements(c *kit.Context, snapshot *registry.Snapshot, effects *plumbing.Effects) {
	r := &b.reservation
	if b.entries.Len() == 0 && r.current == nil {
		r.lastPlaced = nil
		return
	}
	passedParked := false
	for service, tasks := range messages.ByService(effects.Put.Tasks) {
		if !snapshot.SpecOf(service).IsJob() {
			continue
		}
		_, parked := b.parked.Get(service)
		for _, task := range tasks {
			if task.State != messages.TaskState_TASK_STATE_ASSIGNED {
				continue
			}
			if r.lastPlaced == nil {
				r.lastPlaced = make(map[uint64]int64)
			}
			r.lastPlaced[task.Node] = max(r.lastPlaced[task.Node], task.PlacedAt)
			passedParked = passedParked || b.parked.Len() > 1 || b.parked.Len() == 1 && !parked
		}
	}
	if passedParked || r.current != nil {
		b.reviewSoon(c)
	}
}

func (b *broker) reviewSoon(c *kit.Context) {
	if !b.reservation.review.Waiting() {
		b.reservation.review = c.After(reviewDelay, func() {
			snapshot := b.Registry.Snapshot()
			b.setReservation(c, snapshot, b.chooseReservation(c, snapshot))
			b.dispatch(c)
		})
	}
}

func (b *broker) chooseReservation(c *kit.Context, snapshot *registry.Snapshot) *plumbing.Reservation {
	r := &b.reservation
	now := c.Now()
	reserve := func(id uint64, since time.Time, old *plumbing.Reservation, age time.Duration) *plumbing.Reservation {
		service := snapshot.PlacementRules(id)
		if service == nil || service.All.Unplaced == service.All.HeldUnplaced {
			return nil
		}
		return place.Reserve(service, since.UnixNano(), r.lastPlaced, old, age)
	}

	var renewed *plumbing.Reservation
	if r.current != nil {
		if _, present := b.entries.Get(r.current.Service); present {
			r.seenAt = now
		} else {
			b.reviewSoon(c)
		}
		if now.Sub(r.seenAt) < absenceLimit {
			renewed = reserve(r.current.Service, r.waitingSince, r.current, now.Sub(r.madeAt))
		}
	}

	// Only a higher priority takes a reservation from its holder.
	floor := snapshot.SpecOf(renewed.GetService()).GetPriority()
	parked := slices.DeleteFunc(b.parked.Values(), func(e *entry) bool { return e.rank.Priority <= floor })
	slices.SortFunc(parked, byRank)
	if r.tried >= len(parked) {
		r.tried = 0
	}
	for _, e := range parked[r.tried:min(r.tried+triesPerReview, len(parked))] {
		if found := reserve(e.service, e.waitingSince, nil, 0); found != nil {
			r.waitingSince, r.madeAt, r.seenAt = e.waitingSince, now, now
			r.tried = 0
			return found
		}
		r.tried++
	}
	return renewed
}

// setReservation changes the reservation, and wakes the entries that fit without the old one.
func (b *broker) setReservation(c *kit.Context, snapshot *registry.Snapshot, next *plumbing.Reservation) {
	old := b.reservation.current
	b.reservation.current = next
	if old != nil && !proto.Equal(old, next) {
		b.wakeIfFits(c, snapshot, func(*entry) iter.Seq[fit.NodeResources] { return snapshot.AllNodeResources() })
	}
}
