package sim

import (
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/messages"
)

func checked(words ...string) option {
	return func(d *messages.ServiceDeclaration) {
		command := &messages.Command{Argv: append([]string{"check"}, words...)}
		d.Spec.Template.Health = &messages.HealthCheck{Probe: &messages.HealthCheck_Command{Command: command}}
	}
}

func updated(policy *messages.UpdatePolicy) option {
	return func(d *messages.ServiceDeclaration) { d.Spec.Update = policy }
}

var startFirst = &messages.UpdatePolicy{Order: messages.UpdateOrder_UPDATE_ORDER_START_FIRST}

// serving lists the IDs of web's tasks that may get traffic.
func (c *cluster) serving() (ids []uint64) {
	for _, task := range c.tasks("web") {
		if (&messages.Task{State: task.State, Desired: task.Desired, Health: task.Health}).Serving() {
			ids = append(ids, task.Id)
		}
	}
	return ids
}

// fewestServing watches web for a time.
func (c *cluster) fewestServing(span time.Duration) int {
	fewest := len(c.serving())
	for end := c.world.Now().Add(span); c.world.Now().Before(end); c.world.Advance(50 * time.Millisecond) {
		fewest = min(fewest, len(c.serving()))
	}
	return fewest
}

func TestOnlyAHealthyTaskSatisfiesAfterAndASickOneIsReplaced(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	c.addNodes(1, 4)
	c.apply(service("db", "", checked("ready=10s", "sick=1m")), service("web", "", after("db")))
	c.world.Advance(9 * time.Second)
	expectText(t, c.status("web").Reason, "waits for db to be healthy (0 of 1 pass their check)")
	expectText(t, c.tasks("db")[0].Reason, "its health check has yet to pass: its command exited with code 1")
	c.world.Advance(3 * time.Second)
	expect(t, "web's tasks", c.status("web").Running, 1)

	c.world.Advance(57 * time.Second)
	expect(t, "after two failures", c.tasks("db")[0].Health, messages.Health_HEALTH_UNHEALTHY)
	c.world.Advance(20 * time.Second)
	tasks := c.tasks("db")
	expect(t, "after three", tasks[0].State, messages.TaskState_TASK_STATE_FAILED)
	expectText(t, tasks[0].Reason, "it failed 3 health checks in a row: its command exited with code 1")
	expect(t, "its replacement", tasks[1].Health, messages.Health_HEALTH_HEALTHY)
}

func TestRestartOfAnAgentCostsNoTaskItsHealth(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	n := c.addNode(4)
	c.apply(service("web", "", checked("ready=2s")))
	c.wait("web")
	n.stop()
	n.start()
	expect(t, "the fewest that served", c.fewestServing(20*time.Second), 1)
	expect(t, "runs", len(c.runLog.runs), 1)
}

func TestDrainKeepsASingleReplicaUp(t *testing.T) {
	t.Parallel()
	for order, fewest := range map[messages.UpdateOrder]int{
		messages.UpdateOrder_UPDATE_ORDER_UNSPECIFIED: 1, messages.UpdateOrder_UPDATE_ORDER_STOP_FIRST: 0,
	} {
		c := newCluster(t, 1)
		c.addNodes(2, 4)
		c.apply(service("web", "", checked("ready=10s"), updated(&messages.UpdatePolicy{Order: order})))
		c.wait("web")
		from := c.tasks("web")[0].Node
		c.changeNode(&messages.ChangeNodeRequest{Name: from, Verb: messages.NodeVerb_NODE_VERB_DRAIN})
		expect(t, "the fewest that served", c.fewestServing(20*time.Second), fewest)
		if runs := c.runLog.runningOf("web"); len(runs) != 1 || runs[0].node() == from {
			t.Errorf("%v: it has not moved off %s: %v", order, from, c.tasks("web"))
		}
	}
}

func TestUpdateWithNoRoomForASecondTaskFinishes(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	c.addNodes(2, 4)
	c.apply(service("web", "", count(2), conflicts("web"), checked("ready=3s")))
	c.wait("web")
	c.apply(service("web", "v=2", count(2), conflicts("web"), checked("ready=3s")))
	expect(t, "the fewest that served", c.fewestServing(20*time.Second), 1)
	status := c.status("web")
	expect(t, "updated", status.Updated, 2)
	expect(t, "readiness", status.Readiness, messages.Readiness_READINESS_READY)
	expect(t, "the most at once", c.runLog.most["web"], 2)
}

func TestUpdateKeepsEachSlotOnItsNode(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	c.addNodes(4, 16)
	c.apply(service("web", "", count(10), cpus(1)))
	c.wait("web")
	c.addNodes(4, 16)
	c.apply(service("web", "v=2", count(10), cpus(1)))
	c.wait("web")
	tasks := c.tasks("web")
	expect(t, "tasks", len(tasks), 20)
	for pair := range slices.Chunk(tasks, 2) {
		expect(t, "the node of a slot", pair[1].Node, pair[0].Node)
	}
}

