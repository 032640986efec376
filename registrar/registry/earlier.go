package registry

import (
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/internal/describe"
)

// While an update is paused, or `after` holds it up, the slots that it has not reached go on as they were. A task
// that ends there, or is drained, is followed by one of its own revision and iteration: an "earlier" task. Such a task
// is voted on and placed by its own template, which is what ForTask gives.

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

// ContinuesEarlierIteration reports whether a task restarts or moves a task of an earlier iteration. It is wanted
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

// ForTask returns the view by which to place a task. That of an earlier task has its template in the spec, and that
// of a task whose memory was raised has that memory.
func (v *ServiceView) ForTask(task *messages.Task) *ServiceView {
	if v != nil && v.Spec.IsJob() && task.GetNode() == 0 && task.GetMemoryBytes() > 0 {
		return v.withMemory(task.MemoryBytes)
	}
	if v == nil || v.Spec.IsJob() || !v.ContinuesEarlierIteration(task) {
		return v
	}
	earlier := *v
	earlier.Spec = withScaleOf(v.Spec, v.Spec)
	earlier.Spec.Template = v.templateOf(task)
	earlier.comparedRevision = 0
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

// recordEarlierEnd records what the end of a task of an earlier iteration means for its slot. It never finishes the
// slot, which is still to get a task of the present one.
func (w *Writer) recordEarlierEnd(service *ServiceView, task *messages.Task) {
	spec := service.Spec
	// A global service gets a slot back when its node returns.
	kept := service.HasSlot(task.Slot) || spec.IsGlobal()
	mayBeHeld := len(spec.After) > 0 || service.Rollout.Paused()
	if spec.IsJob() || !mayBeHeld || !service.MayStartTasks() || !kept || task.Node == 0 && !task.Replacement {
		return
	}
	was := w.live.taskSpec(task)
	if !service.hasSlotsLike(was) {
		return
	}
	if spec.Gang {
		w.recordEarlierGangEnd(service, was, task)
		return
	}
	other := w.live.LastTask(task.Service, task.Slot)
	// The task whose failure paused the update has left the slot to the old one.
	gaveUp := other.Ended() && service.Rollout.Paused()
	switch {
	case other.Iteration == service.Iteration && !gaveUp:
		// The update has reached the slot.
	case other.LiveAndWanted() && other.Id < task.Id:
		if service.failedAsSuccessor(task) {
			w.backOffSuccessor(service, task)
		}
	default:
		w.setAttempts(task.Service, task.Slot, w.earlierAttempts(service, was, task))
	}
}

// recordEarlierGangEnd has a gang start again as a whole, if it still has the size that it had.
func (w *Writer) recordEarlierGangEnd(gang *ServiceView, was *messages.ServiceSpec, task *messages.Task) {
	placed := w.live.GangPlacement(gang.Id)
	if placed.GetBroken() && task.Node != 0 || uint64(len(placed.GetHosts())) != gang.Slots || !gang.UpdateHeld() {
		return
	}
	if finishes(task, was) {
		return
	}
	w.breakGang(gang, task)
	attempts := w.earlierAttempts(gang, was, task)
	for slot := range gang.Slots {
		w.setAttempts(gang.Id, slot, attempts)
	}
}

// earlierAttempts returns what a slot has spent once an earlier task has ended, or nil if its spec allows no other.
// The slot then waits for the update.
func (w *Writer) earlierAttempts(v *ServiceView, was *messages.ServiceSpec, task *messages.Task) *plumbing.Attempts {
	attempts := w.copyOfAttempts(task)
	attempts.EarlierRevision, attempts.EarlierIteration = task.Revision, task.Iteration
	switch {
	case task.State == taskStopped || task.State == taskLost:
		return attempts
	case finishes(task, was):
		return nil
	}
	again, next := w.countAttempt(was.Restart, task, attempts)
	if v.UpdateHeld() {
		w.taskEvent("task.failed", task, "of revision %d ended (%s); %s", task.Revision, describe.End(task), next)
	}
	if !again {
		return nil
	}
	return attempts
}

// setAttempts gives a slot a copy of some attempts, or with nil deletes those that it has.
func (w *Writer) setAttempts(service, slot uint64, attempts *plumbing.Attempts) {
	if attempts == nil {
		attemptsTable.Delete(w.tx, w.live.Attempts(service, slot))
		return
	}
	attempts = proto.CloneOf(attempts)
	attempts.Service, attempts.Slot = service, slot
	attemptsTable.Put(w.tx, attempts)
}
