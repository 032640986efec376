package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/messages"
)

func TestTaskOfAVanishedNodeIsPlacedOnOneThatIsAlive(t *testing.T) {
	overSeeds(t, 2, func(t *testing.T, c *cluster) {
		c.addNodes(1, 2)
		c.apply(service("web", ""))
		c.wait("web")
		c.addNodes(1, 2)
		c.powerOff("n1")
		c.settle()
		expect(t, "its runs", c.nodesOfRuns("web"), "n1 n2")
		expect(t, "the first task", c.tasks("web")[0].State, messages.TaskState_TASK_STATE_LOST)
	})
}

func TestOnlyAChangeOfTargetDisturbsAPlacedTask(t *testing.T) {
	overSeeds(t, 3, func(t *testing.T, c *cluster) {
		c.addNodes(3, 1)
		c.apply(pool("ids", countOf(1)), service("web", "", loaded, cpus(1), port("http", 0), claims("ids")),
			job("then", "takes=1s", after("web")))
		expect(t, "once loaded", c.wait("web").Readiness, messages.Readiness_READINESS_READY)
		expect(t, "the service", summary(c.status("web")), "loaded: 0 running, 0 waiting, 0 succeeded, 0 failed")
		expectText(t, c.status("then").Reason, "waits for web, which is loaded")
		first := c.tasks("web")[0]
		c.settle()
		expect(t, "runs while loaded", c.runLog.order(), "")

		c.act(messages.Verb_VERB_START, "web")
		c.wait("web")
		c.settle()
		settled := c.version()
		c.settle()
		expect(t, "the version while it runs", c.version(), settled)

		c.act(messages.Verb_VERB_LOAD, "web")
		c.wait("web")
		expect(t, "runs once loaded again", c.runLog.text("web"), "0/1:stopped")
		c.act(messages.Verb_VERB_START, "web")
		c.wait("web")
		expect(t, "its nodes", c.nodesOfRuns("web"), first.Node+" "+first.Node)
		again := c.runLog.runningOf("web")[0].env
		expect(t, "its port and claim", again["TROUPE_PORT_HTTP"]+" "+again["TROUPE_CLAIM_IDS"],
			fmt.Sprint(first.Ports[0].Number, " 0"))

		c.act(messages.Verb_VERB_STOP, "web")
		c.settle()
		expect(t, "live tasks once stopped", c.status("web").Live, 0)
	})
}

func TestTheNodeWithFewerTasksComesFirst(t *testing.T) {
	overSeeds(t, 4, func(t *testing.T, c *cluster) {
		c.addNodes(2, 2)
		c.apply(service("a", "", on("n1"), count(5)), service("b", "", on("n2"), count(2)))
		c.settle()
		c.apply(service("web", ""))
		c.wait("web")
		expect(t, "its node", c.hosts("web"), "n2")
	})
}

func TestANodeMustMeetEveryConstraintAndGoOnMeetingIt(t *testing.T) {
	overSeeds(t, 2, func(t *testing.T, c *cluster) {
		c.addNodes(1, 2, labelled("groups", "ping"))
		c.addNodes(1, 2, labelled("groups", "ping", "region", "us-east-1"))
		c.apply(service("either", "", on("n1"), where("labels.groups in (ping, pong)")),
			service("both", "", where("labels.region == us-east-1", "labels.groups == pong")))
		c.settle()
		expect(t, "either", c.hosts("either"), "n1")
		expect(t, "both", c.status("both").Reason, "0 of 2 nodes fit: 2 fail labels.groups == pong")

		c.label("n2", "groups", "pong")
		c.label("n1", "groups", "pang")
		c.settle()
		expect(t, "both, after the labels changed", c.hosts("both"), "n2")
		expect(t, "either, after that", c.hosts("either"), "")
		expect(t, "the event", c.history("task.evicted"),
			`either: slot 0 on n1 is stopped: n1 fails labels.groups in (ping, pong) (it has "pang")`)
	})
}

