package registry

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/internal/describe"
)

// An update, a drain and a move all give a slot a second task, the successor, which names the first as its
// predecessor. The predecessor is stopped once the successor has been seen to work or, if the two cannot run
// together, once the successor has a node. So it is never stopped for a task that has nowhere to go.

// Predecessor returns the live task that this one is to replace, or nil.
func (s *Snapshot) Predecessor(task *messages.Task) *messages.Task {
	if stop := task.GetHandover().GetPredecessor(); stop != nil {
		if old := s.taskAt(stop.Task); old != nil && old.Live() {
			return old
		}
	}
	return nil
}

// setPredecessor makes a task, which is the caller's own copy, the successor of another.
func setPredecessor(task, old *messages.Task, reason string) {
	task.Replacement = true
	task.Handover = &messages.Handover{Predecessor: &messages.TaskStop{Task: old.Ref(), Reason: reason}}
}

// UsesSuccessors reports whether the service's tasks are replaced by successors, and not just stopped.
func (v *ServiceView) UsesSuccessors() bool {
	return !v.Spec.IsJob() && !v.Spec.Gang && !v.Spec.Loaded && v.MayStartTasks()
}

// ReplacedOnDrain reports whether a task on a draining node is left to its reconciler to replace. The others
// serve nobody, or can go nowhere else.
func (v *ServiceView) ReplacedOnDrain(task *messages.Task) bool {
	_, pinned := v.PinnedNode(task.Slot)
	return v.UsesSuccessors() && task.Serving() && !pinned && v.Spec.Placement.Node == ""
}

// awaitsSuccessor reports whether a task is to be stopped only for being out of date, and is all that serves in its
// slot. It may have begun to serve since its reconciler decided to stop it without a successor.
func (v *ServiceView) awaitsSuccessor(task *messages.Task, reason string) bool {
	if task == nil || reason == "" || !v.UsesSuccessors() || !task.Serving() || reason != v.ReplaceReason(task) {
		return false
	}
	old := v.snapshot.Predecessor(task)
	return old == nil || !old.LiveAndWanted()
}

// Claims returns the pools from which a task needs grants of its own. It inherits the others from a
// predecessor that stops first.
func (v *ServiceView) Claims(task *messages.Task) []string {
	claims := v.Spec.Template.Claims
	old := v.snapshot.Predecessor(task)
	if len(claims) == 0 || old == nil || !v.StopsFirst(old, AnyNode) {
		return claims
	}
	return slices.DeleteFunc(slices.Clone(claims), func(pool string) bool {
		return slices.ContainsFunc(old.Grants, func(grant *messages.Grant) bool {
			return grant.Pool == pool && v.snapshot.Pool(pool).GetPool().Has(grant.Value)
		})
	})
}

// inheritGrants returns a successor with those of an ended task's grants that it claims and lacks.
func (s *Snapshot) inheritGrants(successor, ended *messages.Task) *messages.Task {
	next := successor.ShallowCopy()
	next.Grants = slices.Clone(next.Grants)
	for _, grant := range ended.Grants {
		claimed := grant.Voter != "" || slices.Contains(s.taskSpec(next).Template.Claims, grant.Pool)
		sameSource := func(own *messages.Grant) bool { return own.Pool == grant.Pool && own.Voter == grant.Voter }
		if claimed && !slices.ContainsFunc(next.Grants, sameSource) {
			next.Grants = append(next.Grants, grant)
		}
	}
	slices.SortStableFunc(next.Grants, func(a, b *messages.Grant) int { return cmp.Compare(a.Pool, b.Pool) })
	return next
}

// replace gives a task that is alone in its slot a successor, which goes to the ballot like any new task.
func (w *Writer) replace(service *ServiceView, stop *messages.TaskStop) {
	old := w.ownTask(service.Service, stop.Task)
	if old == nil || !old.LiveAndWanted() || !service.UsesSuccessors() || !service.IsOpen(old.Slot) ||
		w.live.SharesSlot(old) {
		return
	}
	var next *messages.Task
	switch earlier := old.Iteration != service.Iteration; {
	case earlier && service.UpdateHeld() != (stop.Reason == ReasonDraining):
		// The update has been held or let go since the reconciler looked.
		return
	case stop.Reason != ReasonDraining && w.waitsForFirstTask(old):
		// Another task has become the update's first, or the node has been resumed, since the reconciler looked.
		return
	case earlier && stop.Reason == ReasonDraining:
		next = w.buildTask(service, old.Slot, old.Revision, old.Iteration)
	default:
		next = w.upToDateTask(service, old.Slot)
	}
	setPredecessor(next, old, stop.Reason)
	taskTable.Put(w.tx, next)
	if stop.Reason != ReasonDraining {
		w.offerAsFirstTask(next)
	}
}

