package planner

import (
	"testing"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/actors/internal/rig"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

type fixture struct {
	*rig.Rig
	planner         *actor.PID
	broker, arbiter *rig.Probe
}

func newFixture(t *testing.T) *fixture {
	r := rig.New(t, 1)
	b := &fixture{Rig: r, broker: r.Probe("broker"), arbiter: r.Probe("arbiter")}
	b.planner = r.Spawn("planner", func() kit.Actor { return New(r.Registry.Handle, b.arbiter.PID) })
	return b
}

// evaluate asks for the tasks of a new job to be placed.
func (b *fixture) evaluate(name string, tasks uint32) {
	request := &plumbing.Evaluate{Service: b.Job(name, tasks)}
	for slot := range uint64(tasks) {
		request.Candidates = append(request.Candidates, &plumbing.Candidate{Task: b.Create(request.Service, slot)})
	}
	b.Send(b.broker.PID, b.planner, request)
}

func (b *fixture) proposed() int { return len(rig.One[*plumbing.Plan](b.Rig, b.arbiter).Placements) }

func TestPlannerGoesOnAndCountsItsOutstandingPlan(t *testing.T) {
	b := newFixture(t)
	b.Node("n1", 3)
	b.evaluate("first", 1)
	rig.Equal(b.Rig, "first plan", b.proposed(), 1)
	b.evaluate("second", 3)
	rig.Equal(b.Rig, "second plan", b.proposed(), 2)
}

func TestPlannerPassesOnWhatTheArbiterRefused(t *testing.T) {
	b := newFixture(t)
	b.Node("n1", 3)
	b.evaluate("render", 3)
	b.Send(nil, b.arbiter.Sender, &plumbing.Outcome{Refusals: []*plumbing.Refusal{{Task: 2}}})
	result := rig.One[*plumbing.Evaluated](b.Rig, b.broker)
	rig.Equal(b.Rig, "placed", result.Placed, 2)
	rig.Equal(b.Rig, "refused", result.Refusals[0].Task, 2)
}

func TestPlannerWithNoRoomLeavesTheArbiterAlone(t *testing.T) {
	b := newFixture(t)
	b.evaluate("render", 1)
	rig.Equal(b.Rig, "no room", rig.One[*plumbing.Evaluated](b.Rig, b.broker).NoRoom, true)
	rig.Equal(b.Rig, "plans", len(rig.Take[*plumbing.Plan](b.arbiter)), 0)
}

func TestUnansweredPlanFailsAndFreesItsRoom(t *testing.T) {
	b := newFixture(t)
	b.Node("n1", 3)
	b.evaluate("first", 1)
	b.proposed()
	b.Advance(planTimeout)
	rig.Equal(b.Rig, "failure", rig.One[*messages.Failure](b.Rig, b.broker).Code,
		messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN)
	b.evaluate("second", 3)
	rig.Equal(b.Rig, "second plan", b.proposed(), 3)
}