func TestGlobalJobRunsOnlyWhereItsConstraintsHold(t *testing.T) {
	overSeeds(t, 2, func(t *testing.T, c *cluster) {
		c.addNodes(3, 2)
		c.apply(job("sweep", "takes=1s", global, where("node.name == n1")))
		expect(t, "the job", summary(c.wait("sweep")), "succeeded: 0 running, 0 waiting, 1 succeeded, 0 failed")
		expect(t, "its runs", c.nodesOfRuns("sweep"), "n1")
	})
}

func TestADependentNeedsAllItsPartners(t *testing.T) {
	overSeeds(t, 6, func(t *testing.T, c *cluster) {
		c.addNodes(4, 2)
		c.apply(service("ping", ""), service("unit", "", with("ping", "pong")))
		c.settle()
		expect(t, "beside ping alone", c.hosts("unit"), "")
		expectText(t, c.wait("unit").Reason, "runs only beside pong (with), which does not exist")
		c.apply(service("pong", ""))
		c.settle()
		expect(t, "beside both", c.hosts("unit")+" "+c.hosts("pong"), c.hosts("ping")+" "+c.hosts("ping"))
	})
}

func TestPartnersArePlacedWhereBothFitWhateverElseIsApplied(t *testing.T) {
	overSeeds(t, 12, func(t *testing.T, c *cluster) {
		c.addNodes(3, 2)
		c.addNodes(2, 4)
		c.apply(service("web-a", "", cpus(3), with("cache-a")), service("cache-a", "", cpus(1)),
			service("cache-b", "", cpus(1)), service("web-b", "", cpus(3), with("cache-b")))
		c.apply(service("other", "", cpus(1), count(5)))
		c.settle()
		expect(t, "the followers", c.hosts("web"), "n4 n5")
		expect(t, "the others", len(c.runLog.runningOf("other")), 5)
	})
}

func TestConflictsHoldWhicheverSideDeclaresThem(t *testing.T) {
	for _, tc := range []struct{ resident, newcomer []option }{
		{resident: []option{conflicts("foo@*.service")}}, {newcomer: []option{conflicts("ba[rz]")}},
	} {
		c := newCluster(t, 1)
		c.addNodes(1, 2)
		c.apply(service("bar", "", tc.resident...))
		c.wait("bar")
		c.apply(service("foo@12.service", "", tc.newcomer...))
		c.settle()
		expect(t, "the newcomer", c.status("foo@12.service").Reason, "0 of 1 node fit: 1 runs bar (conflicts)")
		c.apply(service("bar", ""), service("foo@12.service", ""))
		c.wait("foo@12.service")
		expect(t, "once the rule is dropped", c.runLog.order(), "bar foo@12.service")
	}
}

func TestDroppingARunningServicesRuleWakesWhatItKeptOut(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(1, 2)
	c.apply(service("bar", "", conflicts("foo")))
	c.wait("bar")
	c.apply(service("foo", ""))
	c.settle()
	c.apply(service("bar", ""))
	expect(t, "the service", summary(c.wait("foo")), "running: 1 running, 0 waiting, 0 succeeded, 0 failed")
}

func TestLoserOfANewConflictIsTheLowerPriorityAndThenTheYounger(t *testing.T) {
	for loser, young := range map[string]uint32{"young": 50, "old": 51} {
		c := newCluster(t, 1)
		c.addNodes(1, 2)
		c.apply(service("old", ""))
		c.wait("old")
		c.apply(service("young", "", priority(young)))
		c.wait("young")
		c.apply(service("old", "", conflicts("young")))
		c.settle()
		expect(t, "those that run", len(c.runLog.runningOf("")), 1)
		expectText(t, c.history("task.evicted"), loser+": slot 0 on n1 is stopped: it conflicts with")
	}
}

