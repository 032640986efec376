package sim

import (
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/messages"
)

// crashesLate exits with 1 after 6 to 9 seconds.
const crashesLate = "takes=6s fails=1"

func release(name string) option {
	return func(d *messages.ServiceDeclaration) { d.Spec.Template.Env = map[string]string{"RELEASE": name} }
}

// started counts the runs that there have been of a release.
func (c *cluster) started(release string) (runs int) {
	for _, r := range c.runLog.runs {
		if r.env["RELEASE"] == release {
			runs++
		}
	}
	return runs
}

// releases lists those that a service runs now, in order.
func (c *cluster) releases(service string) (names []string) {
	for _, r := range c.runLog.runningOf(service) {
		names = append(names, r.env["RELEASE"])
	}
	slices.Sort(names)
	return names
}

func (c *cluster) expectReleases(service string, want ...string) {
	c.t.Helper()
	if got := c.releases(service); !slices.Equal(got, want) {
		c.t.Fatalf("%s runs %v, want %v: %v", service, got, want, c.tasks(service))
	}
}

func TestAReleaseThatCrashesLateIsTriedOnOneSlotAndRolledBack(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		replicas uint32
		policy   *messages.UpdatePolicy
		fewest   int
	}{
		"by default":            {3, nil, 3},
		"two at a time":         {3, &messages.UpdatePolicy{Parallelism: new(uint32(2))}, 3},
		"all at once":           {3, &messages.UpdatePolicy{Parallelism: new(uint32(0))}, 3},
		"stop-first":            {3, &messages.UpdatePolicy{Order: messages.UpdateOrder_UPDATE_ORDER_STOP_FIRST}, 2},
		"a single replica":      {1, nil, 0},
		"a single, start-first": {1, startFirst, 1},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 1)
			c.addNodes(2, 4)
			c.apply(service("web", "", count(test.replicas), release("good"), updated(test.policy)))
			c.wait("web")
			c.apply(service("web", crashesLate, count(test.replicas), release("bad"), updated(test.policy)))
			if fewest := c.fewestServing(30 * time.Second); fewest < test.fewest {
				t.Errorf("only %d served", fewest)
			}
			expect(t, "the rollout", c.status("web").Rollout.GetState(),
				messages.RolloutState_ROLLOUT_STATE_ROLLED_BACK)
			expect(t, "runs of the bad release", c.started("bad"), 1)
			c.expectReleases("web", slices.Repeat([]string{"good"}, int(test.replicas))...)
		})
	}
}

func TestOnlyTheFirstTaskWaitsAndThatIsNotHeldAgainstTheDeadline(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	c.addNodes(1, 4)
	policy := updated(&messages.UpdatePolicy{
		Deadline: durationpb.New(5 * time.Second), MinHealthy: durationpb.New(time.Minute),
	})
	c.apply(service("web", "", count(3), release("1"), checked("ready=2s"), policy))
	c.wait("web")
	c.apply(service("web", "", count(3), release("2"), checked("ready=2s"), policy))
	c.world.Advance(61 * time.Second)
	c.expectReleases("web", "1", "1", "1", "2")
	c.world.Advance(12 * time.Second)
	c.expectReleases("web", "2", "2", "2")
	expect(t, "readiness", c.status("web").Readiness, messages.Readiness_READINESS_READY)
}

func TestATaskThatFailsAfterMinHealthyStillFailsAnUpdateThatIsGoingOn(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	c.addNodes(1, 4)
	policy := updated(&messages.UpdatePolicy{MinHealthy: durationpb.New(2 * time.Second)})
	c.apply(service("web", "", count(12), release("good"), policy))
	c.wait("web")
	c.apply(service("web", crashesLate, count(12), release("bad"), policy))
	c.world.Advance(time.Minute)
	expect(t, "the rollout", c.status("web").Rollout.GetState(), messages.RolloutState_ROLLOUT_STATE_ROLLED_BACK)
	c.expectReleases("web", slices.Repeat([]string{"good"}, 12)...)
}

func TestANewLeaderGoesOnWaitingForTheFirstTask(t *testing.T) {
	t.Parallel()
	c := newThreeServers(t, 1)
	c.addNodes(2, 4)
	policy := updated(&messages.UpdatePolicy{Parallelism: new(uint32(0))})
	c.apply(service("web", "", count(3), release("good"), policy))
	c.wait("web")
	c.apply(service("web", crashesLate, count(3), release("bad"), policy))
	c.world.Advance(3 * time.Second)
	c.lead(c.members[1])
	c.world.Advance(30 * time.Second)
	expect(t, "runs of the bad release", c.started("bad"), 1)
	c.expectReleases("web", "good", "good", "good")
}

