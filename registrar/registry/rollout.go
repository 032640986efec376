package registry

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

const (
	updating    = messages.RolloutState_ROLLOUT_STATE_UPDATING
	paused      = messages.RolloutState_ROLLOUT_STATE_PAUSED
	rollingBack = messages.RolloutState_ROLLOUT_STATE_ROLLING_BACK
	rolledBack  = messages.RolloutState_ROLLOUT_STATE_ROLLED_BACK
)

// reviewRollout begins or ends a rollout as a user's change calls for. The service is the caller's own copy,
// and has yet to be stored.
func (w *Writer) reviewRollout(service *plumbing.Service, spec *messages.ServiceSpec) {
	was := w.live.ServiceView(service.Id)
	if was == nil || spec.IsJob() {
		return
	}
	last := was.Rollout
	if last.GetState() == rolledBack {
		service.Rollout, last = nil, nil
	}
	switch {
	case spec.Gang || was.Spec.Gang || spec.Itemised != was.Spec.Itemised:
		service.Rollout = nil
	case spec.Stopped || spec.Loaded || service.Removed || service.SlotLimit == 0 || last == nil && was.All.Live == 0:
		service.Rollout = nil
	case service.Iteration != was.Iteration || service.TemplateRevision != was.TemplateRevision:
		service.Rollout = &messages.Rollout{State: updating, To: service.Revision, BeganAt: w.now}
		service.Rollout.AwaitsFirstTask = w.triesFirst(service, was.Service, spec)
		if service.Rollout.AwaitsFirstTask && service.Iteration == was.Iteration {
			// The task that is being tried may take this change as it runs.
			service.Rollout.FirstTask = last.GetFirstTask()
		}
		if last != nil {
			service.Rollout.From, service.Rollout.FromOldestKept = last.From, last.FromOldestKept
		} else if was.All.Healthy > 0 {
			service.Rollout.From, service.Rollout.FromOldestKept = was.Revision, was.OldestKept
		}
	case last == nil && w.live.keepsOutdated(service):
		// It was started again before its tasks were stopped. Without a rollout, their successors would have no deadline.
		service.Rollout = &messages.Rollout{State: updating, To: service.Revision, BeganAt: w.now}
		service.Rollout.AwaitsFirstTask = w.triesFirst(service, was.Service, spec)
	}
}

// carriesOn reports whether the update that is under way goes on past a failure.
func (v *ServiceView) carriesOn() bool {
	failing := v.Spec.Update.Failing()
	return v.Rollout.GetState() == updating && (failing == messages.UpdateFailure_UPDATE_FAILURE_CONTINUE ||
		failing == messages.UpdateFailure_UPDATE_FAILURE_ROLLBACK && v.Rollout.From == 0)
}

// failRollout rolls an update back, or pauses it if that is its policy or cannot be done.
func (w *Writer) failRollout(was *ServiceView, cause string) {
	rollout := proto.CloneOf(was.Rollout)
	rollout.State, rollout.Reason = paused, cause
	switch {
	case was.Rollout.State == rollingBack:
		rollout.Reason = was.Rollout.Reason + "; the rollback failed too: " + cause
	case was.Spec.Update.Failing() == messages.UpdateFailure_UPDATE_FAILURE_ROLLBACK && rollout.From != 0:
		spec, failure := w.live.restorable(was, rollout.From)
		if failure != nil {
			rollout.Reason += "; it cannot be rolled back: " + failure.Message
			break
		}
		rollout.State, rollout.AwaitsFirstTask, rollout.FirstTask = rollingBack, false, nil
		w.event("update.failed", was.Namespace, was.Name, "revision %d: %s; rolling back to revision %d", rollout.To, cause, rollout.From)
		w.restore(was, spec, &messages.Revision{Restores: rollout.From, Automatic: true})
		w.forgetSlots(was.Id, 0)
	}
	if rollout.State == paused {
		w.event("update.paused", was.Namespace, was.Name, "revision %d: %s", rollout.To, rollout.Reason)
	}
	service := proto.CloneOf(w.live.Service(was.Id))
	service.Rollout = rollout
	service.Generation++
	w.services.put(service)
}

// resume has a paused update go on. The service is the caller's own copy.
func resume(service *plumbing.Service) {
	service.Rollout.State, service.Rollout.Reason, service.Rollout.To = updating, "", service.Revision
}

// endRollout is passed over unless every task is of this iteration.
func (w *Writer) endRollout(was *ServiceView) {
	if was.Rollout == nil || was.Rollout.State == rolledBack || was.All.Live > was.Current.Live {
		return
	}
	service, took := proto.CloneOf(was.Service), units.Duration(time.Duration(w.now-was.Rollout.BeganAt))
	if service.Rollout.State == rollingBack {
		service.Rollout.State = rolledBack
		w.event("update.undone", service.Namespace, service.Name, "every task is back at revision %d", service.Rollout.From)
	} else {
		service.Rollout = nil
		w.event("update.finished", service.Namespace, service.Name, "every task is at revision %d, after %s", service.Revision, took)
	}
	w.services.put(service)
}

// IsRollback reports whether the template is one that a rollback has brought back, which `after` does not hold up.
func (v *ServiceView) IsRollback() bool {
	return v.Rollout.Undone() || v.Rollout != nil && v.snapshot.Revision(v.Id, v.TemplateRevision).GetRestores() != 0
}

// setProbation stores whether a service has started tasks that may be about to crash.
func (w *Writer) setProbation(id uint64, on bool) {
	if service := w.live.Service(id); service.OnProbation != on {
		service = proto.CloneOf(service)
		service.OnProbation = on
		w.services.put(service)
	}
}

func needsProbation(spec *messages.ServiceSpec) bool {
	return !spec.IsJob() && spec.Template.Health == nil
}

func causeOf(task *messages.Task) string {
	return slotName(task) + ": " + cmp.Or(task.Reason, "it exited with code 0 before it had taken over")
}
