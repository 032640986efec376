package registry

import (
	"hash/crc32"
	"slices"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// place stores the placements that still hold, and lists the others. The arbiter has judged the plan, but
// not against the operations of other actors that came before it in this batch.
func (w *Writer) place(plan *plumbing.Plan, outcome *plumbing.Outcome) *messages.Failure {
	for _, move := range plan.GetMoves() {
		mover := w.live.PlacementRules(move.Service)
		if failure := mover.CheckMove(move, w.projectedNode(move.Placement.GetNode())); failure != nil {
			return failure
		}
		w.move(mover, move)
	}
	if len(plan.GetPlacements()) == 0 {
		return nil
	}

	service := w.live.RulesOfPlan(plan)
	if failure := service.CheckPlan(plan); failure != nil {
		return failure
	}
	overlaps := &overlapFinder{service: service.ServiceView}
	mustWait := func(p *plumbing.TaskPlacement) bool {
		task := w.live.Task(service.Id, p.Slot, p.Task)
		return len(p.Victims) > 0 || task != nil && len(overlaps.find(task, p.Node)) > 0
	}
	// A gang starts together, so all its members are held if any must wait.
	hold := service.Spec.Loaded || service.Spec.Gang && slices.ContainsFunc(plan.Placements, mustWait)
	live := service.All.Live
	for _, placement := range plan.Placements {
		failure := service.CheckPlacement(plan, placement, w.projectedNode(placement.Node))
		if failure == nil {
			task := w.live.Task(service.Id, placement.Slot, placement.Task)
			failure = w.live.checkGrants(service.Claims(task), placement.Grants)
		}
		if limit := int64(service.Spec.Concurrency); failure == nil && limit > 0 && live >= limit {
			failure = messages.Failf(stale, "%s is at its concurrency of %d", service.Name, limit)
		}
		if failure == nil {
			w.assign(service, placement, overlaps, hold)
			live++
			continue
		}
		outcome.Refusals = append(outcome.Refusals, &plumbing.Refusal{Task: placement.Task, Failure: failure})
		if plan.AllAtOnce {
			return failure
		}
	}
	if service.Spec.Gang {
		w.recordGangPlacement(service.ServiceView)
	}
	return nil
}

func (w *Writer) projectedNode(id uint64) fit.ProjectedNode {
	return fit.ProjectedNode{NodeResources: w.live.NodeResources(id)}
}

// wants reports whether the service would create a task like this one now.
func (v *ServiceView) wants(task *messages.Task) bool {
	return v.MayStartTasks() && v.UpToDate(task) && v.HasSlot(task.Slot)
}

// assign counts a task's resources at once, even while its victims still hold theirs, so that
// nobody else can take what they free.
func (w *Writer) assign(service *ServiceRules, placement *plumbing.TaskPlacement, overlaps *overlapFinder, hold bool) {
	task := w.live.Task(service.Id, placement.Slot, placement.Task).ShallowCopy()
	w.setNode(task, service.Need, placement)
	for _, volume := range volumesFor(service.Spec, task) {
		w.makeVolume(volume, task, service.Spec)
	}
	task.Grants = placement.Grants
	if hold {
		task.Desired = desireHold
	}
	old := w.live.Predecessor(task)
	stopsFirst := old != nil && service.StopsFirst(old, task.Node)
	if stopsFirst || old != nil && listsTask(placement.Victims, old.Id) {
		if !stopsFirst && old.LiveAndWanted() {
			w.taskEvent("task.replaced", old, "stops before its successor starts, because no node has room for both")
		}
		w.stopAndWaitFor(old, task, task.Handover.Predecessor.Reason)
	}
	for _, ref := range placement.Victims {
		if ref.Id != old.GetId() {
			w.preempt(w.live.taskAt(ref), task, service.Spec)
		}
	}
	w.waitForOverlapping(overlaps, task)
	taskTable.Put(w.tx, task)
}

// setNode gives a task, which is the caller's own copy, its node and what it holds there.
func (w *Writer) setNode(task *messages.Task, need fit.Need, placement *plumbing.TaskPlacement) {
	task.State = taskAssigned
	task.Node, task.PlacedAt = placement.Node, w.now
	task.CpuMillis, task.MemoryBytes, task.Devices = need.CPU, need.Memory, placement.Devices
	if len(need.Ports) > 0 {
		node := w.live.NodeResources(placement.Node)
		seed := task.Id + uint64(crc32.ChecksumIEEE([]byte(w.live.Meta().GetCluster())))
		task.Ports = node.ChoosePorts(need.Ports, seed)
	}
}

// preempt stops a victim to make room for a task of another service. The task is the caller's own copy.
func (w *Writer) preempt(victim, task *messages.Task, spec *messages.ServiceSpec) {
	preemptor := spec.Name
	if w.live.Service(victim.Service).Namespace != spec.Namespace {
		preemptor += " of namespace " + spec.Namespace
	}
	reason := "stopped to make room for " + preemptor
	if victim.LiveAndWanted() && w.live.LastTask(victim.Service, victim.Slot) == victim {
		w.taskEvent("task.preempted", victim, "is %s, whose priority is %d", reason, spec.Priority)
	}
	w.stopAndWaitFor(victim, task, reason)
	w.stopGangOf(victim, reason)
}
