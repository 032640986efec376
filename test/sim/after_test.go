package sim

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/messages"
)

// heldUpdate has release 1 of worker running, and release 2 waiting for a migration with the given script. Release 2
// asks for more than any node has, and for a pool with no free value, so it cannot stand in for the other.
func heldUpdate(t *testing.T, migration string, options ...option) (*cluster, []*node) {
	c := newCluster(t, 1)
	nodes := []*node{c.addNode(4), c.addNode(4)}
	worker := func(more ...option) part { return service("worker", "", append(more, options...)...) }
	c.apply(job("migrate", "takes=1s"), worker(release("1"), cpus(1), after("migrate")))
	c.wait("worker")
	c.apply(pool("none", countOf(0)), job("migrate", migration),
		worker(release("2"), cpus(99), claims("none"), after("migrate")))
	c.world.Advance(5 * time.Second)
	return c, nodes
}

// taskEndings are the ways in which a node's service tasks come to need a new start.
var taskEndings = map[string]func(*cluster, *node){
	"crashes": func(_ *cluster, n *node) { n.driver.Crash() },
	"is lost": func(_ *cluster, n *node) {
		n.stop()
		n.driver.Reboot()
	},
	"is drained": func(c *cluster, n *node) {
		c.changeNode(&messages.ChangeNodeRequest{Name: n.name, Verb: messages.NodeVerb_NODE_VERB_DRAIN})
	},
}

func nodeOfWorker(c *cluster, nodes []*node) *node {
	if c.runLog.runningOf("worker")[0].node() == nodes[0].name {
		return nodes[0]
	}
	return nodes[1]
}

func TestAnOldTaskStartsAgainAsItWasWhileAfterHoldsUpTheUpdate(t *testing.T) {
	t.Parallel()
	for event, happen := range taskEndings {
		for outcome, migration := range map[string]string{"has failed": "takes=1s fails=1", "is pending": "takes=1h"} {
			t.Run(event+" and the migration "+outcome, func(t *testing.T) {
				c, nodes := heldUpdate(t, migration)
				happen(c, nodeOfWorker(c, nodes))
				c.world.Advance(time.Minute)
				c.expectReleases("worker", "1")
				expect(t, "runs of release 1", c.started("1"), 2)
				expectText(t, c.status("worker").Reason, "waits for migrate")
			})
		}
	}
}

func TestAGangStartsAgainAsItWasWhileAfterHoldsUpTheUpdate(t *testing.T) {
	t.Parallel()
	c, nodes := heldUpdate(t, "takes=1s fails=1", count(2), func(d *messages.ServiceDeclaration) { d.Spec.Gang = true })
	nodeOfWorker(c, nodes).driver.Crash()
	c.world.Advance(time.Minute)
	c.expectReleases("worker", "1", "1")
	expect(t, "runs of release 1", c.started("1"), 4)
}

func TestAGangThatIsResizedWhileItWaitsToRestartWaitsForAfter(t *testing.T) {
	t.Parallel()
	gang := func(d *messages.ServiceDeclaration) {
		d.Spec.Gang, d.Spec.Restart.Delay = true, durationpb.New(20*time.Second)
	}
	c, nodes := heldUpdate(t, "takes=1s fails=1", gang)
	nodeOfWorker(c, nodes).driver.Crash()
	c.world.Advance(time.Second)
	c.apply(service("worker", "", count(2), gang, release("3"), after("migrate")))
	c.world.Advance(time.Minute)
	if waits := c.status("worker").Waits; len(waits) != 1 || waits[0].Stage != "after" || waits[0].Count != 2 {
		t.Errorf("it waits for %v", waits)
	}
}

func TestAnOldTaskKeepsToItsRestartPolicyAndThenGivesWayToTheUpdate(t *testing.T) {
	t.Parallel()
	delayed := func(d *messages.ServiceDeclaration) { d.Spec.Restart.Delay = durationpb.New(20 * time.Second) }
	c, nodes := heldUpdate(t, "takes=1s fails=1", attempts(2), delayed)
	nodeOfWorker(c, nodes).driver.Crash()
	c.world.Advance(19 * time.Second)
	c.expectReleases("worker")
	expectText(t, c.status("worker").Reason, "waits for migrate")
	c.world.Advance(2 * time.Second)
	nodeOfWorker(c, nodes).driver.Crash()
	c.world.Advance(5 * time.Minute)
	c.expectReleases("worker")

	c.apply(job("migrate", "takes=2s"), service("worker", "", release("3"), after("migrate")))
	c.wait("worker")
	c.expectReleases("worker", "3")
}