func TestUpdateCarriesOnAcrossAChangeOfLeader(t *testing.T) {
	t.Parallel()
	c := newThreeServers(t, 1)
	c.addNodes(3, 8)
	policy := updated(&messages.UpdatePolicy{Parallelism: new(uint32(2))})
	c.apply(service("web", "", count(6), checked("ready=3s"), policy))
	c.wait("web")
	c.apply(service("web", "v=2", count(6), checked("ready=3s"), policy))
	expect(t, "the fewest that served", c.fewestServing(6*time.Second), 6)
	c.lead(c.members[1])
	expect(t, "the fewest that served after it", c.fewestServing(30*time.Second), 6)
	expect(t, "updated", c.status("web").Updated, 6)
	expect(t, "runs", len(c.runLog.runs), 12)
	expect(t, "the most at once", c.runLog.most["web"], 8)
}

func TestBrokenUpdateIsRolledBackAndLeavesTheHealthyTasksAlone(t *testing.T) {
	t.Parallel()
	soon := updated(&messages.UpdatePolicy{Deadline: durationpb.New(20 * time.Second)})
	for reason, broken := range map[string]part{
		"exit code 1":                service("web", "takes=100ms fails=1", count(3), checked("ready=1s"), soon),
		"was not healthy within 20s": service("web", "v=2", count(3), checked("ready=1h"), soon),
		"failed 3 health checks":     service("web", "v=2", count(3), checked("ready=1h")),
		"lack CPU":                   service("web", "", count(3), checked("ready=1s"), cpus(99), soon),
	} {
		c := newCluster(t, 1)
		c.addNodes(2, 4)
		c.apply(service("web", "", count(3), checked("ready=1s")))
		c.wait("web")
		before := c.serving()
		c.apply(broken)
		expect(t, "the fewest that served", c.fewestServing(time.Minute), 3)
		status := c.status("web")
		expect(t, "the rollout", status.Rollout.GetState(), messages.RolloutState_ROLLOUT_STATE_ROLLED_BACK)
		expectText(t, status.Reason, reason)
		if now := c.serving(); !slices.Equal(now, before) {
			t.Errorf("%s: the tasks went from %v to %v", reason, before, now)
		}
	}
}

func TestRollbackByHand(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	c.addNodes(1, 4)
	version := func(v string) option {
		return func(d *messages.ServiceDeclaration) { d.Spec.Template.Env = map[string]string{"V": v} }
	}
	for _, v := range []string{"1", "2"} {
		c.apply(service("web", "", version(v), updated(startFirst)))
		c.wait("web")
	}
	c.act(messages.Verb_VERB_ROLLBACK, "web")
	expect(t, "the fewest that served", c.fewestServing(5*time.Second), 1)
	runs := c.runLog.runningOf("web")
	expect(t, "runs", len(runs), 1)
	expect(t, "the version", runs[0].env["V"], "1")
}

func TestCrashLoopSatisfiesNeitherWaitNorAfter(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	c.addNodes(1, 4)
	c.apply(service("db", "takes=200ms fails=1"), service("web", "", after("db")))
	for range 200 {
		c.world.Advance(50 * time.Millisecond)
		expect(t, "readiness", c.status("db").Readiness, messages.Readiness_READINESS_NOT_YET)
	}
	expect(t, "web's runs", c.runLog.most["web"], 0)
}

func TestGangThatGrowsBehindAfterSaysSoForEverySlot(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	c.addNodes(1, 4)
	gang := func(d *messages.ServiceDeclaration) { d.Spec.Gang = true }
	c.apply(job("first", "takes=1s"), service("team", "", count(1), gang, after("first")))
	c.wait("team")
	c.apply(job("first", "v=2"), service("team", "", count(3), gang, after("first")))
	c.settle()
	waits := c.status("team").Waits
	if len(waits) != 1 || waits[0].Stage != "after" || waits[0].Count != 3 {
		t.Errorf("it waits for %v", waits)
	}
}

func TestAPlanOfAnUpdateOfSeveralSlotsAtOnceEnds(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(2, 4)
	inPairs := updated(&messages.UpdatePolicy{Parallelism: new(uint32(2))})
	c.apply(service("web", "", count(4), inPairs), service("large", "", count(40)))
	c.wait("large")
	next := requestOf("", service("web", "", count(4), inPairs, release("2")),
		service("large", "", count(40), release("2")))
	forecasts := call[*messages.PreviewResponse](c, &messages.PreviewRequest{Apply: next}).Forecasts
	expect(t, "the tasks that would stop", [2]uint64{forecasts[0].Stopped, forecasts[1].Stopped}, [2]uint64{4, 40})
}
