package sim

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage/memory"
	"github.com/troupe/troupe/supervisor"
	"github.com/troupe/troupe/test/sim/internal/fakedriver"
)

func remove(n *node) *messages.ChangeNodeRequest {
	return &messages.ChangeNodeRequest{Name: n.name, Verb: messages.NodeVerb_NODE_VERB_REMOVE}
}

func hasLeft(n *node) bool {
	select {
	case <-n.agent.Removed():
		return true
	default:
		return false
	}
}

func TestSuccessesOutlastHistoryAndTheirNode(t *testing.T) {
	c := newWorld(t, 1)
	server, err := supervisor.StartServer(c.system, supervisor.ServerConfig{
		Storage: c.store, Logger: c.logger, History: 1, Runtime: c.world,
	})
	if err != nil {
		t.Fatal(err)
	}
	c.server = server
	c.addNodes(2, 1)
	c.apply(job("batch", "takes=1s", count(36)))
	for last, removed := uint64(0), false; last < 36; c.world.Advance(500 * time.Millisecond) {
		succeeded := c.status("batch").Succeeded
		if succeeded < last {
			t.Fatalf("the count fell from %d to %d", last, succeeded)
		}
		last = succeeded
		if last >= 18 && !removed {
			c.changeNode(remove(c.nodes[0]))
			removed = true
		}
	}
	expect(t, "the job", summary(c.wait("batch")), "succeeded: 0 running, 0 waiting, 36 succeeded, 0 failed")
	expect(t, "runs that succeeded", strings.Count(c.runLog.text("batch"), ":ok"), 36)
}

func TestAStalledStoreCostsNoNodeItsTasks(t *testing.T) {
	c := newThreeServers(t, 1)
	c.addNodes(5, 1)
	c.apply(service("web", "", count(50)))
	c.wait("web")
	for _, m := range c.members {
		m.isolated = true
	}
	c.server = c.members[0].server
	c.try(requestOf("stuck", job("more", "takes=1s")))
	c.world.Advance(45 * time.Second)
	for _, m := range c.members {
		m.thaw()
	}
	c.world.Advance(time.Minute)
	expect(t, "the service's runs", len(c.runLog.of("web")), 50)
	expect(t, "the service", summary(c.wait("web")), "running: 50 running, 0 waiting, 0 succeeded, 0 failed")
}

func TestAnAgentAdoptsWhatRunsAndNeverStartsWhatWasReplaced(t *testing.T) {
	c := newThreeServers(t, 1)
	c.addNodes(2, 1)
	c.apply(service("web", ""))
	c.wait("web")
	n := c.hosting("web")
	n.stop()
	n.start()
	c.world.Advance(time.Minute)
	expect(t, "runs after a restart", c.runLog.text("web"), "0/1:running")

	n.stop()
	n.driver.Crash()
	c.until("it is replaced", func() bool { return len(c.runLog.runs) == 2 })
	n.cut = true
	n.start()
	c.world.Advance(time.Minute)
	n.cut = false
	c.world.Advance(time.Minute)
	expect(t, "runs after its return", c.runLog.text("web"), "0/1:failed 0/1:running")
}

func TestRebootingMachinesInTurnLeavesOneCopyOnEach(t *testing.T) {
	c := newThreeServers(t, 1)
	c.addNodes(3, 1)
	c.apply(service("logger", "", global))
	for i, m := range c.members {
		c.wait("logger")
		n := c.nodes[i]
		m.kill()
		n.stop()
		n.driver.Reboot()
		c.lead(c.members[(i+1)%3])
		// The first is back before it is missed, and the others after.
		c.world.Advance(time.Duration(5+20*i) * time.Second)
		m.start()
		n.start()
		c.world.Advance(10 * time.Second)
	}
	c.wait("logger")
	expect(t, "the nodes", c.nodeStates(), "[n1:READY:1 n2:READY:1 n3:READY:1]")
	expect(t, "copies, now and at most", [2]int{c.runLog.running["logger"], c.runLog.most["logger"]}, [2]int{3, 3})
}

func TestReplacingEveryWorkerAHundredTimesLeaksNoGrant(t *testing.T) {
	t.Parallel()
	c := newThreeServers(t, 1)
	c.apply(pool("addresses", countOf(3)), service("web", "", count(2), claims("addresses")))
	c.addNodes(1, 1)
	for range 100 {
		c.wait("web")
		old := c.nodes[len(c.nodes)-1]
		old.stop()
		old.driver.Reboot()
		c.addNodes(1, 1)
		c.changeNode(remove(old))
	}
	c.wait("web")
	held := call[*messages.ListPoolsResponse](c, &messages.ListPoolsRequest{}).Pools[0].Held
	expect(t, "held and in use", [2]int{int(held), c.runLog.running["web"]}, [2]int{2, 2})
}

