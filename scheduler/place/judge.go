package place

import (
	"slices"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// Judge checks a plan against a snapshot and the plans in flight. It returns the part that holds, or
// nil, and adds that part to those in flight.
func Judge(snapshot *registry.Snapshot, inFlight *InFlight, plan *plumbing.Plan) (*plumbing.Plan, []*plumbing.Refusal) {
	inFlight.dropStored(snapshot)
	accepted := &plumbing.Plan{Service: plan.Service, Priority: plan.Priority, AllAtOnce: plan.AllAtOnce}
	var refusals []*plumbing.Refusal
	for _, move := range plan.Moves {
		service := snapshot.PlacementRules(move.Service)
		node := inFlight.project(snapshot.NodeResources(move.Placement.Node))
		if failure := service.CheckMove(move, node); failure != nil {
			refusals = append(refusals, &plumbing.Refusal{Task: move.Placement.Task, Failure: failure})
			continue
		}
		inFlight.add(accepted, service, move.Placement)
		accepted.Moves = append(accepted.Moves, move)
	}
	service := snapshot.RulesOfPlan(plan)
	planFailure := service.CheckPlan(plan)
	for _, placement := range plan.Placements {
		failure := planFailure
		if failure == nil {
			failure = service.CheckPlacement(plan, placement, inFlight.project(snapshot.NodeResources(placement.Node)))
		}
		if failure != nil {
			refusals = append(refusals, &plumbing.Refusal{Task: placement.Task, Failure: failure})
			continue
		}
		inFlight.add(accepted, service, placement)
		accepted.Placements = append(accepted.Placements, placement)
	}
	if len(accepted.Placements)+len(accepted.Moves) == 0 || plan.AllAtOnce && len(refusals) > 0 {
		inFlight.Drop(accepted)
		return nil, refusals
	}
	return accepted, refusals
}

// InFlight counts the room taken by plans that have been sent on, and are not yet in the snapshot.
// The zero value is empty.
type InFlight struct {
	plans  []*plumbing.Plan
	onNode map[uint64][]plannedTasks
}

// plannedTasks is the tasks of one service that one plan sends to one node.
type plannedTasks struct {
	plan    *plumbing.Plan
	service uint64
	need    *fit.Need
	count   int
	devices []*messages.DeviceGrant
	victims []*messages.TaskRef
}

// add counts a placement of a plan, or of one of its moves. Those of one plan must be added one after another.
func (f *InFlight) add(plan *plumbing.Plan, service *registry.ServiceRules, placement *plumbing.TaskPlacement) {
	if f.onNode == nil {
		f.onNode = make(map[uint64][]plannedTasks)
	}
	if n := len(f.plans); n == 0 || f.plans[n-1] != plan {
		f.plans = append(f.plans, plan)
	}
	planned := f.onNode[placement.Node]
	if n := len(planned); n == 0 || planned[n-1].plan != plan || planned[n-1].service != service.Id {
		planned = append(planned, plannedTasks{plan: plan, service: service.Id, need: &service.Need})
		f.onNode[placement.Node] = planned
	}
	last := &planned[len(planned)-1]
	last.count++
	last.devices = append(last.devices, placement.Devices...)
	last.victims = append(last.victims, placement.Victims...)
}

func (f *InFlight) addPlan(service *registry.ServiceRules, plan *plumbing.Plan) {
	for _, move := range plan.Moves {
		f.add(plan, service.Snapshot().PlacementRules(move.Service), move.Placement)
	}
	for _, placement := range plan.Placements {
		f.add(plan, service, placement)
	}
}

// Drop forgets a plan that has been answered, whatever the answer.
func (f *InFlight) Drop(plan *plumbing.Plan) {
	at := slices.Index(f.plans, plan)
	if at < 0 {
		return
	}
	f.plans = slices.Delete(f.plans, at, at+1)
	forget := func(node uint64) {
		f.onNode[node] = slices.DeleteFunc(f.onNode[node], func(p plannedTasks) bool { return p.plan == plan })
		if len(f.onNode[node]) == 0 {
			delete(f.onNode, node)
		}
	}
	for _, move := range plan.Moves {
		forget(move.Placement.Node)
	}
	for _, placement := range plan.Placements {
		forget(placement.Node)
	}
}

// dropStored forgets the plans that a snapshot shows before their answers have come, which would
// otherwise count twice.
func (f *InFlight) dropStored(snapshot *registry.Snapshot) {
	for len(f.plans) > 0 && isStored(snapshot, f.plans[0]) {
		f.Drop(f.plans[0])
	}
}

// isStored looks at only one task of a plan, since a plan is stored at one version.
func isStored(snapshot *registry.Snapshot, plan *plumbing.Plan) bool {
	if len(plan.Placements) == 0 {
		move := plan.Moves[0]
		return snapshot.LastTask(move.Service, move.Placement.Slot).GetId() != move.Placement.Task
	}
	return snapshot.Task(plan.Service, plan.Placements[0].Slot, plan.Placements[0].Task).GetNode() != 0
}

// project returns a node as it will be once the plans are stored.
func (f *InFlight) project(info fit.NodeResources) fit.ProjectedNode {
	node := fit.ProjectedNode{NodeResources: info}
	if len(f.onNode) > 0 {
		for _, planned := range f.onNode[info.ID] {
			node.AddTasks(planned.service, *planned.need, planned.count, planned.devices)
		}
	}
	return node
}

// preempts reports whether a plan in flight names a task as its victim.
func (f *InFlight) preempts(task *messages.Task) bool {
	return slices.ContainsFunc(f.onNode[task.Node], func(planned plannedTasks) bool {
		return slices.ContainsFunc(planned.victims, func(ref *messages.TaskRef) bool { return ref.Id == task.Id })
	})
}
