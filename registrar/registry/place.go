package registry

import (
	"hash/crc32"
	"slices"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// place stores the berths that still hold, and lists the others. The arbiter has judged the plan, but
// not against the operations of other actors that came before it in this batch.
func (w *Writer) place(plan *plumbing.Plan, outcome *plumbing.Outcome) *messages.Failure {
	for _, move := range plan.GetMoves() {
		mover := w.live.Rules(move.Service)
		if failure := mover.CheckMove(move, fit.ProjectedNode{NodeResources: w.live.NodeResources(move.Placement.GetNode())}); failure != nil {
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
	live, twins := service.All.Live, &twins{service: service.ServiceView}
	hold := service.Spec.Loaded || service.Spec.Gang && slices.ContainsFunc(plan.Placements, func(b *plumbing.TaskPlacement) bool {
		task := w.live.Task(service.Id, b.Slot, b.Task)
		return len(b.Victims) > 0 || task != nil && len(twins.of(task, b.Node)) > 0
	})
	for _, berth := range plan.Placements {
		failure := service.CheckPlacement(plan, berth, fit.ProjectedNode{NodeResources: w.live.NodeResources(berth.Node)})
		if failure == nil {
			failure = w.live.checkGrants(service.Claims(w.live.Task(service.Id, berth.Slot, berth.Task)), berth.Grants)
		}
		if limit := int64(service.Spec.Concurrency); failure == nil && limit > 0 && live >= limit {
			failure = messages.Failf(stale, "%s is at its concurrency of %d", service.Name, limit)
		}
		if failure == nil {
			w.assign(service, berth, twins, hold)
			live++
			continue
		}
		outcome.Refusals = append(outcome.Refusals, &plumbing.Refusal{Task: berth.Task, Failure: failure})
		if plan.AllAtOnce {
			return failure
		}
	}
	if service.Spec.Gang {
		w.muster(service.ServiceView)
	}
	return nil
}

// wants reports whether a task is as a new one of its slot would be.
func (v *ServiceView) wants(task *messages.Task) bool {
	return v.MayStartTasks() && v.UpToDate(task) && v.HasSlot(task.Slot)
}

// assign counts a task's resources at once, even while its victims still hold theirs, so that
// nobody else can take what they free.
func (w *Writer) assign(service *ServiceRules, berth *plumbing.TaskPlacement, twins *twins, hold bool) {
	task := w.live.Task(service.Id, berth.Slot, berth.Task).Edit()
	w.lodge(task, service.Need, berth)
	w.makeVolumes(task, service.Spec)
	task.Grants = berth.Grants
	if hold {
		task.Desired = desireHold
	}
	old := w.live.Predecessor(task)
	if old != nil {
		crowded := slices.ContainsFunc(berth.Victims, func(ref *messages.TaskRef) bool { return ref.Id == old.Id })
		if first := service.StopsFirst(old, task.Node); first || crowded {
			if !first && old.Staying() {
				w.taskEvent("task.replaced", old, "stops before its successor starts, because no node has room for both")
			}
			w.succeed(old, task, task.Handover.Predecessor.Reason)
		}
	}
	for _, ref := range berth.Victims {
		if ref.Id == old.GetId() {
			continue
		}
		victim := w.live.Task(ref.Service, ref.Slot, ref.Id)
		if victim.Staying() && w.live.LastTask(ref.Service, ref.Slot) == victim {
			w.taskEvent("task.preempted", victim, "is stopped to make room for %s, whose priority is %d", w.live.nameFor(victim, service.Service), service.Spec.Priority)
		}
		reason := "stopped to make room for " + w.live.nameFor(victim, service.Service)
		w.succeed(victim, task, reason)
		w.stopGangOf(victim, reason)
	}
	w.outwait(twins.of(task, task.Node), task)
	w.tasks.put(task)
}

// lodge gives a task, which is the caller's own copy, its node and what it holds there.
func (w *Writer) lodge(task *messages.Task, need fit.Need, berth *plumbing.TaskPlacement) {
	task.State, task.Node, task.PlacedAt = taskAssigned, berth.Node, w.now
	task.CpuMillis, task.MemoryBytes, task.Devices = need.CPU, need.Memory, berth.Devices
	if len(need.Ports) > 0 {
		room := w.live.NodeResources(berth.Node)
		task.Ports = room.ChoosePorts(need.Ports, task.Id+uint64(crc32.ChecksumIEEE([]byte(w.live.Meta().GetCluster()))))
	}
}

// nameFor returns a service's name as it reads in the history of a task.
func (s *Snapshot) nameFor(task *messages.Task, service *plumbing.Service) string {
	if s.Service(task.Service).Namespace != service.Namespace {
		return service.Name + " of namespace " + service.Namespace
	}
	return service.Name
}