func TestALostNodeSpendsNoAttemptAndAFatalCodeSpendsThemAll(t *testing.T) {
	c := newThreeServers(t, 1)
	c.addNodes(2, 2)
	fatal := func(d *messages.ServiceDeclaration) { d.Spec.Restart.FatalExitCodes = []int32{1} }
	c.apply(job("unlucky", "takes=1m", attempts(1)), job("doomed", "takes=1s fails=1", attempts(6), fatal))
	expect(t, "the fatal job", c.wait("doomed").State, messages.ServiceState_SERVICE_STATE_FAILED)
	n := c.hosting("unlucky")
	n.stop()
	n.driver.Reboot()
	expect(t, "the other", c.wait("unlucky").State, messages.ServiceState_SERVICE_STATE_SUCCEEDED)
	expect(t, "their runs", c.runLog.text("doomed")+" | "+c.runLog.text("unlucky"), "0/1:failed | 0/1:killed 0/1:ok")
}

func TestADrainMovesServicesAtOnceAndJobsAtItsDeadline(t *testing.T) {
	c := newThreeServers(t, 1)
	c.addNodes(1, 2)
	c.apply(service("web", ""), service("logger", "", global), job("short", "takes=10s"), job("long", "takes=5m"))
	c.world.Advance(time.Second)
	c.addNodes(1, 2)
	c.changeNode(&messages.ChangeNodeRequest{
		Name: "n1", Verb: messages.NodeVerb_NODE_VERB_DRAIN, Deadline: durationpb.New(time.Minute),
	})
	c.world.Advance(2 * time.Second)
	expect(t, "the nodes", c.nodeStates(), "[n1:DRAINING:2 n2:READY:2]")

	// The deadline outlasts its leader.
	c.lead(c.members[1])
	c.wait("long")
	expect(t, "the jobs' runs", c.runLog.text("short")+" | "+c.runLog.text("long"), "0/1:ok | 0/1:ok 0/1:stopped")
	c.changeNode(&messages.ChangeNodeRequest{Name: "n1", Verb: messages.NodeVerb_NODE_VERB_RESUME})
	c.world.Advance(time.Second)
	expect(t, "the nodes", c.nodeStates(), "[n1:READY:1 n2:READY:2]")
}

func TestWhenManyNodesFallSilentTheirTasksAreReplacedAFewAtATime(t *testing.T) {
	c := newThreeServers(t, 1)
	c.addNodes(10, 1)
	c.apply(service("web", "", count(10)))
	c.wait("web")
	for _, n := range c.nodes[:8] {
		n.isolate()
	}
	c.world.Advance(20 * time.Second)
	expect(t, "runs after one timeout", len(c.runLog.runs), 12)
	c.world.Advance(15 * time.Second)
	expect(t, "runs after two", len(c.runLog.runs), 14)

	for _, n := range c.nodes {
		n.cut = false
	}
	c.world.Advance(time.Minute)
	expect(t, "runs once they are back", len(c.runLog.runs), 14)
	expect(t, "tasks that run", c.runLog.running["web"], 10)
}

func TestARemovedNodeStopsItsTasksAndCannotReturn(t *testing.T) {
	c := newThreeServers(t, 1)
	c.addNodes(2, 1)
	c.apply(service("web", "", count(2)))
	c.wait("web")
	n := c.nodes[0]
	c.changeNode(remove(n))
	c.until("it has left", func() bool { return hasLeft(n) })
	n.stop()
	n.start()
	c.until("it is refused again", func() bool { return hasLeft(n) })
	failure, _ := c.send(&plumbing.AdmitNodeRequest{Name: "n1", Key: "n1"}).(*messages.Failure)
	expect(t, "joining with the same key", failure.GetCode(), messages.FailureCode_FAILURE_CODE_REMOVED)
	expect(t, "the nodes", c.nodeStates(), "[n2:READY:2]")
	expect(t, "tasks that run", c.runLog.running["web"], 2)
}

