package agent

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent/internal/builtin"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
)

// A lane of very short tasks gives a few of them their turns early, and has the driver keep to its seats (package
// seats). Such a task may have started, and is treated so, until the driver returns it.

const (
	// earlyWork is how much work the driver is given for each seat. The driver waits longer than that for a seat.
	earlyWork = 12 * time.Millisecond
	// These bound the early turns, for each seat and for the lane.
	maxEarlyPerSeat, maxEarly = 16, 256
)

// seatLimit returns the limit for the lane's next launches, or nil if the driver is not to keep to one.
func (t *tasks) seatLimit(l *lane, seats int) *plumbing.SeatLimit {
	spec := l.members[len(l.members)-1].revision.GetSpec()
	keeper, able := t.Driver.(builtin.SeatKeeper)
	// The driver tells no devices apart, and would go on after a failure.
	plain := spec != nil && len(l.like.Devices) == 0 && spec.MaxFailures == 0 && !usesStager(spec)
	if !plain || !able || !keeper.KeepsSeats(spec.Template) {
		return nil
	}
	for _, r := range l.members {
		switch {
		case r.ended():
		case r.adopted:
			// Only an earlier run of this actor knew whether the driver counts it.
			return nil
		case r.hadTurn && r.seatLimit.GetRevision() != l.like.Revision:
			seats--
		}
	}
	if seats <= 0 {
		return nil
	}
	return &plumbing.SeatLimit{Revision: l.like.Revision, Count: uint32(seats), Version: t.version}
}

// limitBehind keeps a launch from overtaking an earlier one, since each has a runner of its own. Either may be nil.
func limitBehind(limit *plumbing.SeatLimit, earlier *record) *plumbing.SeatLimit {
	if limit == nil || earlier == nil {
		return limit
	}
	limit = proto.CloneOf(limit)
	limit.Behind = earlier.task.Ref()
	return limit
}

// earlyTurns returns how many tasks may wait in the driver.
func (l *lane) earlyTurns(limit *plumbing.SeatLimit) int {
	if limit == nil || l.duration == 0 {
		return 0
	}
	return min(int(limit.Count)*min(int(earlyWork/l.duration), maxEarlyPerSeat), maxEarly)
}

// noteDuration learns from a task that has succeeded.
func (l *lane) noteDuration(took time.Duration) {
	const weight = 8
	if l.duration == 0 {
		l.duration = earlyWork
	}
	took = min(max(took, time.Microsecond), weight*earlyWork)
	l.duration += (took - l.duration) / weight
}

// takeBack has a task that the driver has returned wait for its turn again.
func (t *tasks) takeBack(c *kit.Context, r *record) {
	if r.status != nil || r.runner == nil {
		return
	}
	c.StopChild(r.runner)
	r.runner, r.sent, r.seatLimit = nil, nil, nil
	r.returns++
	r.hadTurn = false
	if r.lane != nil {
		r.withdrawn = r.withdrawn || r.withdrawnLate
		r.lane.duration = 0
	}
	t.advance(c, r)
}
