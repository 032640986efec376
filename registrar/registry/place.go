package registry

import (
	"slices"

	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// place stores the berths that still hold, and lists the others. The arbiter has judged the plan, but
// not against the operations of other actors that came before it in this batch.
func (w *Writer) place(plan *messages.Plan, outcome *messages.Outcome) *messages.Failure {
	service := w.live.Standing(plan.GetService())
	if service == nil {
		return messages.Failf(stale, "service %d is gone", plan.GetService())
	}
	live := service.All.Live
	for _, berth := range plan.Berths {
		failure := service.CheckBerth(berth, Amount{})
		if failure == nil {
			failure = w.live.checkGrants(service.Spec, berth.Grants)
		}
		if limit := int64(service.Spec.Concurrency); failure == nil && limit > 0 && live >= limit {
			failure = messages.Failf(stale, "%s is at its concurrency of %d", service.Name, limit)
		}
		if failure == nil {
			w.assign(service, berth)
			live++
			continue
		}
		outcome.Refusals = append(outcome.Refusals, &messages.Refusal{Task: berth.Task, Failure: failure})
		if plan.AllAtOnce {
			return failure
		}
	}
	return nil
}

// CheckBerth says why a task cannot go to a node that has already promised the given amount to
// others, or returns nil.
func (v *Standing) CheckBerth(berth *messages.Berth, promised Amount) *messages.Failure {
	s := v.snapshot
	task := s.Task(v.Id, berth.Slot, berth.Task)
	switch {
	case task == nil || !task.Placeable():
		return messages.Failf(stale, "task %d is not waiting for a node", berth.Task)
	case !v.Starting() || task.Iteration != v.Iteration || task.Revision != v.TemplateRevision || !v.HasSlot(task.Slot):
		return messages.Failf(stale, "task %d is no longer wanted", berth.Task)
	case v.Spec.IsGlobal() && berth.Node != berth.Slot:
		return messages.Failf(invalid, "task %d belongs on node %d", berth.Task, berth.Slot)
	}

	room := s.Room(berth.Node)
	switch {
	case room.Node == nil:
		return messages.Failf(noRoom, "there is no node %d", berth.Node)
	case !room.Present:
		return messages.Failf(noRoom, "%s is not ready", room.Node.Name)
	case !room.Ready:
		return messages.Failf(noRoom, "%s is draining", room.Node.Name)
	}
	free := room.Free().Minus(promised)
	for i, ref := range berth.Victims {
		victim := s.Task(ref.Service, ref.Slot, ref.Id)
		named := slices.ContainsFunc(berth.Victims[:i], func(other *messages.TaskRef) bool { return other.Id == ref.Id })
		if named || victim.GetNode() != berth.Node || victim.Ended() || victim.Desired != desireRun {
			return messages.Failf(stale, "task %d is not there to be stopped", ref.Id)
		}
		free = free.Plus(heldBy(victim))
	}
	if need := v.Needs(); !free.Covers(need) {
		return messages.Failf(noRoom, "%s has %s CPU and %s free, and the task needs %s and %s", room.Node.Name,
			units.CPU(free.CPU), units.Bytes(free.Memory), units.CPU(need.CPU), units.Bytes(need.Memory))
	}
	return nil
}

func (s *Snapshot) checkGrants(spec *messages.ServiceSpec, grants []*messages.Grant) *messages.Failure {
	claims := spec.Template.Claims
	if !slices.EqualFunc(grants, claims, func(grant *messages.Grant, claim string) bool { return grant.Pool == claim }) {
		return messages.Failf(grantTaken, "the grants are not those of the claims %v", claims)
	}
	for _, grant := range grants {
		switch pool := s.Pool(grant.Pool).GetPool(); {
		case !pool.Has(grant.Value):
			return messages.Failf(grantTaken, "pool %s has no value %q", grant.Pool, grant.Value)
		case s.Holder(grant.Pool, grant.Value) != 0:
			return messages.Failf(grantTaken, "%q of pool %s is held", grant.Value, grant.Pool)
		case s.Held(grant.Pool) >= pool.Size():
			return messages.Failf(grantTaken, "pool %s is exhausted", grant.Pool)
		}
	}
	return nil
}

// assign counts a task's resources at once, even while its victims still hold theirs, so that
// nobody else can take what they free.
func (w *Writer) assign(service *Standing, berth *messages.Berth) {
	task, need := w.live.Task(service.Id, berth.Slot, berth.Task).Edit(), service.Needs()
	task.State, task.Node, task.Grants = taskAssigned, berth.Node, berth.Grants
	task.CpuMillis, task.MemoryBytes = need.CPU, need.Memory
	if len(berth.Victims) > 0 {
		task.Desired, task.Handover = desireHold, &messages.Handover{Victims: berth.Victims}
	}
	w.tasks.put(task)
	for _, ref := range berth.Victims {
		victim := w.live.Task(ref.Service, ref.Slot, ref.Id).Edit()
		victim.Desired, victim.Reason = desireStop, "stopped to make room for "+service.Name
		victim.Handover = &messages.Handover{Successors: []*messages.TaskRef{task.Ref()}}
		w.tasks.put(victim)
	}
}

// handOver lets the task that waits for this one start, if this was the last of its victims.
func (w *Writer) handOver(ended *messages.Task) {
	if len(ended.Handover.GetSuccessors()) == 0 {
		return
	}
	ref := ended.Handover.Successors[0]
	successor := w.live.Task(ref.Service, ref.Slot, ref.Id)
	if successor.GetDesired() != desireHold || successor.Ended() {
		return
	}
	for _, ref := range successor.Handover.Victims {
		if victim := w.live.Task(ref.Service, ref.Slot, ref.Id); victim != nil && !victim.Ended() {
			return
		}
	}
	w.desire(successor, desireRun)
}
