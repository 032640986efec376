package scheduler_test

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/scheduler"
)

// shares counts a plan's tasks on each of the nodes.
func shares(plan *plumbing.Plan, nodes []uint64) []int {
	counts := make([]int, len(nodes))
	for i, node := range nodes {
		for _, berth := range plan.GetPlacements() {
			if berth.Node == node {
				counts[i]++
			}
		}
	}
	return counts
}

// waiting gives the service its tasks.
func waiting(s *subject) *subject {
	s.settle()
	return s
}

func TestSpreadEvensOutTheServicesOwnTasks(t *testing.T) {
	c := newCluster(t)
	nodes := []uint64{c.node("large", 64000, 0), c.node("a", 4000, 0), c.node("b", 4000, 0)}
	web := waiting(c.service("web", 6, needs(1000, 0)))
	c.store(web.onto(nodes[0], nodes[0]))
	same(t, "shares", shares(web.plan(scheduler.NewPlanner(0)), nodes), 0, 2, 2)
}

func TestSpreadPrefersTheEmptierNode(t *testing.T) {
	c := newCluster(t)
	nodes := c.nodes(3, 4000, 0)
	c.store(waiting(c.service("other", 2, needs(1000, 0))).onto(nodes[0], nodes[2]))
	web := waiting(c.service("web", 1, needs(1000, 0)))
	same(t, "shares", shares(web.plan(scheduler.NewPlanner(0)), nodes), 0, 1, 0)
}

func TestPackFillsTheFullestNodesFirst(t *testing.T) {
	c := newCluster(t)
	nodes := c.nodes(3, 4000, 0)
	c.store(waiting(c.service("other", 3, needs(1000, 0))).onto(nodes[1], nodes[1], nodes[2]))
	job := waiting(c.job("render", 4))
	same(t, "shares", shares(job.plan(scheduler.NewPlanner(0)), nodes), 0, 2, 2)
}

func TestTasksThatAskForNothingAreSpreadEvenOverFullNodes(t *testing.T) {
	c := newCluster(t)
	nodes := c.nodes(3, 1000, 0)
	c.job("other", 2).start()
	job := waiting(c.job("render", 9, concurrency(9)))
	same(t, "shares", shares(job.plan(scheduler.NewPlanner(0)), nodes), 3, 3, 3)
}

func TestPlanHoldsOnlyWhatFitsOnReadyNodes(t *testing.T) {
	c := newCluster(t)
	nodes := []uint64{c.node("cpu", 2000, 100*mib), c.node("memory", 9000, 3*mib), c.node("away", 9000, 100*mib)}
	c.lose(nodes[2])
	job := waiting(c.job("render", 10, needs(1000, mib)))
	plan := job.plan(scheduler.NewPlanner(0))
	same(t, "shares", shares(plan, nodes), 2, 3, 0)

	c.store(plan)
	equal(t, "plan for the rest", job.plan(scheduler.NewPlanner(0)), nil)
}

func TestGlobalTasksGoOnlyToTheirOwnNodes(t *testing.T) {
	c := newCluster(t)
	nodes := []uint64{c.node("small", 500, 0), c.node("large", 9000, 0)}
	logs := waiting(c.globalService("logs", needs(1000, 0)))
	plan := logs.plan(scheduler.NewPlanner(0))
	same(t, "shares", shares(plan, nodes), 0, 1)

	c.store(plan)
	equal(t, "the other fits somewhere", scheduler.FitsAny(c.Snapshot, logs.rules(), nil, c.AllNodeResources()), false)
}

func TestPlannerCountsItsOwnPlansOnce(t *testing.T) {
	for name, tc := range map[string]struct {
		meanwhile func(*cluster, *scheduler.Planner, *plumbing.Plan)
		placed    int
	}{
		"outstanding":        {func(*cluster, *scheduler.Planner, *plumbing.Plan) {}, 2},
		"stored, unanswered": {func(c *cluster, _ *scheduler.Planner, plan *plumbing.Plan) { c.store(plan) }, 2},
		"refused":            {func(_ *cluster, p *scheduler.Planner, plan *plumbing.Plan) { p.Drop(plan) }, 3},
	} {
		t.Run(name, func(t *testing.T) {
			c, planner := newCluster(t), scheduler.NewPlanner(0)
			c.node("n1", 3000, 0)
			first, second := waiting(c.job("first", 1)), waiting(c.job("second", 5))
			tc.meanwhile(c, planner, first.plan(planner))
			equal(t, "placed", len(second.plan(planner).GetPlacements()), tc.placed)
		})
	}
}

func TestPlannerDoesNotGiveUpOnAccountOfAPlanThatMayBeRefused(t *testing.T) {
	c, planner := newCluster(t), scheduler.NewPlanner(0)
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
		plan := job.plan(scheduler.NewPlanner(salt))
		equal(t, "the same salt plans the same", proto.Equal(plan, job.plan(scheduler.NewPlanner(salt))), true)
		chosen[plan.Placements[0].Node] = true
	}
	if len(chosen) < 12 {
		t.Errorf("16 planners chose only %d of 100 equal nodes", len(chosen))
	}
}

func TestWhyNoRoomGivesTheNumbers(t *testing.T) {
	for name, tc := range map[string]struct {
		cpu, memory int64
		reason      string
		never       bool
	}{
		"fits":            {1000, 0, "is being placed: 2 of 3 nodes fit; 1 is unreachable", false},
		"CPU in use":      {3000, 0, "0 of 3 nodes fit: 2 lack CPU (needs 3, the most free is 2 on idle), 1 is unreachable", false},
		"one of each":     {1500, 768 * mib, "0 of 3 nodes fit: 1 lacks CPU (needs 1.5, the most free is 1 on busy), 1 lacks memory (needs 768 MiB, the most free is 512 MiB on idle), 1 is unreachable", false},
		"larger than all": {1000, 2048 * mib, "0 of 3 nodes fit: 2 lack memory (needs 2 GiB, the most free is 1 GiB on busy), 1 is unreachable; no node is large enough even when empty (the largest has 1 GiB)", true},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			busy := c.node("busy", 4000, 1024*mib)
			c.node("idle", 2000, 512*mib)
			c.lose(c.node("away", 1000, 0))
			c.store(waiting(c.job("other", 1, needs(3000, 0))).onto(busy))
			job := waiting(c.job("render", 1, needs(tc.cpu, tc.memory)))
			wait := scheduler.WhyPending(c.Snapshot, job.rules(), nil)
			equal(t, "reason", wait.Reason, tc.reason)
			equal(t, "never fits", wait.NeverFits, tc.never)
		})
	}
}

func TestWhyNoRoomWithoutNodesIsNotFinal(t *testing.T) {
	c := newCluster(t)
	job := c.job("render", 1)
	wait := scheduler.WhyPending(c.Snapshot, job.rules(), nil)
	equal(t, "reason", wait.Reason, "the cluster has no node to run it on")
	equal(t, "never fits", wait.NeverFits, false)
}
