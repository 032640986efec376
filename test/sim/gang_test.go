package sim

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/messages"
)

func TestGangHoldsNothingUntilAllOfItFits(t *testing.T) {
	overSeeds(t, 4, func(t *testing.T, c *cluster) {
		c.addNodes(2, 1)
		c.apply(pool("licences", countOf(3)),
			job("train", "takes=1s", gang, count(3), claims("licences"), port("rank", 0)))
		c.settle()
		expect(t, "the reason", c.status("train").Reason,
			"2 of 2 nodes fit, but hold only 2 of its gang of 3, which starts whole; with those placed, "+
				"2 lack CPU (needs 1, the most free is 0 on n1); even when empty the nodes would hold only 2")
		c.apply(job("small", "takes=1s", count(2), claims("licences")))
		c.wait("small")
		expect(t, "runs so far", c.runLog.order(), "small small")

		c.addNodes(1, 1)
		expect(t, "the gang", summary(c.wait("train")), "succeeded: 0 running, 0 waiting, 3 succeeded, 0 failed")
		members := c.runLog.runs[2:]
		slices.SortFunc(members, func(a, b *run) int {
			return strings.Compare(a.env["TROUPE_SLOT"], b.env["TROUPE_SLOT"])
		})
		for _, member := range members {
			expect(t, "its size", member.env["TROUPE_GANG_SIZE"], "3")
			expect(t, "its hosts", member.env["TROUPE_GANG_HOSTS"],
				members[0].node()+","+members[1].node()+","+members[2].node())
			expect(t, "the first slot's port", member.env["TROUPE_GANG_PORT_RANK"], members[0].env["TROUPE_PORT_RANK"])
		}
	})
}

func TestGangWaitsForAPoolWithoutTakingAnyOfIt(t *testing.T) {
	overSeeds(t, 3, func(t *testing.T, c *cluster) {
		c.addNodes(1, 8)
		c.apply(pool("licences", countOf(3)), service("desk", "", claims("licences")))
		c.wait("desk")
		c.apply(job("train", "takes=1s", gang, count(3), claims("licences")),
			job("small", "takes=1s", count(9), claims("licences")))
		c.wait("small")
		expect(t, "the reason", c.status("train").Reason,
			"pool licences has too few of its 3 values free: its gang needs 3 at once")
		c.act(messages.Verb_VERB_STOP, "desk")
		expect(t, "the gang", c.wait("train").Succeeded, 3)
	})
}

func TestGangFailsAndIsRetriedTogether(t *testing.T) {
	overSeeds(t, 8, func(t *testing.T, c *cluster) {
		c.addNodes(2, 2)
		// Members end at different times, so in some seeds one has succeeded before slot 0 fails.
		c.apply(job("train", "takes=1s fails=9 until=3", gang, count(3), attempts(3)),
			job("doomed", "takes=1s fails=9", gang, count(2), attempts(2)))
		expect(t, "on its third attempt", summary(c.wait("train")),
			"succeeded: 0 running, 0 waiting, 3 succeeded, 0 failed")
		expect(t, "its runs", len(c.runLog.of("train")), 9)
		for _, slot := range []string{"0", "1", "2"} {
			expectText(t, c.runLog.text("train"), slot+"/3:ok")
		}
		status := c.wait("doomed")
		expect(t, "without a good attempt", summary(status), "failed: 0 running, 0 waiting, 0 succeeded, 2 failed")
		expectText(t, status.Reason, "slot 0: exit code 1")
	})
}

func TestGangThatLosesANodeStartsAgainWholeAndSpendsNoAttempt(t *testing.T) {
	overSeeds(t, 4, func(t *testing.T, c *cluster) {
		c.addNodes(3, 1)
		c.apply(job("train", "takes=5m", gang, count(2)))
		c.world.Advance(time.Second)
		c.powerOff(c.runLog.runs[0].node())
		expect(t, "the gang", summary(c.wait("train")), "succeeded: 0 running, 0 waiting, 2 succeeded, 0 failed")
		text := c.runLog.text("train")
		expect(t, "killed, stopped, ok", [3]int{
			strings.Count(text, "/1:killed"), strings.Count(text, "/1:stopped"), strings.Count(text, "/1:ok"),
		}, [3]int{1, 1, 2})
		expectText(t, c.history("gang.stopped"), "of its gang ended: its node stopped answering")
	})
}

