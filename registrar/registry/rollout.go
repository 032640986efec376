package registry

import (
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	updating    = messages.RolloutState_ROLLOUT_STATE_UPDATING
	paused      = messages.RolloutState_ROLLOUT_STATE_PAUSED
	rollingBack = messages.RolloutState_ROLLOUT_STATE_ROLLING_BACK
	rolledBack  = messages.RolloutState_ROLLOUT_STATE_ROLLED_BACK
)

// beginOrEndRollout begins or ends a rollout as a user's change calls for. The service is the caller's own copy,
// and has yet to be stored.
func (w *Writer) beginOrEndRollout(service *plumbing.Service, spec *messages.ServiceSpec) {
	was := w.live.ServiceView(service.Id)
	if was == nil || spec.IsJob() {
		return
	}
	last := was.Rollout
	if last.GetState() == rolledBack {
		service.Rollout, last = nil, nil
	}
	switch {
	case spec.Gang || was.Spec.Gang || spec.Itemised != was.Spec.Itemised,
		spec.Stopped || spec.Loaded || service.Removed || service.SlotLimit == 0 || last == nil && was.All.Live == 0:
		service.Rollout = nil
	case service.Iteration != was.Iteration || service.TemplateRevision != was.TemplateRevision:
		service.Rollout = w.newRollout(service, was.Service, spec)
		if service.Rollout.AwaitsFirstTask && service.Iteration == was.Iteration {
			// The task that is being tried may take this change as it runs.
			service.Rollout.FirstTask = last.GetFirstTask()
		}
		if last != nil {
			service.Rollout.From, service.Rollout.FromOldestKept = last.From, last.FromOldestKept
		} else if was.All.Healthy > 0 {
			service.Rollout.From, service.Rollout.FromOldestKept = was.Revision, was.OldestKept
		}
	case last == nil && w.live.hasOutdatedTasks(service):
		// It was started again before its tasks were stopped. Their successors need the deadline of a rollout.
		service.Rollout = w.newRollout(service, was.Service, spec)
	}
}

// newRollout returns an update that is to be tried on one task first, unless it is a rollback, which goes to what
// has run before. The service has yet to be stored.
func (w *Writer) newRollout(service, was *plumbing.Service, spec *messages.ServiceSpec) *messages.Rollout {
	revised := service.TemplateRevision != was.TemplateRevision
	rollback := revised && w.live.Revision(service.Id, service.TemplateRevision).GetRestores() != 0
	triesFirst := spec.Update.MinHealthyTime() > 0 && !rollback
	return &messages.Rollout{State: updating, To: service.Revision, BeganAt: w.now, AwaitsFirstTask: triesFirst}
}

// SlotsAtOnce returns how many slots are updated at once. Zero is all of them.
func (v *ServiceView) SlotsAtOnce() uint32 { return v.Spec.SlotsAtOnce(v.OpenSlotCount()) }

// continuesPastFailure reports whether the update that is under way goes on past a failure.
func (v *ServiceView) continuesPastFailure() bool {
	failing := v.Spec.Update.FailureAction()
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
	case was.Spec.Update.FailureAction() == messages.UpdateFailure_UPDATE_FAILURE_ROLLBACK && rollout.From != 0:
		spec, failure := w.live.specForRollback(was, rollout.From)
		if failure != nil {
			rollout.Reason += "; it cannot be rolled back: " + failure.Message
			break
		}
		rollout.State = rollingBack
		rollout.AwaitsFirstTask, rollout.FirstTask = false, nil
		w.eventOf(was, "update.failed", "revision %d: %s; rolling back to revision %d", rollout.To, cause, rollout.From)
		w.storeRollback(was, spec, &messages.Revision{Restores: rollout.From, Automatic: true})
		w.forgetSlots(was.Id, 0)
	}
	if rollout.State == paused {
		w.eventOf(was, "update.paused", "revision %d: %s", rollout.To, rollout.Reason)
	}
	w.updateService(was.Id, func(service *plumbing.Service) {
		service.Rollout = rollout
		service.Generation++
	})
}

// resumeRollout has a paused update go on. The service is the caller's own copy.
func resumeRollout(service *plumbing.Service) {
	service.Rollout.State, service.Rollout.Reason = updating, ""
	service.Rollout.To = service.Revision
}

