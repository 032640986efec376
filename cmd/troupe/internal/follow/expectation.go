package follow

import (
	"cmp"
	"math"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/messages"
)

// expectation tells the work that a command waits for from whatever takes its name later. Without it, a
// command would report the outcome of somebody else's job. Its maps are by service.
type expectation struct {
	// initial is each service as the command left or found it, and last is as it was last seen.
	initial, last map[uint64]*messages.ServiceStatus
	// replaced says what became of each job that is no longer the one expected.
	replaced map[uint64]string
}

// expectChanges expects the work that a write asked for. The revision and iteration come from the write's
// own reply, since another write may have come before the statuses were read.
func expectChanges(statuses []*messages.ServiceStatus, changes []*messages.Change) *expectation {
	e := &expectation{
		initial:  byID(view.Map(statuses, proto.CloneOf)),
		last:     map[uint64]*messages.ServiceStatus{},
		replaced: map[uint64]string{},
	}
	for _, change := range changes {
		// Pools have no revision, and an older server names none.
		if initial := e.initial[change.Id]; initial != nil && change.Revision > 0 {
			initial.Revision, initial.Iteration = change.Revision, change.Iteration
		}
	}
	return e
}

// expectCurrent expects the work that is under way. It is for a command that asked for no slots of its
// own, and so does not mind if some are taken away.
func expectCurrent(statuses []*messages.ServiceStatus) *expectation {
	e := expectChanges(statuses, nil)
	for _, initial := range e.initial {
		initial.Desired = 0
		initial.ItemsRemoved = math.MaxUint64
	}
	return e
}

// withoutReplaced leaves out the jobs that have been replaced. One that was seen to end before that is
// returned as it was then.
func (e *expectation) withoutReplaced(statuses []*messages.ServiceStatus) []*messages.ServiceStatus {
	kept := make([]*messages.ServiceStatus, 0, len(statuses))
	for _, status := range statuses {
		id := status.Id
		if e.replaced[id] == "" {
			e.replaced[id] = describeReplacement(e.initial[id], status)
		}
		if e.replaced[id] == "" {
			e.last[id] = status
			kept = append(kept, status)
		} else if e.last[id].GetEndedAt() != nil {
			kept = append(kept, e.last[id])
		}
	}
	return kept
}

// RunsOnce reports whether a status is that of a job without a schedule, whose iteration only a user changes.
func RunsOnce(s *messages.ServiceStatus) bool {
	return view.IsJob(s) && s.NextRun == nil && s.LastRun == messages.ServiceState_SERVICE_STATE_UNSPECIFIED
}

// describeReplacement says how a job is no longer the one expected. It is empty if the job still is.
func describeReplacement(initial, now *messages.ServiceStatus) string {
	global := (&messages.ServiceSpec{Mode: now.Mode}).IsGlobal()
	switch {
	case !RunsOnce(initial):
	case now.Iteration != initial.Iteration && now.Revision != initial.Revision:
		return "was changed and begun again before it was seen to end; it was last applied by " +
			cmp.Or(now.AppliedBy, "the API")
	case now.Iteration != initial.Iteration:
		return "was begun again before it was seen to end"
	case now.ItemsRemoved > initial.ItemsRemoved, !global && now.Desired < initial.Desired:
		return "had slots taken away before it was seen to end"
	}
	return ""
}

// reportSuperseded reports whether a later write has replaced the tasks of a service, and tells the user if so.
func (e *expectation) reportSuperseded(to *console.Stream, s *messages.ServiceStatus) bool {
	initial := e.initial[s.Id]
	if view.IsJob(s) || s.Revision == initial.Revision || s.Iteration == initial.Iteration {
		return false
	}
	to.Linef("%s was changed again meanwhile: it is at revision %d, not %d", name(s), s.Revision, initial.Revision)
	return true
}

// reportGone names the services that were removed or replaced, and reports whether there are any.
func (e *expectation) reportGone(to *console.Stream, before, now []*messages.ServiceStatus) bool {
	present := byID(now)
	gone := filter(before, func(s *messages.ServiceStatus) bool { return present[s.Id] == nil })
	for _, status := range gone {
		to.Linef("%s %s", name(status), cmp.Or(e.replaced[status.Id], "was removed"))
	}
	return len(gone) > 0
}
