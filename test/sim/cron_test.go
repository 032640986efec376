package sim

import (
	"testing"
	"time"

	"github.com/troupe/troupe/messages"
)

func everyMinute(replace bool) option {
	return func(d *messages.ServiceDeclaration) {
		d.Spec.Schedule = &messages.Schedule{Cron: "* * * * *", Replace: replace}
	}
}

// passTick advances to so long after the next whole minute.
func (c *cluster) passTick(by time.Duration) {
	c.world.Advance(c.world.Now().Truncate(time.Minute).Add(time.Minute + by).Sub(c.world.Now()))
}

func TestScheduledJobThatHangsIsTimedOutAndRunsAgain(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	c.addNodes(1, 4)
	c.apply(job("nightly", "", everyMinute(false), timeout(5*time.Second)))
	expect(t, "once applied", c.status("nightly").State, messages.ServiceState_SERVICE_STATE_SCHEDULED)
	c.passTick(10 * time.Second)
	expectText(t, c.tasks("nightly")[0].Reason, "timed out after 5s")
	expect(t, "the last run", c.status("nightly").LastRun, messages.ServiceState_SERVICE_STATE_FAILED)
	c.passTick(time.Second)
	expect(t, "runs", len(c.runLog.runs), 2)
}

func TestScheduledRunsFollowTheirOverlapPolicy(t *testing.T) {
	t.Parallel()
	for replace, runs := range map[bool]int{false: 1, true: 3} {
		c := newCluster(t, 1)
		c.addNodes(1, 4)
		c.apply(job("long", "", everyMinute(replace)))
		for range 3 {
			c.passTick(time.Second)
		}
		expect(t, "runs", len(c.runLog.runs), runs)
		expect(t, "the most at once", c.runLog.most["long"], 1)
	}
}

func TestScheduleCatchesUpOnceAndRunsNoTickTwice(t *testing.T) {
	t.Parallel()
	c := newThreeServers(t, 1)
	n := c.addNode(4)
	c.apply(job("tick", "takes=1s", everyMinute(true)))
	c.passTick(10 * time.Second)
	n.stop()
	for _, m := range c.members {
		m.kill()
	}
	c.world.Advance(8 * time.Hour)
	for _, m := range c.members {
		m.start()
	}
	c.lead(c.members[0])
	n.start()
	c.world.Advance(30 * time.Second)
	expect(t, "runs after the outage", len(c.runLog.runs), 2)

	for i, offset := range []time.Duration{
		-time.Millisecond, 0, time.Millisecond, 5 * time.Millisecond, 500 * time.Millisecond,
	} {
		c.passTick(offset)
		c.lead(c.members[(i+1)%len(c.members)])
		c.world.Advance(30 * time.Second)
		expect(t, "runs after a failover on a tick", len(c.runLog.runs), 3+i)
	}
}