// takeOver has a successor take over: its predecessor is stopped, and it is a task like any other.
func (w *Writer) takeOver(task *messages.Task) {
	stop := task.Handover.GetPredecessor()
	if stop == nil || task.Desired == desireStop {
		return
	}
	w.stopTask(w.live.taskAt(stop.Task), stop.Reason)
	next := task.ShallowCopy()
	next.Handover = proto.CloneOf(task.Handover)
	next.Handover.Predecessor = nil
	taskTable.Put(w.tx, next)
	w.passFirstTask(task)
}

// handleOverdue deals with a successor that has not become healthy in time. Outside an update it is stopped, and
// another is tried.
func (w *Writer) handleOverdue(service *ServiceView, stop *messages.TaskStop) {
	task := w.ownTask(service.Service, stop.Task)
	if task.GetHandover().GetPredecessor() == nil || task.Ended() || task.Desired == desireStop || task.Healthy() {
		return
	}
	if !service.UpToDate(task) && !service.ContinuesEarlierIteration(task) {
		return
	}
	ofUpdate := service.Rollout.Active() && service.UpToDate(task)
	if ofUpdate {
		w.markRevisionsFailed(service, true)
	}
	switch old := w.live.Predecessor(task); {
	case ofUpdate && (task.Node == 0 || !service.continuesPastFailure()):
		w.failRollout(service, describe.Slot(task)+" "+stop.Reason)
	case service.Rollout.Paused() || task.Node == 0:
	case ofUpdate || old == nil || !old.LiveAndWanted():
		w.taskEvent("task.overdue", task, "%s", stop.Reason)
		w.takeOver(task)
	default:
		w.taskEvent("task.overdue", task, "%s, so the task that it was to replace stays", stop.Reason)
		w.stopTask(task, "it "+stop.Reason)
	}
}

// failedAsSuccessor reports whether a task that has ended was a successor, and its end shows that it does not work.
func (v *ServiceView) failedAsSuccessor(task *messages.Task) bool {
	hasPredecessor := task.Handover.GetPredecessor() != nil
	if task.State == taskFailed {
		return hasPredecessor || task.Handover.GetRunningSince() != 0
	}
	return hasPredecessor && task.State == taskSucceeded && !finishes(task, v.Spec)
}

// backOffSuccessor delays the next successor of a task that stays. A failed one spends none of the slot's attempts.
func (w *Writer) backOffSuccessor(service *ServiceView, task *messages.Task) {
	attempts := w.copyOfAttempts(task)
	w.backOff(service.Spec.Restart, task, attempts)
	attemptsTable.Put(w.tx, attempts)
	w.taskEvent("task.failed", task, "did not take over (%s), so the task that it was to replace stays",
		describe.End(task))
}

// stopAndWaitFor stops a task, and holds its successor until it has ended. The successor is the caller's own
// copy, which the caller stores.
func (w *Writer) stopAndWaitFor(victim, successor *messages.Task, reason string) {
	successor.Desired = desireHold
	successor.Handover = cmp.Or(proto.CloneOf(successor.Handover), &messages.Handover{})
	successor.Handover.Victims = append(successor.Handover.Victims, victim.Ref())

	next := victim.ShallowCopy()
	if victim.LiveAndWanted() {
		next.Desired, next.Reason = desireStop, reason
	}
	next.Handover = cmp.Or(proto.CloneOf(victim.Handover), &messages.Handover{})
	next.Handover.Successors = append(next.Handover.Successors, successor.Ref())
	taskTable.Put(w.tx, next)
}

// LiveVictim returns a task that must end before this one starts, or nil.
func (s *Snapshot) LiveVictim(task *messages.Task) *messages.Task {
	for _, ref := range task.Handover.GetVictims() {
		if victim := s.taskAt(ref); victim != nil && !victim.Ended() {
			return victim
		}
	}
	return nil
}

