package sim

import (
	"testing"
	"time"

	"github.com/troupe/troupe/messages"
)

// halfHeld has a global service, agent, with two tasks that wait. That of n1 is a restart, and so is past `after`, but
// a job has taken its room. That of n2 is the slot's first, and `after` holds it for good.
func halfHeld(t *testing.T, options ...option) *cluster {
	c := newCluster(t, 1)
	n1 := c.addNode(2)
	c.apply(service("db", ""), service("agent", "", append(options, global, cpus(2), after("db"))...))
	c.wait("agent")
	c.act(messages.Verb_VERB_STOP, "db")
	c.apply(job("squatter", "takes=1h", cpus(2), on("n1"), priority(90)))
	c.rest()
	n1.driver.Crash()
	c.rest()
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
	c.rest()
	// With a third node, old could make way for the task of n2.
	c.addNode(2)
	c.rest()
	expect(t, "old, agent", c.trail("old")+", "+c.hosts("agent"), "n2, ")
}
