package scheduler_test

import (
	"testing"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/scheduler/place"
)

func codes(refusals []*plumbing.Refusal) []messages.FailureCode {
	var all []messages.FailureCode
	for _, refusal := range refusals {
		all = append(all, refusal.Failure.GetCode())
	}
	return all
}

func (c *cluster) holds(plan *plumbing.Plan) bool {
	accepted, _ := place.Judge(c.Snapshot, &place.InFlight{}, plan)
	return accepted != nil
}

func TestPlanIsAcceptedWhereItFits(t *testing.T) {
	c := newCluster(t)
	nodes := []uint64{c.node("fits", 1000, 0), c.node("small", 500, 0)}
	job := waiting(c.job("render", 2))
	accepted, refusals := place.Judge(c.Snapshot, &place.InFlight{}, job.onto(nodes...))
	equalSlice(t, "accepted", shares(accepted, nodes), 1, 0)
	equalSlice(t, "refusals", codes(refusals), noRoom)
	equal(t, "refused task", refusals[0].Task, job.last(1).Id)
}

func TestAllAtOncePlanIsRefusedWholeAndTakesNoRoom(t *testing.T) {
	c := newCluster(t)
	nodes := []uint64{c.node("fits", 1000, 0), c.node("small", 500, 0)}
	job := waiting(c.job("render", 2))
	plan := job.onto(nodes...)
	plan.AllAtOnce = true
	var inFlight place.InFlight
	accepted, refusals := place.Judge(c.Snapshot, &inFlight, plan)
	equal(t, "accepted", accepted, nil)
	equalSlice(t, "refusals", codes(refusals), noRoom)

	_, refusals = place.Judge(c.Snapshot, &inFlight, job.onto(nodes[0]))
	equalSlice(t, "refusals of the part that fits", codes(refusals))
}

func TestSuccessorIsHeldUntilItsVictimEnds(t *testing.T) {
	c := newCluster(t)
	node := c.node("n1", 1000, 0)
	victim := c.job("victim", 1).start()
	urgent, third := waiting(c.job("urgent", 1, priority(60), preempting)), waiting(c.job("third", 1))
	plan := urgent.onto(node)
	equal(t, "holds without a victim", c.holds(plan), false)

	plan.Placements[0].Victims = []*messages.TaskRef{victim.last(0).Ref()}
	accepted, refusals := place.Judge(c.Snapshot, &place.InFlight{}, plan)
	equalSlice(t, "refusals with one", codes(refusals))
	c.store(accepted)
	urgent.settle()
	equalSlice(t, "told to stop", victim.slots(stop), 0)
	equalSlice(t, "held", urgent.slots(hold), 0)

	victim.end(stopped, 0)
	equalSlice(t, "released", urgent.slots(run), 0)
	equal(t, "another can take the victim's room", c.holds(third.onto(node)), false)
}

func TestResourcesReturnOnlyOnAnObservedEnd(t *testing.T) {
	c := newCluster(t)
	node := c.node("n1", 1000, 1024*mib)
	resident := c.job("resident", 1, needs(1000, 1024*mib)).start()
	next := waiting(c.job("next", 1, needs(1000, 1024*mib)))
	resident.act(messages.Verb_VERB_STOP)
	resident.settle()
	equal(t, "fits beside a task told to stop", c.holds(next.onto(node)), false)

	resident.end(failed, 0)
	equal(t, "fits beside one that has ended", c.holds(next.onto(node)), true)
}

func TestPlanIsJudgedAgainstItselfAndThoseInFlight(t *testing.T) {
	c := newCluster(t)
	node := c.node("n1", 3000, 0)
	first, second := waiting(c.job("first", 1)), waiting(c.job("second", 3))
	var inFlight place.InFlight
	place.Judge(c.Snapshot, &inFlight, first.onto(node))
	accepted, refusals := place.Judge(c.Snapshot, &inFlight, second.onto(node, node, node))
	equal(t, "accepted", len(accepted.GetPlacements()), 2)
	equalSlice(t, "refusals", codes(refusals), noRoom)
}

func TestPlanThatWasOvertakenIsRefused(t *testing.T) {
	for name, tc := range map[string]struct {
		meanwhile func(job *testService, node uint64)
		want      messages.FailureCode
	}{
		"placed already": {func(job *testService, _ uint64) { job.launch() }, stale},
		"job changed":    {func(job *testService, _ uint64) { job.change(needs(500, 0)) }, stale},
		"job stopped":    {func(job *testService, _ uint64) { job.act(messages.Verb_VERB_STOP) }, stale},
		"node lost":      {func(job *testService, node uint64) { job.c.lose(node) }, noRoom},
		"job gone": {func(job *testService, _ uint64) {
			job.act(messages.Verb_VERB_REMOVE)
			job.settle()
		}, stale},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			node := c.node("n1", 4000, 0)
			job := waiting(c.job("render", 1))
			plan := job.onto(node)
			tc.meanwhile(job, node)
			accepted, refusals := place.Judge(c.Snapshot, &place.InFlight{}, plan)
			equal(t, "accepted", accepted, nil)
			equalSlice(t, "refusals", codes(refusals), tc.want)
		})
	}
}
