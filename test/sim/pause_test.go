package sim

import (
	"testing"
	"time"

	"github.com/troupe/troupe/messages"
)

// pausedUpdate has two tasks of release 1 of worker on one node, and an update that has paused at its first task.
// The node that it returns is theirs, and another is empty.
func pausedUpdate(t *testing.T) (*cluster, *node) {
	c := newCluster(t, 1)
	n := c.addNode(4)
	pausing := updated(&messages.UpdatePolicy{OnFailure: messages.UpdateFailure_UPDATE_FAILURE_PAUSE})
	c.apply(service("worker", "", count(2), release("1"), pausing))
	c.wait("worker")
	c.apply(service("worker", crashesLate, count(2), release("2"), pausing))
	c.world.Advance(30 * time.Second)
	expect(t, "the update is paused", c.status("worker").Rollout.Paused(), true)
	c.addNode(4)
	return c, n
}

func TestAnOldTaskStartsAgainAsItWasWhileTheUpdateIsPaused(t *testing.T) {
	t.Parallel()
	for event, happen := range taskEndings {
		t.Run(event, func(t *testing.T) {
			c, n := pausedUpdate(t)
			happen(c, n)
			c.world.Advance(time.Minute)
			c.expectReleases("worker", "1", "1")
			expect(t, "runs of release 1", c.started("1"), 4)
			expect(t, "runs of release 2", c.started("2"), 1)
			expect(t, "the update is paused", c.status("worker").Rollout.Paused(), true)
		})
	}
}

func TestOldTasksThatStartedAgainDuringAPauseGiveWayToWhatFollows(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		follow  func(*cluster)
		release string
	}{
		"a rollback": {func(c *cluster) { c.act(messages.Verb_VERB_ROLLBACK, "worker") }, "1"},
		"a fix":      {func(c *cluster) { c.apply(service("worker", "", count(2), release("3"))) }, "3"},
	} {
		t.Run(name, func(t *testing.T) {
			c, n := pausedUpdate(t)
			n.driver.Crash()
			c.world.Advance(time.Minute)
			test.follow(c)
			c.wait("worker")
			c.expectReleases("worker", test.release, test.release)
			expect(t, "runs of release 1", c.started("1"), 4)
		})
	}
}
