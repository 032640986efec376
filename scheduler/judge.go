package scheduler

import (
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// Judge checks a plan against a snapshot and the plans in flight. It returns the part that holds, or
// nil, and adds that part to the promises.
func Judge(snapshot *registry.Snapshot, inFlight *Promises, plan *plumbing.Plan) (*plumbing.Plan, []*plumbing.Refusal) {
	inFlight.catchUp(snapshot)
	accepted := &plumbing.Plan{Service: plan.Service, Priority: plan.Priority, AllAtOnce: plan.AllAtOnce}
	var refusals []*plumbing.Refusal
	// rule reports whether a berth holds, and if so takes its room.
	rule := func(service *registry.ServiceRules, berth *plumbing.TaskPlacement, check func(registry.ProjectedNode) *messages.Failure) bool {
		if failure := check(inFlight.site(snapshot.NodeResources(berth.Node))); failure != nil {
			refusals = append(refusals, &plumbing.Refusal{Task: berth.Task, Failure: failure})
			return false
		}
		inFlight.add(accepted, service, berth)
		return true
	}

	for _, move := range plan.Moves {
		mover := snapshot.Rules(move.Service)
		if rule(mover, move.Placement, func(site registry.ProjectedNode) *messages.Failure { return mover.CheckMove(move, site) }) {
			accepted.Moves = append(accepted.Moves, move)
		}
	}
	service := snapshot.RulesOfPlan(plan)
	whole := service.CheckPlan(plan)
	for _, berth := range plan.Placements {
		if whole != nil {
			refusals = append(refusals, &plumbing.Refusal{Task: berth.Task, Failure: whole})
		} else if rule(service, berth, func(site registry.ProjectedNode) *messages.Failure { return service.CheckPlacement(plan, berth, site) }) {
			accepted.Placements = append(accepted.Placements, berth)
		}
	}

	if len(accepted.Placements)+len(accepted.Moves) == 0 || plan.AllAtOnce && len(refusals) > 0 {
		inFlight.Drop(accepted)
		return nil, refusals
	}
	return accepted, refusals
}