func TestThreeOfFiveConflictingTasksRunAndTheRestSayWhy(t *testing.T) {
	overSeeds(t, 8, func(t *testing.T, c *cluster) {
		c.addNodes(3, 2)
		var parts []part
		for i := range 5 {
			parts = append(parts,
				service(fmt.Sprintf("a@%d.service", i), "", conflicts("a@*.service", fmt.Sprintf("b@%d.service", i))))
		}
		c.apply(parts...)
		check := func() {
			c.settle()
			expect(t, "their nodes", c.hosts("a@"), "n1 n2 n3")
			waiting := 0
			for i := range 5 {
				if status := c.status(fmt.Sprintf("a@%d.service", i)); status.Running == 0 {
					waiting++
					expectText(t, status.Reason, "0 of 3 nodes fit: 1 runs a@")
				}
			}
			expect(t, "those that wait", waiting, 2)
		}
		check()
		first := c.runLog.runningOf("a@")[0]
		conflicting := "b" + strings.TrimPrefix(first.service(), "a")
		c.apply(service(conflicting, "", on(first.node())))
		c.settle()
		expect(t, "the second pattern", c.hosts(conflicting), "")

		c.act(messages.Verb_VERB_REMOVE, conflicting)
		c.powerOff("n2").start()
		check()
	})
}

func TestAPairMovesTogetherWhenItsNodeLeaves(t *testing.T) {
	overSeeds(t, 6, func(t *testing.T, c *cluster) {
		c.addNodes(3, 4)
		var parts []part
		for _, pair := range []string{"0", "1", "2"} {
			parts = append(parts, service("follower"+pair, "", with("leader"+pair)), service("leader"+pair, ""))
		}
		c.apply(parts...)
		together := func() {
			c.settle()
			for _, pair := range []string{"0", "1", "2"} {
				expect(t, "pair "+pair, len(c.runLog.runningOf("leader"+pair)), 1)
				expect(t, "pair "+pair, c.hosts("follower"+pair), c.hosts("leader"+pair))
			}
		}
		together()
		expect(t, "the leaders", c.hosts("leader"), "n1 n2 n3")
		c.powerOff(c.hosts("leader1"))
		together()
		expect(t, "all runs", len(c.runLog.runs), 8)
	})
}

func TestDependentOutlastsItsPartnersRestartAndFollowsItsMove(t *testing.T) {
	overSeeds(t, 4, func(t *testing.T, c *cluster) {
		c.addNodes(1, 4, labelled("disk", "ssd"))
		c.apply(service("cache", "", where("labels.disk == ssd"), cpus(1)), service("web", "", with("cache"), cpus(2)))
		c.wait("web")
		c.addNodes(1, 2, labelled("disk", "ssd"))
		c.addNodes(1, 3, labelled("disk", "ssd"))
		c.act(messages.Verb_VERB_RESTART, "cache")
		c.settle()
		expect(t, "after a restart", c.nodesOfRuns("cache")+", "+c.nodesOfRuns("web"), "n1 n1, n1")

		c.label("n1", "disk", "hdd")
		c.world.Advance(time.Second)
		expect(t, "after a move", c.nodesOfRuns("cache")+", "+c.nodesOfRuns("web"), "n1 n1 n3, n1 n3")
		expectText(t, c.history("task.evicted"), "web: slot 0 on n1 is stopped: cache has left n1 (with)")

		c.act(messages.Verb_VERB_REMOVE, "cache")
		c.world.Advance(time.Second)
		expect(t, "without its partner", c.hosts("web"), "")
	})
}

func TestAGlobalServiceStaysOffTheNodesOfAConflictingOne(t *testing.T) {
	overSeeds(t, 2, func(t *testing.T, c *cluster) {
		c.addNodes(3, 2)
		c.apply(service("g0", "", global))
		c.wait("g0")
		c.apply(service("g1", "", global, conflicts("g0")))
		c.settle()
		expect(t, "all runs", c.runLog.order(), "g0 g0 g0")
		expect(t, "the reason", c.status("g1").Reason, "0 of 3 nodes fit: 3 run g0 (conflicts)")
	})
}

