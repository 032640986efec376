package sim

import (
	"context"
	"testing"
	"time"
)

func (n *node) interrupt() {
	stopAsync(func(ctx context.Context) error { return n.agent.Interrupt(ctx, "its machine is rebooting") })
}

func TestAnOrderlyRebootFinishesNoSlotAndSpendsNoAttempt(t *testing.T) {
	for name, shutDown := range map[string]func(*cluster, *node){
		"the agent is interrupted": func(_ *cluster, n *node) { n.interrupt() },
		"it is interrupted with no link": func(_ *cluster, n *node) {
			n.isolate()
			n.interrupt()
		},
		"the tasks are signalled while it is down": func(_ *cluster, n *node) {
			n.stop()
			n.driver.Signal()
		},
	} {
		for _, downtime := range []time.Duration{time.Second, time.Minute} {
			t.Run(name+", for "+downtime.String(), func(t *testing.T) {
				c := newCluster(t, 1)
				n := c.addNode(2)
				c.apply(job("batch", "takes=20s", count(2), attempts(1)))
				c.world.Advance(time.Second)
				shutDown(c, n)
				c.world.Advance(time.Second)
				n.stop()
				n.driver.Reboot()
				c.world.Advance(downtime)
				n.cut = false
				n.start()
				expect(t, "the job", summary(c.wait("batch")), "succeeded: 0 running, 0 waiting, 2 succeeded, 0 failed")
				expect(t, "its runs", c.runLog.text("batch"), "0/1:ok 0/1:stopped 1/1:ok 1/1:stopped")
			})
		}
	}
}

func TestTheTasksOfAnInterruptedAgentAreReplacedOnOtherNodesAtOnce(t *testing.T) {
	c := newCluster(t, 1)
	n := c.addNode(8)
	c.apply(service("web", "", count(4)), service("slow", "lingers=5m", graceOf(10*time.Minute)))
	c.apply(job("each", "takes=1m", global))
	c.wait("web")
	c.addNode(1)
	c.world.Advance(time.Second)
	n.interrupt()
	c.world.Advance(time.Second)
	expect(t, "where the service runs", c.hosts("web"), "n2 n2 n2 n2")
	c.world.Advance(2 * time.Minute)
	expect(t, "the global job", summary(c.status("each")), "waiting: 0 running, 1 waiting, 1 succeeded, 0 failed")
	expectText(t, c.status("each").Reason, "its agent is shutting down")
}
