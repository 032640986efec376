package registry

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// An update, a drain and a move all give a slot a second task, the successor, which names the first as its
// predecessor. The predecessor is stopped once the successor has been seen to work or, if the two cannot run
// together, once the successor has a node. So it is never stopped for a task that has nowhere to go.

// Predecessor returns the live task that this one is to replace, or nil.
func (s *Snapshot) Predecessor(task *messages.Task) *messages.Task {
	if halt := task.GetHandover().GetPredecessor(); halt != nil {
		if old := s.taskAt(halt.Task); old != nil && old.Live() {
			return old
		}
	}
	return nil
}

// UsesSuccessors reports whether the service's tasks are replaced by successors, and not just stopped.
func (v *ServiceView) UsesSuccessors() bool {
	return !v.Spec.IsJob() && !v.Spec.Gang && !v.Spec.Loaded && v.MayStartTasks()
}

// ReplacedOnDrain reports whether a task on a draining node is left to its reconciler to replace. The others
// serve nobody, or can go nowhere else.
func (v *ServiceView) ReplacedOnDrain(task *messages.Task) bool {
	_, bound := v.PinnedNode(task.Slot)
	return v.UsesSuccessors() && task.Serving() && !bound && v.Spec.Placement.Node == ""
}

// awaitsSuccessor reports whether the reason to stop a task is only that it is out of date, and its slot has
// nothing else that serves. It may have begun to serve since a reconciler found it expendable.
func (v *ServiceView) awaitsSuccessor(task *messages.Task, reason string) bool {
	if task == nil || reason == "" || !v.UsesSuccessors() || !task.Serving() || reason != v.ReplaceReason(task) {
		return false
	}
	old := v.snapshot.Predecessor(task)
	return old == nil || !old.Staying()
}

// Claims returns the pools from which a task needs grants of its own. It inherits the others from a
// predecessor that stops first.
func (v *ServiceView) Claims(task *messages.Task) []string {
	claims, old := v.Spec.Template.Claims, v.snapshot.Predecessor(task)
	if len(claims) == 0 || old == nil || !v.StopsFirst(old, AnyNode) {
		return claims
	}
	return slices.DeleteFunc(slices.Clone(claims), func(pool string) bool {
		return slices.ContainsFunc(old.Grants, func(grant *messages.Grant) bool {
			return grant.Pool == pool && v.snapshot.Pool(pool).GetPool().Has(grant.Value)
		})
	})
}

// inherit returns a successor with those of an ended task's grants that it claims and lacks.
func (s *Snapshot) inherit(successor, ended *messages.Task) *messages.Task {
	next := successor.Edit()
	for _, grant := range ended.Grants {
		claimed := grant.Voter != "" || slices.Contains(s.Revision(next.Service, next.Revision).Spec.Template.Claims, grant.Pool)
		if claimed && !slices.ContainsFunc(next.Grants, func(own *messages.Grant) bool { return own.Pool == grant.Pool && own.Voter == grant.Voter }) {
			next.Grants = append(slices.Clip(next.Grants), grant)
		}
	}
	next.Grants = slices.SortedStableFunc(slices.Values(next.Grants), func(a, b *messages.Grant) int { return cmp.Compare(a.Pool, b.Pool) })
	return next
}

// replace gives a task that is alone in its slot a successor, which goes to the ballot like any new task.
func (w *Writer) replace(service *ServiceView, halt *messages.TaskStop) {
	old := w.task(service.Service, halt.Task)
	if old == nil || !old.Staying() || !service.UsesSuccessors() || !service.IsOpen(old.Slot) || w.live.SharesSlot(old) {
		return
	}
	var next *messages.Task
	switch earlier := old.Iteration != service.Iteration; {
	case earlier && service.UpdateHeld() != (halt.Reason == ReasonDraining):
		// The update has been held or let go since the reconciler looked.
		return
	case halt.Reason != ReasonDraining && w.awaitsFirst(old):
		// Another task has become the update's first, or the node has been resumed, since the reconciler looked.
		return
	case earlier && halt.Reason == ReasonDraining:
		next = w.taskOf(service, old.Slot, old.Revision, old.Iteration)
	default:
		next = w.presentTask(service, old.Slot)
	}
	next.Replacement, next.Handover = true, &messages.Handover{Predecessor: &messages.TaskStop{Task: old.Ref(), Reason: halt.Reason}}
	w.tasks.put(next)
	if halt.Reason != ReasonDraining {
		w.tryFirst(next)
	}
}

// relieve has a successor take over: its predecessor is stopped, and it is a task like any other.
func (w *Writer) relieve(task *messages.Task) {
	halt := task.Handover.GetPredecessor()
	if halt == nil || task.Desired == desireStop {
		return
	}
	w.stopTask(w.live.taskAt(halt.Task), halt.Reason)
	next := task.Edit()
	next.Handover = proto.CloneOf(task.Handover)
	next.Handover.Predecessor = nil
	w.tasks.put(next)
	w.passFirst(task)
}

// overdue deals with a successor that has not become healthy in time. Outside an update it is stopped, and
// another is tried.
func (w *Writer) overdue(service *ServiceView, halt *messages.TaskStop) {
	task := w.task(service.Service, halt.Task)
	if task.GetHandover().GetPredecessor() == nil || task.Ended() || task.Desired == desireStop || task.Healthy() {
		return
	}
	if !service.UpToDate(task) && !service.ContinuesEarlierIteration(task) {
		return
	}
	ofUpdate := service.Rollout.Active() && service.UpToDate(task)
	if ofUpdate {
		w.markFailed(service, true)
	}
	switch old := w.live.Predecessor(task); {
	case ofUpdate && (task.Node == 0 || !service.carriesOn()):
		w.failRollout(service, slotName(task)+" "+halt.Reason)
	case service.Rollout.Paused() || task.Node == 0:
	case ofUpdate || old == nil || !old.Staying():
		w.taskEvent("task.overdue", task, "%s", halt.Reason)
		w.relieve(task)
	default:
		w.taskEvent("task.overdue", task, "%s, so the task that it was to replace stays", halt.Reason)
		w.stopTask(task, "it "+halt.Reason)
	}
}

// fellShort reports whether a task that has ended was a successor, and ended as one that works does not.
func (v *ServiceView) fellShort(task *messages.Task) bool {
	onTrial := task.Handover.GetPredecessor() != nil
	if task.State == taskFailed {
		return onTrial || task.Handover.GetRunningSince() != 0
	}
	return onTrial && task.State == taskSucceeded && !v.finishedBy(task)
}

// didNotTakeOver spaces out the successors of a task that stays. They spend none of the slot's attempts.
func (w *Writer) didNotTakeOver(service *ServiceView, task *messages.Task) {
	attempts := cmp.Or(proto.CloneOf(w.live.Attempts(task.Service, task.Slot)), &plumbing.Attempts{Service: task.Service, Slot: task.Slot})
	w.backOff(service.Spec.Restart, task, attempts)
	w.attempts.put(attempts)
	w.taskEvent("task.failed", task, "did not take over (%s), so the task that it was to replace stays", cmp.Or(task.Reason, "exit code 0"))
}
