package audit

import (
	"slices"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// checkTicks checks each run of a job that no user asked for. It must belong to a tick of the schedule that has come,
// and that has not been handled before.
func (a *Audit) checkTicks(put *plumbing.Objects) {
	for _, record := range put.GetServices() {
		s := a.service(record.Id)
		asked := slices.ContainsFunc(put.Receipts, func(receipt *plumbing.Receipt) bool {
			return slices.ContainsFunc(receipt.Changes, func(change *messages.Change) bool {
				return change.Name == record.Name && change.Action != "unchanged"
			})
		})
		if s.spec.Schedule == nil || s.reran != a.version || asked {
			continue
		}
		a.Seen["ticks"]++
		// A single run catches up with all the ticks that have passed.
		var tick time.Time
		for _, at := range a.Ticks {
			if at.UnixNano() <= record.LastTick {
				tick = at
			}
		}
		switch overtaken := slices.ContainsFunc(a.tasksOf(s), (*task).staying); {
		case !tick.After(s.ticked):
			a.Fail(Schedules, "%s runs without a tick since that of %v", s, s.ticked)
		case tick.After(a.Latest()):
			a.Fail(Schedules, "%s runs for the tick of %v, which has come by no server's clock", s, tick)
		case overtaken && !s.spec.Schedule.Replace:
			a.Fail(Schedules, "%s forbids overlap, and runs again while it has %v", s, a.tasksOf(s))
		}
		s.ticked = tick
	}
}

// overdue reports whether a tick has passed by the leader's clock, and has not been dealt with.
func (a *Audit) overdue(s *service) bool {
	return s.spec.Schedule != nil && !s.idle() && slices.ContainsFunc(a.Ticks, func(at time.Time) bool {
		return at.UnixNano() > s.record.LastTick && at.UnixNano() <= a.Clock(a.writer).UnixNano()
	})
}
