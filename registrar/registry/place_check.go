package registry

import (
	"iter"
	"slices"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// ServiceRules is a service with its rules of placement, in one snapshot. The arbiter and the writer both check
// plans with it, so they cannot disagree. It is not safe for concurrent use.
type ServiceRules struct {
	*ServiceView
	fit.Rules
	// earlierRevision is set by ForTask, if it has put that revision's template in the spec.
	earlierRevision uint32
	// raisedMemory is set by ForTask, if it has put in the spec the memory that a job's task asks for on a retry.
	raisedMemory int64
}

// PlacementRules returns the rules of a service by ID, or nil.
func (s *Snapshot) PlacementRules(id uint64) *ServiceRules {
	service := s.ServiceView(id)
	if service == nil {
		return nil
	}
	return &ServiceRules{ServiceView: service, Rules: fit.NewRules(s, service.Spec)}
}

// ForTask returns the rules by which to place a task. The receiver may be nil.
func (r *ServiceRules) ForTask(task *messages.Task) *ServiceRules {
	if r == nil {
		return nil
	}
	view := r.ServiceView.ForTask(task)
	if view == r.ServiceView {
		return r
	}
	own := &ServiceRules{ServiceView: view, Rules: r.Rules}
	if r.Spec.IsJob() {
		own.raisedMemory = task.MemoryBytes
	} else {
		own.earlierRevision = task.Revision
	}
	own.SetSpec(view.Spec)
	return own
}

// RulesOfPlan returns the rules for a plan's placements, whose tasks all have one template, or nil.
func (s *Snapshot) RulesOfPlan(plan *plumbing.Plan) *ServiceRules {
	rules := s.PlacementRules(plan.Service)
	if len(plan.Placements) == 0 {
		return rules
	}
	return rules.ForTask(s.Task(plan.Service, plan.Placements[0].Slot, plan.Placements[0].Task))
}

// ByTemplate visits a service's candidates in groups that share a template, each with its rules. There is nearly
// always one group.
func (r *ServiceRules) ByTemplate(candidates []*plumbing.Candidate) iter.Seq2[*ServiceRules, []*plumbing.Candidate] {
	type template struct {
		earlierRevision uint32
		raisedMemory    int64
	}
	templateOf := func(candidate *plumbing.Candidate) template {
		if r.ContinuesEarlierIteration(candidate.Task) {
			return template{earlierRevision: candidate.Task.Revision}
		}
		return template{raisedMemory: candidate.Task.MemoryBytes}
	}
	return func(yield func(*ServiceRules, []*plumbing.Candidate) bool) {
		for len(candidates) > 0 {
			n := 1
			for n < len(candidates) && templateOf(candidates[n]) == templateOf(candidates[0]) {
				n++
			}
			if !yield(r.ForTask(candidates[0].Task), candidates[:n]) {
				return
			}
			candidates = candidates[n:]
		}
	}
}

// CheckPlan says why none of a plan's placements can be made, or returns nil. The receiver may be nil.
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

// CheckPlacement says why a task of a plan cannot go to its node, or returns nil.
func (r *ServiceRules) CheckPlacement(
	plan *plumbing.Plan, placement *plumbing.TaskPlacement, node fit.ProjectedNode,
) *messages.Failure {
	task := r.snapshot.Task(r.Id, placement.Slot, placement.Task)
	switch {
	case task == nil || !task.Placeable():
		return messages.Failf(stale, "task %d is not waiting for a node", placement.Task)
	case !r.applyTo(task):
		return messages.Failf(stale, "task %d is no longer wanted", placement.Task)
	case r.Spec.IsGlobal() && placement.Node != placement.Slot:
		return messages.Failf(invalid, "task %d belongs on node %d", placement.Task, placement.Slot)
	}

	for i, ref := range placement.Victims {
		victim := r.snapshot.taskAt(ref)
		if listsTask(placement.Victims[:i], ref.Id) || victim.GetNode() != placement.Node || victim.Ended() {
			return messages.Failf(noRoom, "task %d is not there to be stopped", ref.Id)
		}
		moved := slices.ContainsFunc(plan.Moves, func(m *plumbing.Move) bool { return m.Placement.GetTask() == ref.Id })
		if victim.LiveAndWanted() && !moved && victim != r.snapshot.Predecessor(task) && !r.MayPreempt(victim) {
			return messages.Failf(noRoom, "%s may not preempt task %d", r.Name, ref.Id)
		}
		node.RemoveTasks(victim)
	}
	return r.checkNode(placement, &node)
}

func listsTask(refs []*messages.TaskRef, id uint64) bool {
	return slices.ContainsFunc(refs, func(ref *messages.TaskRef) bool { return ref.GetId() == id })
}

// applyTo reports whether a task is still wanted, and has the template that these rules are for.
func (r *ServiceRules) applyTo(task *messages.Task) bool {
	if r.earlierRevision == 0 {
		// The template may have been given more memory than the task was raised to.
		sameMemory := task.MemoryBytes == r.raisedMemory || r.raisedMemory == 0 && task.MemoryBytes <= r.Need.Memory
		return sameMemory && r.wants(task)
	}
	return task.Revision == r.earlierRevision && r.ContinuesEarlierIteration(task) &&
		r.MayStartTasks() && r.HasSlot(task.Slot) && r.UpdateHeld()
}

// CheckMove says why a task cannot move to a node, or returns nil. The receiver may be nil.
func (r *ServiceRules) CheckMove(move *plumbing.Move, node fit.ProjectedNode) *messages.Failure {
	if r == nil {
		return messages.Failf(noRoom, "service %d is gone", move.Service)
	}
	task := r.snapshot.Task(r.Id, move.Placement.GetSlot(), move.Placement.GetTask())
	if task == nil || !r.Movable(task) || task.Node == move.Placement.Node {
		return messages.Failf(noRoom, "task %d is not there to be moved", move.Placement.GetTask())
	}
	return r.checkNode(move.Placement, &node)
}

func (r *ServiceRules) checkNode(placement *plumbing.TaskPlacement, node *fit.ProjectedNode) *messages.Failure {
	if node.Provider == nil {
		return messages.Failf(noRoom, "there is no node %d", placement.Node)
	}
	if failure := r.FitFailure(node); failure != 0 {
		return messages.Failf(noRoom, "%s %s", node.Provider.Name, failure)
	}
	for _, volume := range r.PinningVolumes(placement.Slot) {
		if volume.Node != placement.Node {
			return messages.Failf(noRoom, "volume %s of slot %d is on %s", volume.Name, placement.Slot, volume.NodeName)
		}
	}
	return node.CheckDevices(r.Need, placement.Devices)
}

func (s *Snapshot) checkGrants(claims []string, grants []*messages.Grant) *messages.Failure {
	// The grants of an embedding program's voters come last, and those voters keep count of them.
	for len(grants) > 0 && grants[len(grants)-1].Voter != "" {
		grants = grants[:len(grants)-1]
	}
	if !slices.EqualFunc(grants, claims, func(g *messages.Grant, claim string) bool { return g.Pool == claim }) {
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
