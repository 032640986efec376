package scheduler

import (
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// Judge checks a plan against a snapshot and the plans in flight. It returns the part that holds, or
// nil, and adds that part to the promises.
func Judge(snapshot *registry.Snapshot, inFlight *Promises, plan *messages.Plan) (*messages.Plan, []*messages.Refusal) {
	inFlight.catchUp(snapshot)
	accepted := &messages.Plan{Service: plan.Service, Priority: plan.Priority, AllAtOnce: plan.AllAtOnce}
	var refusals []*messages.Refusal
	sites := make(map[uint64]registry.Site)
	// rule reports whether a berth holds, and if so takes its room.
	rule := func(service *registry.Rules, berth *messages.Berth, check func(registry.Site) *messages.Failure) bool {
		site, known := sites[berth.Node]
		if !known {
			site = inFlight.site(snapshot.Room(berth.Node))
		}
		if failure := check(site); failure != nil {
			refusals = append(refusals, &messages.Refusal{Task: berth.Task, Failure: failure})
			return false
		}
		site.Admit(service.Id, service.Need, 1, berth.Devices)
		sites[berth.Node] = site
		return true
	}

	for _, move := range plan.Moves {
		mover := snapshot.Rules(move.Service)
		if rule(mover, move.Berth, func(site registry.Site) *messages.Failure { return mover.CheckMove(move, site) }) {
			accepted.Moves = append(accepted.Moves, move)
		}
	}
	service := snapshot.Rules(plan.Service)
	whole := service.CheckPlan(plan)
	for _, berth := range plan.Berths {
		if whole != nil {
			refusals = append(refusals, &messages.Refusal{Task: berth.Task, Failure: whole})
		} else if rule(service, berth, func(site registry.Site) *messages.Failure { return service.CheckBerth(plan, berth, site) }) {
			accepted.Berths = append(accepted.Berths, berth)
		}
	}

	if len(accepted.Berths)+len(accepted.Moves) == 0 || plan.AllAtOnce && len(refusals) > 0 {
		return nil, refusals
	}
	inFlight.addPlan(snapshot, service, accepted)
	return accepted, refusals
}
