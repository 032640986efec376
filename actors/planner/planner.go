// Package planner proposes where a service's pending tasks go.
//
// Planners work in parallel, each from the latest snapshot. One does not wait for a plan to be stored:
// it counts the plan's room as taken and goes on to the next.
package planner

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/place"
)

// planTimeout may pass while a plan is still being stored. Planning its tasks again is harmless.
const planTimeout = 5 * time.Second

// New returns a planner, which is to be the broker's child.
func New(handle *registry.Handle, arbiter *actor.PID) kit.Actor {
	return &planner{handle: handle, arbiter: arbiter}
}

type planner struct {
	handle  *registry.Handle
	arbiter *actor.PID
	decider *place.Planner
}

func (p *planner) Start(c *kit.Context) { p.decider = place.NewPlanner(c.Random()) }

func (p *planner) Receive(c *kit.Context, message proto.Message) {
	request, ok := message.(*plumbing.Evaluate)
	if !ok {
		return
	}
	broker := c.Sender()
	var plan *plumbing.Plan
	if service := p.handle.Snapshot().PlacementRules(request.Service); service != nil {
		plan = p.decider.Plan(service, request.Candidates, request.Hints)
	}
	if plan == nil {
		c.Respond(&plumbing.Evaluated{NoRoom: true})
		return
	}

	kit.Ask(c, p.arbiter, plan, planTimeout, func(outcome *plumbing.Outcome, err error) {
		p.decider.Drop(plan)
		switch {
		case err != nil:
			c.Send(broker, messages.Failf(messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN, "the arbiter: %v", err))
		case outcome.Failure != nil && len(outcome.Refusals) > 0:
			c.Send(broker, &plumbing.Evaluated{Refusals: outcome.Refusals})
		case outcome.Failure != nil:
			c.Send(broker, outcome.Failure)
		default:
			placed := len(plan.Placements) - len(outcome.Refusals)
			c.Send(broker, &plumbing.Evaluated{Placed: uint32(placed), Refusals: outcome.Refusals})
		}
	})
	c.Send(c.Parent(), &plumbing.Planned{Service: request.Service})
}
