package sim

import (
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/messages"
)

// startTogether starts the services old and new on n1, with no rule between them yet.
func startTogether(c *cluster, old ...option) {
	c.addNodes(1, 2)
	c.apply(service("old", "", old...), service("new", ""))
	c.wait("old")
	c.wait("new")
}

// neverDown fails the test if a run starts while fewer than so many of its service are running.
func neverDown(c *cluster, name string, least int) {
	c.runLog.check = func(r *run) {
		if others := c.runLog.running[name] - 1; r.service() == name && others < least {
			c.t.Errorf("a task of %s started with only %d others running", name, others)
		}
	}
}

func TestOnlyTheNamedServiceMoves(t *testing.T) {
	overSeeds(t, 10, func(t *testing.T, c *cluster) {
		startTogether(c)
		c.addNodes(1, 2)
		neverDown(c, "old", 1)
		c.apply(service("new", "", replaces("old")))
		c.settle()
		expect(t, "old, new", c.nodesOfRuns("old")+", "+c.nodesOfRuns("new"), "n1 n2, n1")
		expect(t, "old's runs", c.runLog.text("old"), "0/1:running 0/1:stopped")
		expect(t, "the event", c.history("task.moved"), "old: slot 0 on n1 moves to n2: new replaces it")

		failure := call[*messages.Failure](c, requestOf("", service("old", "", replaces("new"))))
		expectText(t, failure.Message, "old → new → old is a cycle")
	})
}

func TestReplacedTaskStaysUntilItHasSomewhereToGo(t *testing.T) {
	overSeeds(t, 4, func(t *testing.T, c *cluster) {
		startTogether(c)
		c.apply(service("new", "", replaces("old")))
		c.settle()
		expect(t, "on the only node", c.nodesOfRuns("old")+", "+c.nodesOfRuns("new"), "n1, n1")
		c.addNodes(1, 2)
		expect(t, "once there is another", c.nodesOfRuns("old")+", "+c.nodesOfRuns("new"), "n1 n2, n1")
	})
}

func TestReplacedTaskThatIsPinnedIsNotSentAwayAndBack(t *testing.T) {
	overSeeds(t, 4, func(t *testing.T, c *cluster) {
		startTogether(c, on("n1"))
		c.addNodes(1, 2)
		c.apply(service("new", "", replaces("old")))
		c.settle()
		expect(t, "old, new", c.nodesOfRuns("old")+", "+c.nodesOfRuns("new"), "n1, n1")
	})
}

func TestReplacerRunsInThePlaceAndTheOtherMovesOnce(t *testing.T) {
	for name, wants := range map[string][]option{
		"beside it": {cpus(1)}, "in its room": {cpus(2)}, "on its port": {port("http", 80)},
		"with a claim": {cpus(2), claims("ids")},
	} {
		for _, bound := range []option{on("n1"), priority(50)} {
			t.Run(name, func(t *testing.T) {
				c := newCluster(t, 1)
				c.addNodes(1, 2)
				c.apply(pool("ids", countOf(2)), service("a", "lingers=3s", wants...))
				c.wait("a")
				c.addNodes(1, 2)
				c.apply(service("b", "", append(wants, bound, replaces("a"))...))
				c.settle()
				expect(t, "a, b", c.nodesOfRuns("a")+", "+c.nodesOfRuns("b"), "n1 n2, n1")
				expect(t, "events of preemption", c.history("task.preempted"), "")

				c.nodes[0].driver.Crash()
				c.settle()
				expect(t, "after the replacer has restarted", c.nodesOfRuns("a")+", "+c.nodesOfRuns("b"),
					"n1 n2, n1 n1")
			})
		}
	}
}

func TestReplacerWaitsRatherThanEvictATaskWithNowhereToGo(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(1, 2)
	c.apply(service("a", "", cpus(2)), service("shadow", "", with("a"), memoryOf(3*gib)))
	c.wait("shadow")
	c.addNodes(1, 2)
	c.apply(service("ballast", "", on("n2"), memoryOf(2*gib)))
	c.wait("ballast")
	c.apply(service("b", "", cpus(2), on("n1"), replaces("a")))
	c.settle()
	expect(t, "while the follower could not come along", c.nodesOfRuns("a")+", "+c.nodesOfRuns("b"), "n1, ")
	expectText(t, c.status("b").Reason, "1 runs a, which cannot move (replaces)")

	c.act(messages.Verb_VERB_REMOVE, "ballast")
	c.settle()
	expect(t, "once it can", c.nodesOfRuns("a")+", "+c.nodesOfRuns("shadow")+", "+c.nodesOfRuns("b"),
		"n1 n2, n1 n2, n1")
}

