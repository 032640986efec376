package scheduler_test

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/scheduler/place"
)

// shares counts a plan's tasks on each of the nodes.
func shares(plan *plumbing.Plan, nodes []uint64) []int {
	counts := make([]int, len(nodes))
	for i, node := range nodes {
		for _, placement := range plan.GetPlacements() {
			if placement.Node == node {
				counts[i]++
			}
		}
	}
	return counts
}

// waiting gives the service its tasks.
func waiting(s *testService) *testService {
	s.settle()
	return s
}

func TestSpreadEvensOutTheServicesOwnTasks(t *testing.T) {
	c := newCluster(t)
	nodes := []uint64{c.node("large", 64000, 0), c.node("a", 4000, 0), c.node("b", 4000, 0)}
	web := waiting(c.service("web", 6, needs(1000, 0)))
	c.store(web.onto(nodes[0], nodes[0]))
	equalSlice(t, "shares", shares(web.plan(place.NewPlanner(0)), nodes), 0, 2, 2)
}

func TestSpreadPrefersTheEmptierNode(t *testing.T) {
	c := newCluster(t)
	nodes := c.nodes(3, 4000, 0)
	c.store(waiting(c.service("other", 2, needs(1000, 0))).onto(nodes[0], nodes[2]))
	web := waiting(c.service("web", 1, needs(1000, 0)))
	equalSlice(t, "shares", shares(web.plan(place.NewPlanner(0)), nodes), 0, 1, 0)
}

func TestPackFillsTheFullestNodesFirst(t *testing.T) {
	c := newCluster(t)
	nodes := c.nodes(3, 4000, 0)
	c.store(waiting(c.service("other", 3, needs(1000, 0))).onto(nodes[1], nodes[1], nodes[2]))
	job := waiting(c.job("render", 4))
	equalSlice(t, "shares", shares(job.plan(place.NewPlanner(0)), nodes), 0, 2, 2)
}

func TestTasksThatAskForNothingAreSpreadEvenOverFullNodes(t *testing.T) {
	c := newCluster(t)
	nodes := c.nodes(3, 1000, 0)
	c.job("other", 2).start()
	job := waiting(c.job("render", 9, concurrency(9)))
	equalSlice(t, "shares", shares(job.plan(place.NewPlanner(0)), nodes), 3, 3, 3)
}

func TestPlanHoldsOnlyWhatFitsOnReadyNodes(t *testing.T) {
	c := newCluster(t)
	nodes := []uint64{c.node("cpu", 2000, 100*mib), c.node("memory", 9000, 3*mib), c.node("away", 9000, 100*mib)}
	c.lose(nodes[2])
	job := waiting(c.job("render", 10, needs(1000, mib)))
	plan := job.plan(place.NewPlanner(0))
	equalSlice(t, "shares", shares(plan, nodes), 2, 3, 0)

	c.store(plan)
	equal(t, "plan for the rest", job.plan(place.NewPlanner(0)), nil)
}

func TestGlobalTasksGoOnlyToTheirOwnNodes(t *testing.T) {
	c := newCluster(t)
	nodes := []uint64{c.node("small", 500, 0), c.node("large", 9000, 0)}
	logs := waiting(c.globalService("logs", needs(1000, 0)))
	plan := logs.plan(place.NewPlanner(0))
	equalSlice(t, "shares", shares(plan, nodes), 0, 1)

	c.store(plan)
	equal(t, "the other fits somewhere", place.FitsAny(logs.rules(), nil, c.AllNodeResources()), false)
}

func TestPlannerCountsItsOwnPlansOnce(t *testing.T) {
	for name, tc := range map[string]struct {
		meanwhile func(*cluster, *place.Planner, *plumbing.Plan)
		placed    int
	}{
		"outstanding":        {func(*cluster, *place.Planner, *plumbing.Plan) {}, 2},
		"stored, unanswered": {func(c *cluster, _ *place.Planner, plan *plumbing.Plan) { c.store(plan) }, 2},
		"refused":            {func(_ *cluster, p *place.Planner, plan *plumbing.Plan) { p.Drop(plan) }, 3},
	} {
		t.Run(name, func(t *testing.T) {
			c, planner := newCluster(t), place.NewPlanner(0)
			c.node("n1", 3000, 0)
			first, second := waiting(c.job("first", 1)), waiting(c.job("second", 5))
			tc.meanwhile(c, planner, first.plan(planner))
			equal(t, "placed", len(second.plan(planner).GetPlacements()), tc.placed)
		})
	}
}

func TestPlannerDoesNotGiveUpOnAccountOfAPlanThatMayBeRefused(t *testing.T) {
	c, planner := newCluster(t), place.NewPlanner(0)
	c.node("n1", 1000, 0)
	waiting(c.job("first", 1)).plan(planner)
	equal(t, "placed", len(waiting(c.job("second", 1)).plan(planner).GetPlacements()), 1)
}

func TestSaltBreaksTies(t *testing.T) {
	c := newCluster(t)
	c.nodes(100, 1000, 0)
	job := waiting(c.job("render", 1))
	chosen := make(map[uint64]bool)
	for salt := range uint64(16) {
		salt *= 0x0123456789abcdef
		plan := job.plan(place.NewPlanner(salt))
		equal(t, "the same salt plans the same", proto.Equal(plan, job.plan(place.NewPlanner(salt))), true)
		chosen[plan.Placements[0].Node] = true
	}
	if len(chosen) < 12 {
		t.Errorf("16 planners chose only %d of 100 equal nodes", len(chosen))
	}
}
