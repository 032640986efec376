package registry

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// While an update is paused, or `after` holds it up, the slots that it has not reached carry on as they were. A task
// that ends there, or is drained, is followed by one of its own revision and iteration: an "earlier" task. Such a task
// is voted on and placed by its own template, which is what For gives.

// ReasonDraining is the reason to replace a task that would otherwise stay as it is.
const ReasonDraining = "its node is draining"

// UpdateHeld reports whether a pause or `after` keeps the service's tasks of earlier iterations from being replaced.
// A rollback is never held, since the earlier tasks are then the ones to be rid of.
func (v *ServiceView) UpdateHeld() bool {
	if v.Spec.IsJob() || v.IsRollback() {
		return false
	}
	return v.Rollout.Paused() || v.BlockedBy() != nil
}

// ContinuesEarlierIteration reports whether a task is one that restarts or moves a task of an earlier iteration. It is wanted
// only while UpdateHeld is true.
func (v *ServiceView) ContinuesEarlierIteration(task *messages.Task) bool {
	if !task.GetReplacement() || task.Iteration == v.Iteration {
		return false
	}
	if predecessor := task.Handover.GetPredecessor(); predecessor != nil && predecessor.Reason != ReasonDraining {
		return false
	}
	// A gang is placed whole, so its members cannot fill another number of slots.
	whole := !v.Spec.Gang || task.Node != 0 || uint64(v.All.Unplaced) == v.Slots
	return whole && v.hasSlotsLike(v.snapshot.Revision(v.Id, task.Revision).GetSpec())
}

// hasSlotsLike reports whether the service's slots are of the same kind as those of an earlier spec, which may be nil.
func (v *ServiceView) hasSlotsLike(was *messages.ServiceSpec) bool {
	return was != nil && was.Gang == v.Spec.Gang && was.Itemised == v.Spec.Itemised
}

// ForTask returns the standing by which to place a task. That of an earlier task has its template in the spec.
func (v *ServiceView) ForTask(task *messages.Task) *ServiceView {
	if v == nil || v.Spec.IsJob() || !v.ContinuesEarlierIteration(task) {
		return v
	}
	earlier := *v
	earlier.Spec = asScaled(v.Spec, v.Spec)
	earlier.Spec.Template = v.templateOf(task)
	earlier.compared = 0
	return &earlier
}

// earlierRevisionFor returns the revision of a slot's next task if that is to be an earlier one, or zero.
func (v *ServiceView) earlierRevisionFor(attempts *plumbing.Attempts) uint32 {
	switch {
	case attempts.GetEarlierRevision() == 0 || !v.UpdateHeld():
		return 0
	case v.snapshot.Revision(v.Id, attempts.EarlierRevision) == nil:
		// It was pruned once its last task had ended.
		return v.Rollout.GetFrom()
	}
	return attempts.EarlierRevision
}

// settleEarlier records what the end of a task of an earlier iteration means for its slot. It never finishes the slot,
// which is still to get a task of the present one.
func (w *Writer) settleEarlier(service *ServiceView, task *messages.Task) {
	spec := service.Spec
	// A global service gets a slot back when its node returns.
	kept := service.HasSlot(task.Slot) || spec.IsGlobal()
	mayBeHeld := len(spec.After) > 0 || service.Rollout.Paused()
	if spec.IsJob() || !mayBeHeld || !service.MayStartTasks() || !kept || task.Node == 0 && !task.Replacement {
		return
	}
	was := w.live.Revision(task.Service, task.Revision).GetSpec()
	if !service.hasSlotsLike(was) {
		return
	}
	if spec.Gang {
		w.settleEarlierGang(service, was, task)
		return
	}
	other := w.live.LastTask(task.Service, task.Slot)
	// The task whose failure paused the update has left the slot to the old one.
	gaveUp := other.Ended() && service.Rollout.Paused()
	switch {
	case other.Iteration == service.Iteration && !gaveUp:
		// The update has reached the slot.
	case other.Staying() && other.Id < task.Id:
		if service.fellShort(task) {
			w.didNotTakeOver(service, task)
		}
	default:
		w.putEarlier(task.Service, task.Slot, w.earlierAttempts(service, was.Restart, task))
	}
}

// settleEarlierGang has a gang start again as a whole, if it still has the size that it had.
func (w *Writer) settleEarlierGang(gang *ServiceView, was *messages.ServiceSpec, task *messages.Task) {
	muster := w.live.GangPlacement(gang.Id)
	if muster.GetBroken() && task.Node != 0 || uint64(len(muster.GetHosts())) != gang.Slots || !gang.UpdateHeld() {
		return
	}
	if task.State == taskSucceeded && was.Restart.Condition != messages.RestartCondition_RESTART_CONDITION_ANY {
		return
	}
	w.breakGang(gang, task)
	attempts := w.earlierAttempts(gang, was.Restart, task)
	for slot := range gang.Slots {
		w.putEarlier(gang.Id, slot, attempts)
	}
}

// earlierAttempts returns what a slot has spent once an earlier task has ended, or nil if its policy allows no other.
func (w *Writer) earlierAttempts(service *ServiceView, policy *messages.RestartPolicy, task *messages.Task) *plumbing.Attempts {
	attempts := cmp.Or(proto.CloneOf(w.live.Attempts(task.Service, task.Slot)), &plumbing.Attempts{})
	attempts.EarlierRevision, attempts.EarlierIteration = task.Revision, task.Iteration
	switch {
	case task.State == taskStopped || task.State == taskLost:
		return attempts
	case task.State == taskSucceeded && policy.Condition != messages.RestartCondition_RESTART_CONDITION_ANY:
		return nil
	}
	next := w.countAttempt(policy, task, attempts)
	if next == "" {
		next = "the next starts in " + units.Duration(w.backOff(policy, task, attempts))
	} else {
		attempts = nil
	}
	if service.UpdateHeld() {
		w.taskEvent("task.failed", task, "of revision %d ended (%s); %s", task.Revision, cmp.Or(task.Reason, "exit code 0"), next)
	}
	return attempts
}

// putEarlier stores a slot's attempts, or with nil leaves the slot to wait for the update.
func (w *Writer) putEarlier(service, slot uint64, attempts *plumbing.Attempts) {
	if attempts == nil {
		w.attempts.delete(w.live.Attempts(service, slot))
		return
	}
	attempts = proto.CloneOf(attempts)
	attempts.Service, attempts.Slot = service, slot
	w.attempts.put(attempts)
}
