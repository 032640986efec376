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

func nodeOfWorker(c *cluster, nodes []*node) *node {
	if c.ledger.runningOf("worker")[0].node() == nodes[0].name {
		return nodes[0]
	}
	return nodes[1]
}

func TestAnOldTaskStartsAgainAsItWasWhileAfterHoldsUpTheUpdate(t *testing.T) {
	t.Parallel()
	for fate, befall := range map[string]func(*cluster, *node){
		"crashes": func(_ *cluster, n *node) { n.driver.Crash() },
		"is lost": func(_ *cluster, n *node) { n.stop(); n.driver.Reboot() },
		"is drained": func(c *cluster, n *node) {
			c.changeNode(&messages.ChangeNodeRequest{Name: n.name, Verb: messages.NodeVerb_NODE_VERB_DRAIN})
		},
	} {
		for outcome, migration := range map[string]string{"has failed": "takes=1s fails=1", "is pending": "takes=1h"} {
			t.Run(fate+" and the migration "+outcome, func(t *testing.T) {
				c, nodes := heldUpdate(t, migration)
				befall(c, nodeOfWorker(c, nodes))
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
