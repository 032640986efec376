package registry

import (
	"cmp"
	"hash/crc32"
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// place stores the berths that still hold, and lists the others. The arbiter has judged the plan, but
// not against the operations of other actors that came before it in this batch.
func (w *Writer) place(plan *plumbing.Plan, outcome *plumbing.Outcome) *messages.Failure {
	for _, move := range plan.GetMoves() {
		mover := w.live.Rules(move.Service)
		if failure := mover.CheckMove(move, ProjectedNode{NodeResources: w.live.NodeResources(move.Placement.GetNode())}); failure != nil {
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
		failure := service.CheckPlacement(plan, berth, ProjectedNode{NodeResources: w.live.NodeResources(berth.Node)})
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

// CheckPlan says why none of a plan's berths can be taken, or returns nil. The rules may be nil.
func (r *ServiceRules) CheckPlan(plan *plumbing.Plan) *messages.Failure {
	switch {
	case r == nil:
		return messages.Failf(stale, "service %d is gone", plan.Service)
	case r.Spec.Gang && (!plan.AllAtOnce || uint64(len(plan.Placements)) != r.Slots):
		return messages.Failf(stale, "%s is a gang of %d, which is placed all at once", r.Name, r.Slots)
	case len(plan.Moves) > 0 && !plan.AllAtOnce:
		return messages.Failf(invalid, "a plan with moves is all at once")
	}
	return nil
}

// CheckPlacement says why a task of a plan cannot go to its node, which is the site, or returns nil.
func (r *ServiceRules) CheckPlacement(plan *plumbing.Plan, berth *plumbing.TaskPlacement, site ProjectedNode) *messages.Failure {
	s := r.snapshot
	task := s.Task(r.Id, berth.Slot, berth.Task)
	switch {
	case task == nil || !task.Placeable():
		return messages.Failf(stale, "task %d is not waiting for a node", berth.Task)
	case !r.places(task):
		return messages.Failf(stale, "task %d is no longer wanted", berth.Task)
	case r.Spec.IsGlobal() && berth.Node != berth.Slot:
		return messages.Failf(invalid, "task %d belongs on node %d", berth.Task, berth.Slot)
	}

	for i, ref := range berth.Victims {
		victim := s.Task(ref.Service, ref.Slot, ref.Id)
		named := slices.ContainsFunc(berth.Victims[:i], func(other *messages.TaskRef) bool { return other.Id == ref.Id })
		if named || victim.GetNode() != berth.Node || victim.Ended() {
			return messages.Failf(noRoom, "task %d is not there to be stopped", ref.Id)
		}
		moved := slices.ContainsFunc(plan.Moves, func(move *plumbing.Move) bool { return move.Placement.GetTask() == ref.Id })
		if victim.Staying() && !moved && victim != s.Predecessor(task) && !r.MayPreempt(victim) {
			return messages.Failf(noRoom, "%s may not preempt task %d", r.Name, ref.Id)
		}
		site.RemoveTasks(victim)
	}
	return r.checkSite(berth, &site)
}

// wants reports whether a task is as a new one of its slot would be.
func (v *ServiceView) wants(task *messages.Task) bool {
	return v.MayStartTasks() && v.UpToDate(task) && v.HasSlot(task.Slot)
}

func (r *ServiceRules) checkSite(berth *plumbing.TaskPlacement, site *ProjectedNode) *messages.Failure {
	if site.Provider == nil {
		return messages.Failf(noRoom, "there is no node %d", berth.Node)
	}
	if misfit := r.FitFailure(site); misfit != 0 {
		return messages.Failf(noRoom, "%s %s", site.Provider.Name, r.objection(site, misfit.First()))
	}
	return cmp.Or(r.checkVolumes(berth), checkDevices(r.Need, berth.Devices, site))
}

// checkDevices wants the grants in the order of the need.
func checkDevices(need Need, grants []*messages.DeviceGrant, site *ProjectedNode) *messages.Failure {
	for _, want := range need.Devices {
		free, each := site.FreeDevices(want.Kind, nil), min(want.Millis, messages.WholeDevice)
		for range want.Millis / each {
			if len(grants) == 0 || grants[0].Kind != want.Kind || grants[0].Millis != each {
				return messages.Failf(invalid, "the devices are not the %s %s that the task needs", units.CPU(want.Millis), want.Kind)
			}
			index := int(grants[0].Index)
			if index >= len(free) || free[index] < each {
				return messages.Failf(noRoom, "%s %d of %s would be oversubscribed", want.Kind, index, site.Provider.Name)
			}
			free[index], grants = 0, grants[1:]
		}
	}
	if len(grants) > 0 {
		return messages.Failf(invalid, "the task does not need %s %d", grants[0].Kind, grants[0].Index)
	}
	return nil
}

func (s *Snapshot) checkGrants(claims []string, grants []*messages.Grant) *messages.Failure {
	// Those of a host's voters come last, and are theirs to keep count of.
	for len(grants) > 0 && grants[len(grants)-1].Voter != "" {
		grants = grants[:len(grants)-1]
	}
	if !slices.EqualFunc(grants, claims, func(grant *messages.Grant, claim string) bool { return grant.Pool == claim }) {
		return messages.Failf(grantTaken, "the grants are not those of the claims %v", claims)
	}
	for _, grant := range grants {
		switch pool := s.Pool(grant.Pool).GetPool(); {
		case !pool.Has(grant.Value):
			return messages.Failf(grantTaken, "pool %s has no value %q", grant.Pool, grant.Value)
		case s.Holder(grant.Pool, grant.Value) != 0:
			return messages.Failf(grantTaken, "%q of pool %s is held", grant.Value, grant.Pool)
		case s.HeldCount(grant.Pool) >= pool.Size():
			return messages.Failf(grantTaken, "pool %s is exhausted", grant.Pool)
		}
	}
	return nil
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
func (w *Writer) lodge(task *messages.Task, need Need, berth *plumbing.TaskPlacement) {
	task.State, task.Node, task.PlacedAt = taskAssigned, berth.Node, w.now
	task.CpuMillis, task.MemoryBytes, task.Devices = need.CPU, need.Memory, berth.Devices
	if len(need.Ports) > 0 {
		room := w.live.NodeResources(berth.Node)
		task.Ports = room.choosePorts(need.Ports, task.Id+uint64(crc32.ChecksumIEEE([]byte(w.live.Meta().GetCluster()))))
	}
}

// nameFor returns a service's name as it reads in the history of a task.
func (s *Snapshot) nameFor(task *messages.Task, service *plumbing.Service) string {
	if s.Service(task.Service).Namespace != service.Namespace {
		return service.Name + " of namespace " + service.Namespace
	}
	return service.Name
}
