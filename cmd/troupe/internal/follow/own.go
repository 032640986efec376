package follow

import (
	"cmp"
	"math"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/messages"
)

// ownWork tells the work that a command waits for from whatever takes its name later. Without it, a
// command would report the outcome of somebody else's job.
type ownWork struct {
	// expected is each service as the command left or found it, and last is as it was last seen.
	expected, last map[uint64]*messages.ServiceStatus
	// replaced says what became of each job that is no longer the one expected.
	replaced map[uint64]string
}

// workOf is the work that a write asked for. The write's own answer says which revision and iteration that
// is, since another write may have come before the first statuses.
func workOf(first []*messages.ServiceStatus, changes []*messages.Change) *ownWork {
	work := &ownWork{
		expected: byID(view.Map(first, proto.CloneOf)),
		last:     map[uint64]*messages.ServiceStatus{},
		replaced: map[uint64]string{},
	}
	for _, change := range changes {
		// Pools have no revision, and an older server names none.
		if expected := work.expected[change.Id]; expected != nil && change.Revision > 0 {
			expected.Revision, expected.Iteration = change.Revision, change.Iteration
		}
	}
	return work
}

// workUnderWay is for a command that asked for no slots of its own, and so does not mind if some are taken away.
func workUnderWay(first []*messages.ServiceStatus) *ownWork {
	work := workOf(first, nil)
	for _, expected := range work.expected {
		expected.Desired, expected.ItemsRemoved = 0, math.MaxUint64
	}
	return work
}

// own leaves out the jobs that have been replaced. One that was seen to end before that stays as it was then.
func (w *ownWork) own(statuses []*messages.ServiceStatus) []*messages.ServiceStatus {
	own := make([]*messages.ServiceStatus, 0, len(statuses))
	for _, status := range statuses {
		if w.replaced[status.Id] == "" {
			w.replaced[status.Id] = replacement(w.expected[status.Id], status)
		}
		switch last := w.last[status.Id]; {
		case w.replaced[status.Id] == "":
			w.last[status.Id] = status
			own = append(own, status)
		case last.GetEndedAt() != nil:
			own = append(own, last)
		}
	}
	return own
}

// runsOnce reports whether a status is that of a job without a schedule, whose iteration only a user changes.
func runsOnce(s *messages.ServiceStatus) bool {
	return view.IsJob(s) && s.NextRun == nil && s.LastRun == messages.ServiceState_SERVICE_STATE_UNSPECIFIED
}

// replacement says how a job is no longer the one expected, or returns nothing.
func replacement(expected, now *messages.ServiceStatus) string {
	global := (&messages.ServiceSpec{Mode: now.Mode}).IsGlobal()
	switch {
	case !runsOnce(expected):
	case now.Iteration != expected.Iteration && now.Revision != expected.Revision:
		return "was changed and begun again before it was seen to end; it was last applied by " +
			cmp.Or(now.AppliedBy, "the API")
	case now.Iteration != expected.Iteration:
		return "was begun again before it was seen to end"
	case now.ItemsRemoved > expected.ItemsRemoved, !global && now.Desired < expected.Desired:
		return "had slots taken away before it was seen to end"
	}
	return ""
}

// overtaken reports whether a later write has replaced the tasks of a service, and tells the user if so.
func (w *ownWork) overtaken(to *console.Stream, s *messages.ServiceStatus) bool {
	was := w.expected[s.Id]
	if view.IsJob(s) || s.Revision == was.Revision || s.Iteration == was.Iteration {
		return false
	}
	to.Linef("%s was changed again meanwhile: it is at revision %d, not %d", name(s), s.Revision, was.Revision)
	return true
}

// reportGone names the services that were removed or replaced, and reports whether there are any.
func (w *ownWork) reportGone(to *console.Stream, before, now []*messages.ServiceStatus) bool {
	present := byID(now)
	gone := filter(before, func(s *messages.ServiceStatus) bool { return present[s.Id] == nil })
	for _, status := range gone {
		to.Linef("%s %s", name(status), cmp.Or(w.replaced[status.Id], "was removed"))
	}
	return len(gone) > 0
}