// endRollout does nothing unless every task is of this iteration.
func (w *Writer) endRollout(was *ServiceView) {
	switch {
	case was.Rollout == nil || was.Rollout.State == rolledBack || was.All.Live > was.Current.Live:
	case was.Rollout.State == rollingBack:
		w.updateService(was.Id, func(s *plumbing.Service) { s.Rollout.State = rolledBack })
		w.eventOf(was, "update.undone", "every task is back at revision %d", was.Rollout.From)
	default:
		w.updateService(was.Id, func(s *plumbing.Service) { s.Rollout = nil })
		w.eventOf(was, "update.finished", "every task is at revision %d, after %s",
			was.Revision, w.since(was.Rollout.BeganAt))
	}
}

// IsRollback reports whether the template is one that a rollback has brought back, which `after` does not hold up.
func (v *ServiceView) IsRollback() bool {
	return v.Rollout.RolledBack() ||
		v.Rollout != nil && v.snapshot.Revision(v.Id, v.TemplateRevision).GetRestores() != 0
}

// setProbation stores whether a service has started tasks that may be about to crash.
func (w *Writer) setProbation(id uint64, on bool) {
	if w.live.Service(id).OnProbation != on {
		w.updateService(id, func(s *plumbing.Service) { s.OnProbation = on })
	}
}

func needsProbation(spec *messages.ServiceSpec) bool {
	return !spec.IsJob() && spec.Template.Health == nil
}

// An update tries one new task first. No other slot is updated until that one has stayed healthy for min_healthy,
// and has taken over.

// FirstTask returns the task that an update is trying first, or nil if there is none now.
func (v *ServiceView) FirstTask() *messages.Task {
	if !v.Rollout.GetAwaitsFirstTask() {
		return nil
	}
	task := v.snapshot.taskAt(v.Rollout.FirstTask)
	if task == nil || task.Ended() || task.Desired == desireStop || !v.UpToDate(task) && v.ReplaceReason(task) != "" {
		return nil
	}
	return task
}

// offerAsFirstTask makes a successor the update's first task, if it waits for one.
func (w *Writer) offerAsFirstTask(task *messages.Task) {
	service := w.live.ServiceView(task.Service)
	if service.Rollout.GetAwaitsFirstTask() && service.FirstTask() == nil {
		w.updateService(service.Id, func(s *plumbing.Service) { s.Rollout.FirstTask = task.Ref() })
	}
}

// waitsForFirstTask reports whether a task must not be updated until the first task has taken over. One on a draining
// node need not wait.
func (w *Writer) waitsForFirstTask(old *messages.Task) bool {
	if !w.live.Service(old.Service).Rollout.GetAwaitsFirstTask() {
		return false
	}
	draining := w.live.NodeResources(old.Node).Provider.GetNode().GetDrainDeadline() != 0
	return !draining && w.live.ServiceView(old.Service).FirstTask() != nil
}

// firstTaskInEmptySlot makes a slot's next task the update's first, if there is no old task left to replace. Otherwise
// the loss of the first task would end the update with nothing tried. Ended is the slot's last task, or nil.
func (w *Writer) firstTaskInEmptySlot(task, ended *messages.Task) {
	rollout := w.live.Service(task.Service).Rollout
	if ended == nil || rollout.GetState() != updating || !rollout.AwaitsFirstTask || rollout.From == 0 {
		return
	}
	service := w.live.ServiceView(task.Service)
	if service.FirstTask() != nil || service.All.Live > service.Current.Live || service.UpdateHeld() {
		return
	}
	next := task.ShallowCopy()
	setPredecessor(next, ended, ReasonReplaced)
	taskTable.Put(w.tx, next)
	w.offerAsFirstTask(next)
}

// passFirstTask lets the other slots follow, if a task that takes over is the update's first.
func (w *Writer) passFirstTask(task *messages.Task) {
	if w.live.Service(task.Service).Rollout.GetFirstTask().GetId() == task.Id {
		w.updateService(task.Service, func(s *plumbing.Service) {
			s.Rollout.AwaitsFirstTask, s.Rollout.FirstTask = false, nil
		})
	}
}
