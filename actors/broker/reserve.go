package broker

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler"
)

const (
	// sweepPause is how long placements go on around parked entries before those are looked at.
	sweepPause = time.Second
	// triesPerSweep bounds the entries that one sweep looks for a reservation for.
	triesPerSweep = 16
	// absenceLimit is how long room stays reserved for a service that is held up by a voter.
	absenceLimit = time.Minute
)

// reserve is the one reservation that there is at a time. It goes to the parked entry of the best rank
// that it would help, and an entry that is placed goes to the back, so each has its turn.
type reserve struct {
	kept *plumbing.Reservation
	// since is when the holder began to wait, made when it got the reservation, and seen when it last had an entry.
	since, made, seen time.Time

	// overtaken gives when each node last took a job's task while others waited.
	overtaken map[uint64]int64
	sweep     *kit.Pending
	// tried is how many of the parked the last sweeps have been through without finding one to help.
	tried int
}

// guide returns what planners should know besides the registry, and when some of it lapses.
func (b *broker) guide(c *kit.Context, snapshot *registry.Snapshot, service *registry.ServiceView) (*plumbing.PlacementHints, time.Time) {
	guidance, until := b.strikes.Guide(snapshot, service, c.Now())
	if kept := b.reserve.kept; kept != nil && kept.Service != service.Id && scheduler.Yields(service.Spec, snapshot.Spec(snapshot.Service(kept.Service))) {
		guidance.Reservation = kept
	}
	return guidance, until
}

// watchOvertakers has a sweep follow any commit that could call for a reservation, or end one.
func (b *broker) watchOvertakers(c *kit.Context, snapshot *registry.Snapshot, effects *plumbing.Effects) {
	r := &b.reserve
	if b.entries.Len() == 0 && r.kept == nil {
		r.overtaken = nil
		return
	}
	overtaken := false
	for service, tasks := range messages.ByService(effects.Put.Tasks) {
		if !snapshot.Spec(snapshot.Service(service)).IsJob() {
			continue
		}
		_, parked := b.parked.Get(service)
		for _, task := range tasks {
			if task.State != messages.TaskState_TASK_STATE_ASSIGNED {
				continue
			}
			if r.overtaken == nil {
				r.overtaken = make(map[uint64]int64)
			}
			r.overtaken[task.Node] = max(r.overtaken[task.Node], task.PlacedAt)
			overtaken = overtaken || b.parked.Len() > 1 || b.parked.Len() == 1 && !parked
		}
	}
	if overtaken || r.kept != nil {
		b.sweepSoon(c)
	}
}

func (b *broker) sweepSoon(c *kit.Context) {
	if !b.reserve.sweep.Waiting() {
		b.reserve.sweep = c.After(sweepPause, func() {
			snapshot := b.Registry.Snapshot()
			b.keep(c, snapshot, b.chooseReservation(c, snapshot))
			b.dispatch(c)
		})
	}
}

func (b *broker) chooseReservation(c *kit.Context, snapshot *registry.Snapshot) *plumbing.Reservation {
	r := &b.reserve
	find := func(id uint64, since time.Time, kept *plumbing.Reservation) *plumbing.Reservation {
		service := snapshot.Rules(id)
		if service == nil || service.All.Unplaced == service.All.HeldUnplaced {
			return nil
		}
		var age time.Duration
		if kept != nil {
			age = c.Now().Sub(r.made)
		}
		return scheduler.Reserve(snapshot, service, since.UnixNano(), func(node uint64) bool { return r.overtaken[node] > since.UnixNano() }, kept, age)
	}

	var renewed *plumbing.Reservation
	floor := uint32(0)
	if r.kept != nil {
		if _, here := b.entries.Get(r.kept.Service); here {
			r.seen = c.Now()
		} else {
			b.sweepSoon(c)
		}
		if c.Now().Sub(r.seen) < absenceLimit {
			renewed = find(r.kept.Service, r.since, r.kept)
		}
		if renewed != nil {
			floor = snapshot.Spec(snapshot.Service(renewed.Service)).Priority
		}
	}

	// Only a higher priority takes a reservation from its holder.
	parked := slices.DeleteFunc(b.parked.Values(), func(e *entry) bool { return e.rank.Priority <= floor })
	slices.SortFunc(parked, byRank)
	if r.tried >= len(parked) {
		r.tried = 0
	}
	for _, e := range parked[r.tried:min(r.tried+triesPerSweep, len(parked))] {
		if found := find(e.service, e.since, nil); found != nil {
			r.since, r.made, r.seen, r.tried = e.since, c.Now(), c.Now(), 0
			return found
		}
		r.tried++
	}
	return renewed
}

// keep changes the reservation, and wakes those that fit without the old one.
func (b *broker) keep(c *kit.Context, snapshot *registry.Snapshot, next *plumbing.Reservation) {
	old := b.reserve.kept
	b.reserve.kept = next
	if old == nil || proto.Equal(old, next) {
		return
	}
	b.wake(c, snapshot, slices.DeleteFunc(b.parked.Values(), func(e *entry) bool {
		service := snapshot.Rules(e.service)
		return service != nil && !b.fits(c, snapshot, service, e, snapshot.AllNodeResources())
	}))
}

// keptFor tells the holder of the reservation which nodes it has.
func (r *reserve) keptFor(snapshot *registry.Snapshot, service uint64) string {
	if r.kept.GetService() != service {
		return ""
	}
	var nodes []string
	for node := range r.kept.Tasks {
		nodes = append(nodes, snapshot.Provider(node).GetName())
	}
	slices.Sort(nodes)
	return "; room is kept for it on " + units.List(nodes) + ", as the jobs' tasks there end"
}
