package arbiter

import (
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/actors/internal/rig"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
)

const (
	accepted    = messages.FailureCode_FAILURE_CODE_UNSPECIFIED
	noRoom      = messages.FailureCode_FAILURE_CODE_NO_ROOM
	unavailable = messages.FailureCode_FAILURE_CODE_UNAVAILABLE
)

// fixture is an arbiter, a node, and a job with tasks to put on it.
type fixture struct {
	*rig.Rig
	arbiter *actor.PID
	planner *rig.Probe
	node    uint64
	tasks   []*messages.Task
}

func newFixture(t *testing.T, depth int, cpus int64, tasks uint32) *fixture {
	r := rig.New(t, 1)
	b := &fixture{Rig: r, planner: r.Probe("planner"), node: r.Node("n1", cpus)}
	b.arbiter = r.Spawn("arbiter", func() kit.Actor { return New(r.Registry, depth) })
	job := r.Job("render", tasks)
	for slot := range uint64(tasks) {
		b.tasks = append(b.tasks, r.Create(job, slot))
	}
	return b
}

func (b *fixture) submit(plan *plumbing.Plan) { b.Send(b.planner.PID, b.arbiter, plan) }

func (b *fixture) propose(task int, priority uint32) {
	plan := rig.Plan(b.tasks[task], b.node)
	plan.Priority = priority
	b.submit(plan)
}

func (b *fixture) resume() {
	b.Unstall()
	b.Settle()
}

// answers returns, for each plan answered, why it or its first placement was refused.
func (b *fixture) answers() []messages.FailureCode {
	var codes []messages.FailureCode
	for _, outcome := range rig.Take[*plumbing.Outcome](b.planner) {
		failure := outcome.Failure
		if failure == nil && len(outcome.Refusals) > 0 {
			failure = outcome.Refusals[0].Failure
		}
		codes = append(codes, failure.GetCode())
	}
	return codes
}

// placementOrder runs the stalled plans, and returns the tasks in the order of their commits.
func (b *fixture) placementOrder() []uint64 {
	watcher := b.Probe("watcher")
	b.Send(watcher.PID, b.Registry.PID, &plumbing.Subscribe{})
	b.resume()
	var slots []uint64
	for _, changes := range rig.Take[*plumbing.Changes](watcher) {
		for _, task := range changes.GetEffects().GetPut().GetTasks() {
			slots = append(slots, task.Slot)
		}
	}
	return slots
}

func (b *fixture) queues() *messages.Queues {
	b.Send(b.planner.PID, b.arbiter, &plumbing.Explain{Queues: &messages.Queues{}})
	return rig.One[*plumbing.Explain](b.Rig, b.planner).Queues
}

func TestPlansAreJudgedByPriority(t *testing.T) {
	b := newFixture(t, 1, 4, 4)
	b.StallStore()
	for task, priority := range []uint32{1, 10, 30, 20} {
		b.propose(task, priority)
	}
	rig.EqualSlice(b.Rig, "order", b.placementOrder(), 0, 2, 3, 1)
}

func TestEqualPlansOfOneInstantAreJudgedInOrderOfArrival(t *testing.T) {
	b := newFixture(t, 1, 100, 100)
	b.StallStore()
	var want []uint64
	for i := range 100 {
		task := i * 37 % 100
		b.propose(task, 50)
		want = append(want, uint64(task))
	}
	rig.EqualSlice(b.Rig, "order", b.placementOrder(), want...)
}

func TestStoppingFailsEveryWaitingPlanOnce(t *testing.T) {
	b := newFixture(t, 1, 4, 4)
	b.StallStore()
	for task := range 4 {
		b.propose(task, 50)
	}
	b.Stop("arbiter")
	rig.EqualSlice(b.Rig, "answers", b.answers(), messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN, unavailable,
		unavailable, unavailable)

	b.resume()
	rig.EqualSlice(b.Rig, "later answers", b.answers())
	rig.Equal(b.Rig, "placed", len(b.Live(b.tasks[0].Service)), 1)
	rig.Equal(b.Rig, "timers", b.Timers(), 0)
}

func TestRestartedArbiterHasNoPlansQueuedOrInFlight(t *testing.T) {
	b := newFixture(t, 1, 2, 3)
	b.StallStore()
	b.propose(0, 50)
	b.propose(1, 50)
	b.Crash("arbiter")
	b.Advance(time.Second)
	rig.Equal(b.Rig, "answers", len(b.answers()), 2)
	rig.Equal(b.Rig, "queued", b.queues().PlansQueued, 0)

	b.resume()
	b.propose(2, 50)
	rig.EqualSlice(b.Rig, "answer to the next", b.answers(), accepted)
}

// overfull returns a plan whose second task does not fit, on a node that has only just joined.
func (b *fixture) overfull() *plumbing.Plan {
	plan := rig.Plan(b.tasks[0], b.node)
	plan.Placements = append(plan.Placements, rig.Plan(b.tasks[1], b.Node("tiny", 0)).Placements...)
	return plan
}