func TestReplicasAndAConflictingGlobalServiceInEitherOrder(t *testing.T) {
	replicas, everywhere := service("web", "", count(3)), service("logs", "", global, conflicts("web"))
	for want, order := range map[string][]part{
		"3 web, 2 logs": {replicas, everywhere}, "0 web, 5 logs": {everywhere, replicas},
	} {
		c := newCluster(t, 1)
		c.addNodes(5, 2)
		for _, next := range order {
			c.apply(next)
			c.settle()
		}
		web, logs := c.status("web"), c.status("logs")
		expect(t, "tasks", fmt.Sprintf("%d web, %d logs", web.Running, logs.Running), want)
		expectText(t, web.Reason+logs.Reason, "(conflicts)")
		expect(t, "runs", len(c.runLog.runs), 5)
	}
}

func TestJobsThatAvoidEachOtherLieEvenly(t *testing.T) {
	overSeeds(t, 8, func(t *testing.T, c *cluster) {
		c.addNodes(3, 8)
		parts := []part{service("x", "", on("n1"), cpus(2)), service("y", "", on("n2"), cpus(1))}
		for i := range 5 {
			parts = append(parts, job(fmt.Sprint("batch", i), "", avoid("batch*")))
		}
		c.apply(parts...)
		c.settle()
		var shares []int
		for _, n := range c.nodes {
			shares = append(shares, strings.Count(c.hosts("batch"), n.name))
		}
		slices.Sort(shares)
		expect(t, "their shares", fmt.Sprint(shares), "[1 2 2]")
	})
}

func TestSpreadEvensOutTheDomainsAndLeavesUnlabelledNodesForLast(t *testing.T) {
	overSeeds(t, 3, func(t *testing.T, c *cluster) {
		c.addNodes(3, 4, labelled("zone", "a"))
		c.addNodes(1, 4, labelled("zone", "b"))
		c.addNodes(1, 4)
		c.apply(service("web", "", count(6), cpus(1), spreadOver("labels.zone")))
		c.wait("web")
		expect(t, "six", c.hosts("web"), "n1 n2 n3 n4 n4 n4")
		c.apply(service("web", "", count(17), cpus(1), spreadOver("labels.zone")))
		c.wait("web")
		expect(t, "on the node without a zone", strings.Count(c.hosts("web"), "n5"), 1)
	})
}

func TestAHundredJobsShareTenDevicesOrPorts(t *testing.T) {
	for name, tc := range map[string]struct {
		wants  option
		nodes  int
		reason string
	}{
		"devices": {gpus(1000), 2, "2 lack gpu (needs 1, the most free is 0 on n1)"},
		"ports":   {port("http", 8080), 10, "10 have port 8080 in use"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 1)
			c.addNodes(tc.nodes, 200, withGPUs(5))
			var parts []part
			for i := range 100 {
				parts = append(parts, job(fmt.Sprint("train", i), "takes=10m", tc.wants))
			}
			c.apply(parts...)
			c.settle()
			booked := map[string]bool{}
			for _, r := range c.runLog.runningOf("train") {
				booked[r.node()+r.env["TROUPE_DEVICES_GPU"]] = true
				expect(t, "the cards that it sees", r.env["CUDA_VISIBLE_DEVICES"], r.env["TROUPE_DEVICES_GPU"])
			}
			expect(t, "runs, and what they hold", [2]int{len(c.runLog.runs), len(booked)}, [2]int{10, 10})
			for i := range 100 {
				if status := c.status(fmt.Sprint("train", i)); status.Running == 0 {
					expectText(t, status.Reason, tc.reason)
				}
			}

			queues := func() *messages.Queues {
				return call[*messages.GetQueuesResponse](c, &messages.GetQueuesRequest{}).Queues
			}
			before := queues()
			c.settle()
			expect(t, "parked, and plans judged meanwhile", [2]uint64{
				queues().ServicesParked, queues().PlansJudged - before.PlansJudged,
			}, [2]uint64{90, 0})
			c.apply(job("other", "takes=1s"))
			expect(t, "another job", c.wait("other").Succeeded, 1)
			cards, set := c.runLog.runs[10].env["CUDA_VISIBLE_DEVICES"]
			expect(t, "it sees no card", cards == "" && set, true)
		})
	}
}