func TestAChangeInPlaceDoesNotCutTheFirstTasksTimeShort(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	c.addNodes(1, 4)
	c.apply(service("web", "", count(2), release("1")))
	c.wait("web")
	c.apply(service("web", "", count(2), release("2")))
	c.world.Advance(2 * time.Second)
	c.apply(service("web", "", count(2), release("2"), cpus(1)))
	c.world.Advance(5 * time.Second)
	c.expectReleases("web", "1", "1", "2")
	c.wait("web")
	c.expectReleases("web", "2", "2")
}

func TestAFirstTaskThatCrashesAfterAChangeInPlaceFailsTheUpdate(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	c.addNodes(1, 4)
	c.apply(service("web", "", count(2), release("good")))
	c.wait("web")
	c.apply(service("web", crashesLate, count(2), release("bad")))
	c.world.Advance(2 * time.Second)
	c.apply(service("web", crashesLate, count(2), release("bad"), cpus(1)))
	c.world.Advance(time.Minute)
	expect(t, "runs of the bad release", c.started("bad"), 1)
	c.expectReleases("web", "good", "good")
}

func TestAFirstTaskThatIsLostIsFollowedByAnotherThatIsTried(t *testing.T) {
	t.Parallel()
	for script, want := range map[string]string{crashesLate: "old", "": "new"} {
		t.Run("the "+want+" release stays", func(t *testing.T) {
			c := newCluster(t, 1)
			n := c.addNode(4)
			c.apply(service("worker", "", release("old")))
			c.wait("worker")
			c.apply(service("worker", script, release("new")))
			c.world.Advance(2 * time.Second)
			c.expectReleases("worker", "new")
			n.stop()
			n.driver.Reboot()
			n.start()
			c.world.Advance(2 * time.Minute)
			expect(t, "runs of the new release", c.started("new"), 2)
			expect(t, "the update is under way", c.status("worker").Rollout.Active(), false)
			c.expectReleases("worker", want)
		})
	}
}

func TestAFirstTaskDoesNotTakeOverWhileItsNodeIsSilent(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	nodes := []*node{c.addNode(4), c.addNode(4)}
	policy := updated(&messages.UpdatePolicy{Parallelism: new(uint32(0))})
	c.apply(service("web", "", count(2), release("1"), policy))
	c.wait("web")
	c.apply(service("web", "", count(2), release("2"), policy))
	c.world.Advance(5 * time.Second)
	runs := c.runLog.runningOf("web")
	tried := runs[slices.IndexFunc(runs, func(r *run) bool { return r.env["RELEASE"] == "2" })].node()
	silent := nodes[slices.IndexFunc(nodes, func(n *node) bool { return n.name == tried })]
	silent.stop()
	c.world.Advance(10 * time.Second)
	c.expectReleases("web", "1", "1", "2")
	silent.start()
	c.wait("web")
	c.expectReleases("web", "2", "2")
	expect(t, "runs of release 2", c.started("2"), 2)
}

func TestRollbacksAndDrainsDoNotWaitForMinHealthy(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	c.addNodes(2, 4)
	policy := updated(&messages.UpdatePolicy{MinHealthy: durationpb.New(time.Minute)})
	c.apply(service("web", "", count(2), release("1"), policy))
	c.wait("web")
	c.apply(service("web", "", count(2), release("2"), policy))
	c.wait("web")
	c.act(messages.Verb_VERB_ROLLBACK, "web")
	c.world.Advance(5 * time.Second)
	c.expectReleases("web", "1", "1")

	// The update tries slot 0, and the other slot's node is drained meanwhile.
	c.apply(service("web", "", count(2), release("3"), policy))
	c.world.Advance(2 * time.Second)
	runs := c.runLog.runningOf("web")
	drained := runs[slices.IndexFunc(runs, func(r *run) bool { return r.env["TROUPE_SLOT"] == "1" })].node()
	c.changeNode(&messages.ChangeNodeRequest{Name: drained, Verb: messages.NodeVerb_NODE_VERB_DRAIN})
	c.world.Advance(5 * time.Second)
	left := slices.ContainsFunc(c.runLog.runningOf("web"), func(r *run) bool { return r.node() == drained })
	expect(t, "a task is left on the drained node", left, false)
	expect(t, "the rollout", c.status("web").Rollout.GetState(), messages.RolloutState_ROLLOUT_STATE_UPDATING)
}

func TestALowerMemoryLimitIsRolledOutOneTaskAtATime(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	c.addNodes(1, 4)
	c.apply(service("web", "", count(3), memoryOf(64<<20)))
	c.wait("web")
	c.apply(service("web", "", count(3), memoryOf(128<<20)))
	c.wait("web")
	expect(t, "runs after a higher limit", len(c.runLog.runs), 3)
	c.apply(service("web", "", count(3), memoryOf(32<<20)))
	c.wait("web")
	expect(t, "runs after a lower limit", len(c.runLog.runs), 6)
	expect(t, "the most at once", c.runLog.most["web"], 4)
}