// releaseSuccessors passes on what an ended task held to those that wait for it.
func (w *Writer) releaseSuccessors(ended *messages.Task) {
	for _, ref := range ended.Handover.GetSuccessors() {
		successor := w.live.taskAt(ref)
		if successor == nil || !successor.LiveAndWanted() {
			continue
		}
		if len(ended.Grants) > 0 && ref.Service == ended.Service && ref.Slot == ended.Slot {
			successor = w.live.inheritGrants(successor, ended)
			taskTable.Put(w.tx, successor)
		}
		w.releaseHeld(successor)
	}
}

// releaseHeld lets a task that is held on its node start, unless something holds it still. A gang starts
// together.
func (w *Writer) releaseHeld(task *messages.Task) {
	spec := w.live.SpecOf(task.Service)
	if spec.Loaded || task.Desired != desireHold || w.now < w.live.OldLeasesEnd(spec) ||
		spec.Concurrency > 0 && w.live.ServiceView(task.Service).AtConcurrency() {
		return
	}
	together := []*messages.Task{task}
	if spec.Gang {
		together = w.live.activeTasks(task.Service)
	}
	if slices.ContainsFunc(together, func(member *messages.Task) bool { return w.live.LiveVictim(member) != nil }) {
		return
	}
	for _, member := range together {
		if member.Live() && member.Desired == desireHold {
			w.setDesired(member, desireRun)
		}
	}
}

// Movable reports whether a task can be given a successor on another node. A job's task is not, since
// that would throw its work away, nor one whose data is on its node.
func (v *ServiceView) Movable(task *messages.Task) bool {
	if v.Spec.Mode != messages.Mode_MODE_REPLICATED || v.Spec.Gang || !task.LiveAndWanted() || !v.wants(task) {
		return false
	}
	// A move inherits its grants with no ballot, and just after a restore another task may still hold them.
	if len(v.Spec.Template.Claims) > 0 && v.snapshot.Meta().GetRestoring() {
		return false
	}
	_, pinned := v.PinnedNode(task.Slot)
	return !pinned && !v.snapshot.SharesSlot(task)
}

// SharesSlot reports whether a live task shares its slot with another, which it replaces or which replaces it.
func (s *Snapshot) SharesSlot(task *messages.Task) bool {
	another := func(other *messages.Task) bool { return other.Id != task.Id && !other.Ended() }
	return slices.ContainsFunc(s.slotTasks(task.Service, task.Slot), another)
}

func (w *Writer) move(service *ServiceRules, move *plumbing.Move) {
	old := w.live.Task(service.Id, move.Placement.Slot, move.Placement.Task)
	next := w.successorOf(old)
	w.setNode(next, service.Need, move.Placement)
	to := w.live.Provider(next.Node).Name
	reason := "moved to " + to + ": " + move.Reason
	if service.StopsToMove() || len(old.Grants) > 0 {
		w.stopAndWaitFor(old, next, reason)
	} else {
		setPredecessor(next, old, reason)
	}
	w.waitForOverlapping(&overlapFinder{service: service.ServiceView}, next)
	taskTable.Put(w.tx, next)
	w.taskEvent("task.moved", old, "moves to %s: %s", to, move.Reason)
}

// successorOf returns a task that continues the attempt of another.
func (w *Writer) successorOf(old *messages.Task) *messages.Task {
	return &messages.Task{
		Service: old.Service, Slot: old.Slot, Id: nextID(&w.editMeta().LastTask), Item: old.Item,
		Revision: old.Revision, Iteration: old.Iteration, Attempt: old.Attempt + old.Restarts, Replacement: true,
		Desired: desireRun, CreatedAt: w.now, Inputs: old.Inputs,
	}
}

// stopAndHold stops a task of a loaded service. Where it can, it places a held task on the same node to keep the room.
func (w *Writer) stopAndHold(service *ServiceView, old *messages.Task) {
	if old == nil || !old.Live() || old.Desired != desireRun || !service.Spec.Loaded {
		return
	}
	reason := "its " + service.Spec.KindName() + " was set to loaded"
	node := w.live.NodeResources(old.Node)
	if service.Spec.Gang || !service.wants(old) || w.live.SharesSlot(old) || !node.Schedulable {
		w.stopTask(old, reason)
		return
	}
	next := w.successorOf(old)
	w.setNode(next, fit.Need{Amount: fit.HeldBy(old)}, &plumbing.TaskPlacement{Node: old.Node, Devices: old.Devices})
	next.Ports = old.Ports
	w.stopAndWaitFor(old, next, reason)
	taskTable.Put(w.tx, next)
}