func TestReplicasSettleOnGoodNodesAndDelaysGrowToACap(t *testing.T) {
	overSeeds(t, 3, func(t *testing.T, c *cluster) {
		c.addNodes(2, 8)
		c.addNodes(1, 8, broken)
		c.apply(service("web", "", count(6), cpus(1)))
		c.world.Advance(2 * time.Second)
		expect(t, "the replicas", c.hosts("web"), "n1 n1 n1 n2 n2 n2")
		expectText(t, strings.Join(c.why("web").Nodes[2].Reasons, "; "), "has just failed")

		var starts []time.Time
		c.runLog.check = func(*run) { starts = append(starts, c.world.Now()) }
		c.apply(service("doomed", "takes=1ms fails=1"))
		c.world.Advance(10 * time.Minute)
		for i, delay := 1, 100*time.Millisecond; i < len(starts); i, delay = i+1, min(2*delay, time.Minute) {
			expect(t, "a delay", starts[i].Sub(starts[i-1]).Round(50*time.Millisecond), delay)
		}
		expect(t, "starts in ten minutes", len(starts), 19)
	})
}

func TestABrokenNodeDoesNotSwallowAJobWhileTheOthersAreFull(t *testing.T) {
	overSeeds(t, 4, func(t *testing.T, c *cluster) {
		c.addNodes(2, 2)
		c.addNodes(1, 2, broken)
		c.apply(job("render", "takes=1s", count(60)))
		status := c.wait("render")
		if status.Failed > 6 || status.Succeeded+status.Failed != 60 {
			t.Fatalf("%s, of which the broken node should have had its first three rounds at most", summary(status))
		}

		// One that fails everywhere is the job's own fault, and nothing waits.
		began := c.world.Now()
		c.apply(job("doomed", "takes=1ms fails=1", count(100)))
		expect(t, "a job that always fails", c.wait("doomed").Failed, 100)
		expect(t, "it took under a second", c.world.Now().Sub(began) < time.Second, true)
	})
}

func TestABrokenNodeDoesNotSwallowAJobThatHasTriedNoOther(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(2, 2)
	c.apply(job("busy", "takes=8s", count(4)))
	c.addNodes(1, 2, broken)
	c.apply(job("render", "takes=200ms", count(60), attempts(3)))
	expect(t, "the job", c.wait("render").Succeeded, 60)
}

func TestOthersFailuresCostANodeOnlyTies(t *testing.T) {
	overSeeds(t, 4, func(t *testing.T, c *cluster) {
		c.addNodes(2, 8)
		for _, name := range []string{"a", "b", "c"} {
			c.apply(job(name, "takes=1ms fails=1", on("n1")))
			c.wait(name)
		}
		c.apply(service("web", "", count(5)))
		c.wait("web")
		expect(t, "its nodes", c.hosts("web"), "n1 n1 n2 n2 n2")
	})
}

func TestRestartedPartnerGoesWhereAllItsDependentsFit(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(1, 4)
	c.apply(service("db", "", cpus(1)), service("f1", "", cpus(1), with("db")), service("hog", "", cpus(2), on("n1")))
	c.addNodes(1, 4)
	c.apply(service("f2", "", cpus(2), with("db")))
	c.settle()
	expectText(t, strings.Join(c.why("f2").Remedies, "\n"), "restart it")
	c.act(messages.Verb_VERB_RESTART, "db")
	c.settle()
	expect(t, "db and its followers", c.hosts("db")+" "+c.hosts("f"), "n2 n2 n2")
}
