package registry

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

const scheduled = messages.ServiceState_SERVICE_STATE_SCHEDULED

// NextTick returns when a job's schedule ticks next, which may have passed, or the zero time for never.
func (v *ServiceView) NextTick() time.Time {
	if v.Spec.Schedule == nil || v.Spec.Stopped || v.Removed {
		return time.Time{}
	}
	return v.Spec.Schedule.Next(time.Unix(0, v.LastTick))
}

// tick deals with all of a schedule's ticks up to a time. That is stored with the run that they begin, so no
// leader can run one again, whatever its clock says.
func (w *Writer) tick(job *ServiceView, through int64) *messages.Failure {
	due := job.NextTick()
	if due.IsZero() || due.UnixNano() > through {
		return messages.Failf(stale, "%s has no tick due", job.Name)
	}
	service, when := proto.CloneOf(job.Service), due.Format("2006-01-02 15:04:05 MST")
	service.LastTick = through
	if next := job.Spec.Schedule.Next(due); next.UnixNano() <= through {
		when += " and all since"
	}
	running := job.Outcome == noOutcome
	if running && !job.Spec.Schedule.Replace {
		w.event("job.skipped", job.Namespace, job.Name, "the tick of %s, because iteration %d has been going for %s (overlap: forbid)",
			when, job.Iteration, units.Duration(time.Duration(w.now-job.StartedAt)))
	} else {
		w.nextIteration(service)
		service.Generation++
		w.event("job.ticked", job.Namespace, job.Name, "iteration %d, for the tick of %s", service.Iteration, when)
	}
	w.services.put(service)
	return nil
}

// reshape begins a new iteration for slots that are no longer the same. A schedule's waits for its tick.
func (w *Writer) reshape(service *plumbing.Service, spec *messages.ServiceSpec) {
	w.nextIteration(service)
	if spec.Schedule != nil {
		service.Outcome, service.StartedAt = scheduled, 0
	}
}