func TestStreamOfSmallTasksStarvesNoLargeTaskOrGang(t *testing.T) {
	for name, tc := range map[string]struct{ small, large []option }{
		"large task":     {nil, []option{cpus(4)}},
		"gang":           {nil, []option{gang, count(4), cpus(2)}},
		"devices":        {[]option{gpus(500)}, []option{gpus(2000)}},
		"claims":         {[]option{claims("ids")}, []option{gang, count(3), claims("ids")}},
		"claims and CPU": {[]option{claims("ids"), cpus(2)}, []option{gang, count(2), claims("ids"), cpus(4)}},
		"conflict":       {nil, []option{conflicts("stream")}},
	} {
		t.Run(name, func(t *testing.T) {
			overSeeds(t, 3, func(t *testing.T, c *cluster) {
				c.addNodes(2, 4, withGPUs(2))
				c.apply(pool("ids", countOf(3)), job("stream", "takes=2s", append(tc.small, count(5000))...))
				c.world.Advance(20 * time.Second)
				began := c.world.Now()
				c.apply(job("large", "takes=1s", tc.large...))
				c.until("the large one runs", func() bool { return c.runLog.running["large"] > 0 })
				if waited := c.world.Now().Sub(began); waited > 15*time.Second {
					t.Fatalf("it waited for %v, behind tasks of 3 s at most", waited)
				}
				before := len(c.runLog.runs)
				c.world.Advance(20 * time.Second)
				expect(t, "the stream goes on", len(c.runLog.runs) > before+15, true)
			})
		})
	}
}

func TestNothingIsReservedWhileTasksThatCameFirstAreInTheWay(t *testing.T) {
	overSeeds(t, 3, func(t *testing.T, c *cluster) {
		c.addNodes(1, 4)
		c.apply(job("elder", "takes=10m", cpus(2)))
		c.settle()
		c.apply(job("large", "takes=1s", cpus(4)))
		c.settle()
		c.apply(job("small", "takes=1s", count(100)))
		c.world.Advance(2 * time.Minute)
		expect(t, "the small tasks", c.status("small").Succeeded, 100)
		expect(t, "the large one", c.wait("large").Succeeded, 1)
	})
}

func TestReservationIsExplainedAndEndsWithItsHolder(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(1, 4)
	c.apply(job("elder", "takes=5s", cpus(3)))
	c.world.Advance(time.Second)
	c.apply(job("large", "takes=1s", cpus(4)))
	c.world.Advance(time.Second)
	c.apply(job("overtaker", "takes=1h"))
	c.settle()
	c.apply(job("small", "takes=1s", count(50)), service("web", "", cpus(0)))
	c.settle()
	expect(t, "the reason", c.status("small").Reason, "0 of 1 node fit: 1 is kept for large, which has waited longer")
	expect(t, "a service", c.hosts("web"), "n1")
	expectText(t, c.status("large").Reason, "room is kept for it on n1")
	c.act(messages.Verb_VERB_STOP, "large")
	expect(t, "afterwards", c.wait("small").Succeeded, 50)
}

