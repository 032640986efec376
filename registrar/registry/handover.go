package registry

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// stopAndWaitFor stops a task, and holds its successor until it has ended. The successor is the caller's own
// copy, which the caller stores.
func (w *Writer) stopAndWaitFor(victim, successor *messages.Task, reason string) {
	successor.Desired = desireHold
	successor.Handover = cmp.Or(proto.CloneOf(successor.Handover), &messages.Handover{})
	successor.Handover.Victims = append(successor.Handover.Victims, victim.Ref())

	next := victim.Edit()
	if victim.Staying() {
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
		if successor == nil || !successor.Staying() {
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
	if spec.Loaded || task.Desired != desireHold ||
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
	if v.Spec.Mode != messages.Mode_MODE_REPLICATED || v.Spec.Gang || !task.Staying() || !v.wants(task) {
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
		Desired: desireRun, CreatedAt: w.now,
	}
}

// stopAndHold stops a task of a loaded service. Where it can, it places a held task on the same node to keep the room.
func (w *Writer) stopAndHold(service *ServiceView, old *messages.Task) {
	if old == nil || !old.Live() || old.Desired != desireRun || !service.Spec.Loaded {
		return
	}
	reason := "its " + service.Spec.Noun() + " was set to loaded"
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