func TestACrashedServiceTaskIsRestartedInPlaceWhileNoServerIsReached(t *testing.T) {
	c := newThreeServers(t, 1)
	c.addNodes(1, 2)
	c.apply(service("web", ""), service("limited", "", attempts(2)), job("batch", "", attempts(5)))
	c.until("all run", func() bool { return len(c.runLog.runs) == 3 })
	c.world.Advance(time.Second)
	for _, m := range c.members {
		m.kill()
	}
	for range 3 {
		c.world.Advance(10 * time.Second)
		c.nodes[0].driver.Crash()
	}
	c.world.Advance(10 * time.Second)
	expect(t, "web's runs", c.runLog.text("web"), "0/1:failed 0/2:failed 0/3:failed 0/4:running")
	expect(t, "the others'", c.runLog.text("limited")+" | "+c.runLog.text("batch"),
		"0/1:failed 0/2:failed | 0/1:failed")

	for _, m := range c.members {
		m.start()
	}
	c.lead(c.members[0])
	c.world.Advance(time.Minute)
	tasks := c.tasks("web")
	expect(t, "web's records and restarts", fmt.Sprint(len(tasks), tasks[0].Restarts, tasks[0].State),
		"1 3 TASK_STATE_RUNNING")
	expect(t, "the limited service", c.status("limited").State, messages.ServiceState_SERVICE_STATE_FAILED)
	c.nodes[0].driver.Crash()
	c.world.Advance(time.Minute)
	expectText(t, c.runLog.text("web"), "0/4:failed 0/5:running")
}

func TestALeasedTaskNeverHasTwoCopies(t *testing.T) {
	for name, fault := range map[string]func(*cluster, *node){
		"cut off":      func(_ *cluster, n *node) { n.isolate() },
		"agent killed": func(_ *cluster, n *node) { n.stop() },
		"cut off and removed": func(c *cluster, n *node) {
			n.isolate()
			c.changeNode(remove(n))
		},
		"removed, and the leader changes": func(c *cluster, n *node) {
			n.isolate()
			c.changeNode(remove(n))
			c.lead(c.members[1])
		},
		"cut off and restarted": func(c *cluster, n *node) {
			n.isolate()
			c.act(messages.Verb_VERB_RESTART, "only")
		},
		"cut off, and its grace is shortened": func(c *cluster, n *node) {
			n.isolate()
			c.apply(service("only", "lingers=8s", leased, func(d *messages.ServiceDeclaration) {
				d.Spec.Template.Stop = &messages.StopPolicy{Grace: durationpb.New(0)}
			}))
		},
		"alone with a deposed leader": func(c *cluster, n *node) {
			n.cut, c.members[0].isolated = true, true
			c.members[1].elect(true)
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newThreeServers(t, 1)
			c.addNodes(2, 1)
			c.apply(service("only", "lingers=8s", leased))
			c.wait("only")
			c.lead(c.members[2])
			c.world.Advance(time.Minute)
			c.lead(c.members[0])
			c.world.Advance(time.Minute)
			expect(t, "runs through two elections", c.runLog.text("only"), "0/1:running")

			fault(c, c.hosting("only"))
			c.until("it is replaced", func() bool { return len(c.runLog.runs) == 2 })
			expect(t, "its runs", c.runLog.text("only"), "0/1:running 0/1:stopped")
			expect(t, "copies at most", c.runLog.most["only"], 1)
		})
	}
}

func TestACopyOfAnAgentIsRefusedWhileTheFirstIsThere(t *testing.T) {
	c := newThreeServers(t, 1)
	c.addNodes(1, 2)
	duplicate := *c.nodes[0]
	duplicate.journal, duplicate.driver = memory.New(), fakedriver.New(c.world, c.runLog.begin)
	duplicate.start()
	c.apply(job("batch", "takes=5s", count(8)))
	c.wait("batch")
	expect(t, "the job's runs", fmt.Sprint(c.runLog.of("batch")), onceEach(8))
	expect(t, "tasks on the copy", duplicate.driver.Outputs(), 0)
	expect(t, "warnings, the server's and the copy's",
		strings.Count(c.log.String(), "another live agent has this identity: if") >= 2, true)
}

func TestSilentAddressesDoNotKeepAnAgentFromTheLeader(t *testing.T) {
	c := newThreeServers(t, 1)
	c.addNodes(1, 1)
	n := c.nodes[0]
	n.stop()
	n.seeds = []string{"gone1", "gone2", "gone3", "gone4", "gone5", "gone6"}
	n.start()
	c.apply(service("web", ""))
	c.wait("web")
	c.world.Stalled = func(label string) bool { return strings.HasPrefix(label, "dial gone") }
	for range 10 {
		c.lead(nil)
		c.world.Advance(time.Minute)
		c.lead(c.members[1])
		c.world.Advance(20 * time.Second)
	}
	expect(t, "the service's runs", c.runLog.text("web"), "0/1:running")
}
