package scheduler

import (
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// Judge checks a plan against a snapshot and the plans in flight. It returns the part that holds, or
// nil, and adds that part to the promises.
func Judge(snapshot *registry.Snapshot, inFlight *Promises, plan *messages.Plan) (*messages.Plan, []*messages.Refusal) {
	inFlight.catchUp(snapshot)
	service := snapshot.Standing(plan.Service)
	accepted := &messages.Plan{Service: plan.Service, Priority: plan.Priority, AllAtOnce: plan.AllAtOnce}
	var refusals []*messages.Refusal

	taken := make(map[uint64]registry.Amount, len(plan.Berths))
	for _, berth := range plan.Berths {
		var failure *messages.Failure
		if service == nil {
			failure = messages.Failf(messages.FailureCode_FAILURE_CODE_STALE, "service %d is gone", plan.Service)
		} else {
			failure = service.CheckBerth(berth, inFlight.onNode[berth.Node].amount.Plus(taken[berth.Node]))
		}
		if failure != nil {
			refusals = append(refusals, &messages.Refusal{Task: berth.Task, Failure: failure})
			continue
		}
		taken[berth.Node] = taken[berth.Node].Plus(service.Needs())
		accepted.Berths = append(accepted.Berths, berth)
	}

	if len(accepted.Berths) == 0 || plan.AllAtOnce && len(refusals) > 0 {
		return nil, refusals
	}
	inFlight.add(accepted, service.Needs())
	return accepted, refusals
}