func TestTheUpdateReplacesAnOldTaskThatStartedAgainOnceAfterIsMet(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	n := c.addNode(4)
	c.apply(job("migrate", "takes=1s"), service("worker", "", release("1"), after("migrate")))
	c.wait("worker")
	c.apply(job("migrate", "takes=1s fails=1"), service("worker", "", count(2), release("2"), after("migrate")))
	for range 3 {
		c.world.Advance(5 * time.Second)
		c.expectReleases("worker", "1")
		n.driver.Crash()
	}
	c.apply(job("migrate", "takes=2s"))
	c.wait("migrate")
	c.wait("worker")
	c.expectReleases("worker", "2", "2")
}

func TestDependenciesStartInOrder(t *testing.T) {
	stack := func(migration, web string) []part {
		return []part{
			service("web", web, count(2), after("migrate")), job("migrate", migration, after("db")), service("db", ""),
		}
	}
	c := newCluster(t, 1)
	c.addNode(2)
	c.apply(stack("takes=1s", "v=1")...)
	c.until("the migration runs", func() bool { return c.runLog.running["migrate"] == 1 })
	expectText(t, c.status("web").Reason, "waits for migrate to succeed (0 of 1 done)")
	c.wait("web")
	expect(t, "the order", c.runLog.order(), "db migrate web web")

	// The next release's migration fails, and the last release goes on serving.
	c.apply(stack("takes=1s fails=1", "v=2")...)
	web := c.wait("web")
	expect(t, "readiness", web.Readiness, messages.Readiness_READINESS_NEVER)
	expectText(t, web.Reason, "waits for migrate, which has failed")
	c.world.Advance(time.Minute)
	expect(t, "web's runs", c.runLog.text("web"), "0/1:running 1/1:running")

	c.apply(stack("takes=2s", "v=2")...)
	expect(t, "readiness", c.wait("web").Readiness, messages.Readiness_READINESS_READY)
	expect(t, "web's runs", c.runLog.text("web"), "0/1:running 0/1:stopped 1/1:running 1/1:stopped")
	expect(t, "web's tasks at once, with one successor", c.runLog.most["web"], 3)

	refusal, _ := c.send(requestOf("cycle", service("db", "", after("web")))).(*messages.Failure)
	expectText(t, refusal.GetMessage(), "db → web → migrate → db is a cycle")
	expect(t, "db's revision", c.status("db").Revision, 1)
}

func TestAFailedMigrationHoldsAFirstStart(t *testing.T) {
	c := newCluster(t, 1)
	c.addNode(2)
	c.apply(job("migrate", "takes=1s fails=1"), service("web", "", after("migrate")),
		job("smoke", "takes=1s", after("web")))
	expectText(t, c.wait("smoke").Reason, "waits for web, which waits for migrate, which has failed")
	expect(t, "the order", c.runLog.order(), "migrate")
}

// halfHeld returns a cluster with a global service, agent, whose two tasks both wait. The task on n1 is a restart, so
// `after` no longer applies to it, but a job has taken its room. The task on n2 is its slot's first, and `after` holds
// it for good.
func halfHeld(t *testing.T, options ...option) *cluster {
	c := newCluster(t, 1)
	n1 := c.addNode(2)
	c.apply(service("db", ""), service("agent", "", append(options, global, cpus(2), after("db"))...))
	c.wait("agent")
	c.act(messages.Verb_VERB_STOP, "db")
	c.apply(job("squatter", "takes=1h", cpus(2), on("n1"), priority(90)))
	c.settle()
	n1.driver.Crash()
	c.settle()
	expect(t, "the squatter's node", c.hosts("squatter"), "n1")
	return c
}

func TestNoRoomIsKeptForATaskThatAfterHolds(t *testing.T) {
	t.Parallel()
	c := halfHeld(t)
	c.addNode(2)
	c.apply(job("small", "takes=1s", count(50), cpus(1)))
	c.world.Advance(2 * time.Minute)
	expect(t, "the small tasks", c.status("small").Succeeded, 50)
}

func TestAServiceIsNotPlannedForEverBecauseATaskThatAfterHoldsCouldTakeOver(t *testing.T) {
	t.Parallel()
	c := halfHeld(t, replaces("old"))
	c.addNode(2)
	c.apply(service("old", "", cpus(2)))
	c.settle()
	// With a third node, old could make way for the task of n2.
	c.addNode(2)
	c.settle()
	expect(t, "old, agent", c.nodesOfRuns("old")+", "+c.hosts("agent"), "n2, ")
}