func TestMoveToANodeThatFailsTheStartIsGivenUp(t *testing.T) {
	overSeeds(t, 3, func(t *testing.T, c *cluster) {
		startTogether(c)
		c.addNodes(1, 2, broken)
		c.apply(service("new", "", replaces("old")))
		c.settle()
		expect(t, "its runs", c.runLog.text("old"), "0/1:failed 0/1:failed 0/1:running")
		expect(t, "tries on the broken node", strings.Count(c.nodesOfRuns("old"), "n2"), 2)
	})
}

func TestRebalanceSaysWhichNodesFailedItsMoves(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(1, 4)
	c.apply(service("web", "", count(4), attempts(1)))
	c.wait("web")
	c.addNodes(1, 4, broken)
	c.rebalanceWeb()
	expect(t, "its nodes", c.hosts("web"), "n1 n1 n1 n1")
	expect(t, "the shortfall", c.status("web").RebalanceShortfall,
		"its tasks fail as they start on n2, so none was moved there")
}

func (c *cluster) rebalanceWeb() {
	c.t.Helper()
	c.act(messages.Verb_VERB_REBALANCE, "web")
	c.settle()
	expect(c.t, "still rebalancing", c.status("web").Rebalancing, false)
}

func TestRebalanceMakesTheFewestMovesAndStartsFirst(t *testing.T) {
	overSeeds(t, 4, func(t *testing.T, c *cluster) {
		c.addNodes(1, 16)
		c.apply(service("web", "", count(10), cpus(1)))
		c.wait("web")
		c.addNodes(2, 16)
		c.addNodes(1, 1)
		neverDown(c, "web", 10)
		c.rebalanceWeb()
		expect(t, "its nodes", c.hosts("web"), "n1 n1 n1 n2 n2 n2 n3 n3 n3 n4")
		expect(t, "runs", len(c.runLog.runs), 10+7)
		c.rebalanceWeb()
		expect(t, "runs after another", len(c.runLog.runs), 10+7)
	})
}

func TestRebalanceEvensOutDomainsBeforeNodes(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(1, 16, labelled("zone", "a"))
	c.apply(service("web", "", count(8), spreadOver("labels.zone")))
	c.wait("web")
	c.addNodes(3, 16, labelled("zone", "a"))
	c.addNodes(1, 16, labelled("zone", "b"))
	c.rebalanceWeb()
	expect(t, "its nodes", c.hosts("web"), "n1 n2 n3 n4 n5 n5 n5 n5")
	expect(t, "runs", len(c.runLog.runs), 8+7)
}

func TestRebalanceNeverRunsTwoTasksWithOneClaimAndSurvivesANewLeader(t *testing.T) {
	overSeeds(t, 4, func(t *testing.T, c *cluster) {
		c.addNodes(1, 16)
		c.apply(pool("ids", countOf(4)), service("web", "lingers=2s", count(4), claims("ids")))
		c.wait("web")
		c.addNodes(3, 16)
		neverDown(c, "web", 3)
		c.act(messages.Verb_VERB_REBALANCE, "web")
		c.world.Advance(time.Second)
		c.restartServer()
		c.settle()
		expect(t, "its nodes", c.hosts("web"), "n1 n2 n3 n4")
		expect(t, "values held", call[*messages.ListPoolsResponse](c, &messages.ListPoolsRequest{}).Pools[0].Held, 4)
		expect(t, "runs", len(c.runLog.runs), 4+3)
	})
}

func TestARebalanceGoesOnWhenTheSuccessorThatItWaitedForIsDeleted(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(1, 4)
	c.apply(service("web", ""))
	c.wait("web")
	c.changeNode(&messages.ChangeNodeRequest{Name: "n1", Verb: messages.NodeVerb_NODE_VERB_DRAIN})
	c.world.Advance(time.Second)
	c.act(messages.Verb_VERB_REBALANCE, "web")
	c.world.Advance(time.Second)
	expect(t, "rebalancing while the successor has no node", c.status("web").Rebalancing, true)

	c.changeNode(&messages.ChangeNodeRequest{Name: "n1", Verb: messages.NodeVerb_NODE_VERB_RESUME})
	c.settle()
	expect(t, "still rebalancing", c.status("web").Rebalancing, false)
}