func TestPreemptionStopsTheFewestAndLowestAndStartsAfterThem(t *testing.T) {
	overSeeds(t, 4, func(t *testing.T, c *cluster) {
		c.addNodes(3, 4)
		c.apply(service("mid", "", on("n1"), priority(30), cpus(4)),
			service("crumbs", "", on("n2"), priority(10), cpus(1), count(4)),
			job("slab", "takes=1h lingers=5s", on("n3"), priority(10), cpus(2)),
			service("bits", "", on("n3"), priority(10), cpus(1), count(2)))
		c.settle()
		c.apply(service("polite", "", priority(90), cpus(2)), service("peer", "", priority(19), cpus(2), preempting))
		c.settle()
		expect(t, "without asking, or by nine points", c.history("task.preempted"), "")
		expectText(t, strings.Join(c.why("polite").Remedies, "\n"), "set preempt: true")
		c.act(messages.Verb_VERB_REMOVE, "polite")

		c.apply(service("urgent", "", priority(40), cpus(2), preempting))
		c.world.Advance(4 * time.Second)
		expect(t, "the victims", c.history("task.preempted"),
			"slab: slot 0 on n3 is stopped to make room for urgent, whose priority is 40")
		expect(t, "while the victim lingers", c.hosts("urgent"), "")
		expectText(t, c.tasks("urgent")[0].Reason, "of slab has stopped")
		c.world.Advance(2 * time.Second)
		expect(t, "afterwards", c.hosts("urgent"), "n3")
		expect(t, "the victim's job", summary(c.status("slab")), "waiting: 0 running, 1 waiting, 0 succeeded, 0 failed")
	})
}

func TestOneVictimServesTwoTasksAndAPreemptingGangStartsTogether(t *testing.T) {
	overSeeds(t, 4, func(t *testing.T, c *cluster) {
		c.addNodes(3, 4)
		c.apply(service("slow", "lingers=5s", on("n1"), priority(10), cpus(4)),
			service("quick", "", on("n2"), priority(10), cpus(4)),
			service("spared", "", on("n3"), priority(20), cpus(4)))
		c.settle()
		c.apply(job("train", "takes=1s", gang, count(4), cpus(2), preempting))
		c.world.Advance(4 * time.Second)
		expect(t, "while one victim lingers", c.hosts("train"), "")
		expect(t, "the gang", c.wait("train").Succeeded, 4)
		expect(t, "victims", strings.Count(c.history("task.preempted"), "slot 0"), 2)
		expect(t, "the one of higher priority", c.runLog.text("spared"), "0/1:running")
	})
}

func TestReservationWidensWhileALongTaskHoldsItUp(t *testing.T) {
	overSeeds(t, 6, func(t *testing.T, c *cluster) {
		c.addNodes(3, 4)
		c.apply(job("stream", "takes=2s", count(5000)))
		c.world.Advance(10 * time.Second)
		c.apply(job("large", "takes=1s", cpus(4)),
			job("long", "takes=1h", count(2), conflicts("long"), where("node.name != n3")))
		c.world.Advance(20 * time.Second)
		expect(t, "the large task", c.status("large").Succeeded, 1)
	})
}

func TestGangThatOutgrowsItsPoolNeverFits(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(1, 4)
	c.apply(pool("ids", countOf(1)), job("train", "takes=1s", gang, count(2), claims("ids")))
	c.settle()
	why := c.why("train")
	expect(t, "never fits", why.Status.Waits[0].NeverFits, true)
	expect(t, "the remedy", why.Remedies[0], "enlarge pool ids to 2 values, or make the gang smaller")
}

func TestPreemptionCountsWhatEndsWithAVictim(t *testing.T) {
	t.Run("followers", func(t *testing.T) {
		c := newCluster(t, 1)
		c.addNodes(2, 4)
		c.apply(service("cache", "", on("n1"), priority(10), cpus(2)),
			service("api", "", with("cache"), priority(100), cpus(1)),
			service("filler", "", on("n2"), priority(20), cpus(4)))
		c.settle()
		c.apply(service("mid", "", cpus(3), preempting))
		c.settle()
		expect(t, "mid, api", c.hosts("mid")+", "+c.nodesOfRuns("api"), "n2, n1")
	})
	t.Run("gang", func(t *testing.T) {
		c := newCluster(t, 1)
		c.addNodes(3, 4)
		c.apply(service("solo", "", on("n1"), priority(10), cpus(4)),
			job("low", "", gang, count(2), where("node.name != n1"), priority(10), cpus(4)))
		c.settle()
		c.apply(job("high", "", gang, count(2), cpus(4), preempting))
		c.settle()
		expect(t, "high, solo", c.hosts("high")+", "+c.runLog.text("solo"), "n2 n3, 0/1:running")
	})
}