func TestPartialCommitNamesAVersionThatIncludesIt(t *testing.T) {
	b := newFixture(t, 1, 1, 2)
	plan := b.overfull()
	before := b.Snapshot().Version()
	b.submit(plan)
	outcome := rig.One[*plumbing.Outcome](b.Rig, b.planner)
	rig.Equal(b.Rig, "failure", outcome.Failure, nil)
	rig.Equal(b.Rig, "refusals", len(outcome.Refusals), 1)
	rig.Equal(b.Rig, "refused", outcome.Refusals[0].Task, b.tasks[1].Id)
	rig.Equal(b.Rig, "version", outcome.Version, before+1)
	rig.Equal(b.Rig, "placed", len(b.Live(plan.Service)), 1)
}

func TestAllAtOnceRefusalWritesNothingAndNamesAVersionThatShowsWhy(t *testing.T) {
	b := newFixture(t, 1, 1, 2)
	plan := b.overfull()
	plan.AllAtOnce = true
	before := b.Snapshot().Version()
	b.submit(plan)
	outcome := rig.One[*plumbing.Outcome](b.Rig, b.planner)
	rig.Equal(b.Rig, "failure", outcome.Failure.GetCode(), noRoom)
	rig.Equal(b.Rig, "version", outcome.Version, before)
	rig.Equal(b.Rig, "stored version", b.Snapshot().Version(), before)
}

func TestPlansAreJudgedWhileOthersAreStored(t *testing.T) {
	b := newFixture(t, 16, 20, 20)
	b.StallStore()
	for task := range 20 {
		b.propose(task, 50)
	}
	b.Advance(time.Second)
	queues := b.queues()
	rig.Equal(b.Rig, "in flight", queues.PlansInFlight, 16)
	rig.Equal(b.Rig, "queued", queues.PlansQueued, 4)
	rig.EqualSlice(b.Rig, "answers before the commit", b.answers())

	b.resume()
	rig.EqualSlice(b.Rig, "answers", b.answers(), make([]messages.FailureCode, 20)...)
	queues = b.queues()
	rig.Equal(b.Rig, "judged", queues.PlansJudged, 20)
	rig.Equal(b.Rig, "pipelined", queues.PlansPipelined, 19)
	rig.Equal(b.Rig, "committed", queues.PlacementsCommitted, 20)
	rig.Equal(b.Rig, "time in line", queues.PlanWait.AsDuration(), 4*time.Second)
	rig.Equal(b.Rig, "timers", b.Timers(), 0)
}

func TestPlanRefusedForOneInFlightIsAnsweredAfterIt(t *testing.T) {
	b := newFixture(t, 16, 1, 2)
	b.StallStore()
	b.propose(0, 50)
	b.propose(1, 50)
	rig.EqualSlice(b.Rig, "answers before the commit", b.answers())

	b.resume()
	rig.EqualSlice(b.Rig, "answers", b.answers(), accepted, noRoom)
	rig.Equal(b.Rig, "refused", b.queues().PlacementsRefused, 1)
}

func TestPlanOvertakenInTheRegistrarIsRefusedThere(t *testing.T) {
	b := newFixture(t, 16, 1, 1)
	b.StallStore()
	b.Begin(&plumbing.Operation{Kind: &plumbing.Operation_MarkUnreachable{MarkUnreachable: b.node}})
	b.propose(0, 50)
	b.resume()
	rig.EqualSlice(b.Rig, "answers", b.answers(), noRoom)
	rig.Equal(b.Rig, "committed", b.queues().PlacementsCommitted, 0)
}

func TestPlanInFlightHoldsItsRoomUntilItsCommitFails(t *testing.T) {
	b := newFixture(t, 16, 1, 2)
	store := b.Probe("failing")
	b.arbiter = b.Spawn("second", func() kit.Actor {
		return New(registrar.Client{PID: store.PID, Handle: b.Registry.Handle}, 16)
	})
	b.propose(0, 50)
	b.propose(1, 50)
	rig.One[*plumbing.Operation](b.Rig, store)
	b.Send(nil, store.Sender, failed(unavailable, "nothing was stored"))
	rig.EqualSlice(b.Rig, "answers", b.answers(), unavailable, noRoom)

	b.propose(1, 50)
	rig.Equal(b.Rig, "task sent to be stored", rig.One[*plumbing.Operation](b.Rig, store).GetPlace().Placements[0].Task,
		b.tasks[1].Id)
}

func TestFullQueueShedsPlansAndSetsNoTimersForThoseThatWait(t *testing.T) {
	b := newFixture(t, 1, 1, 1)
	b.StallStore()
	b.propose(0, 50)
	timers := b.Timers()
	for range maxQueued + 1 {
		b.propose(0, 50)
	}
	rig.EqualSlice(b.Rig, "answers", b.answers(), messages.FailureCode_FAILURE_CODE_OVERLOADED)
	rig.Equal(b.Rig, "timers", b.Timers(), timers)

	b.resume()
	rig.Equal(b.Rig, "answers to the rest", len(b.answers()), maxQueued+1)
}
