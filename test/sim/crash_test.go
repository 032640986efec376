package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/troupe/troupe/messages"
)

func onceEach(slots int) string {
	lines := make([]string, slots)
	for slot := range lines {
		lines[slot] = fmt.Sprint(slot, "/1:ok")
	}
	slices.Sort(lines)
	return fmt.Sprint(lines)
}

// steps runs the world for a number of steps, so that what comes next falls in the middle of things.
func (c *cluster) steps(n uint64) {
	c.world.RunUntil(time.Second, func() bool { n--; return n == 0 })
}

func TestEachSlotRunsOnceThroughCrashesAndCuts(t *testing.T) {
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, seed)
			c.addNode(2)
			c.addNode(2)
			c.apply(pool("ports", countOf(7)), service("web", "", count(3)),
				job("batch", "takes=30ms", count(150), concurrency(8), claims("ports")))
			for range 12 {
				c.steps(1 + c.world.Random()%400)
				switch n := c.nodes[c.world.Random()%2]; c.world.Random() % 4 {
				case 0:
					c.restartServer()
				case 1:
					n.disconnect()
				case 2:
					stopAsync(c.server.Stop)
					n.stop()
					c.world.Advance(200 * time.Millisecond)
					c.startServer()
					n.start()
				case 3:
					n.stop()
					n.start()
				}
			}
			expect(t, "the job", summary(c.wait("batch")), "succeeded: 0 running, 0 waiting, 150 succeeded, 0 failed")
			expect(t, "its runs", fmt.Sprint(c.runLog.of("batch")), onceEach(150))
			expect(t, "its tasks at once are within the pool", c.runLog.most["batch"] <= 7, true)
			expect(t, "the service's runs", c.runLog.text("web"), "0/1:running 1/1:running 2/1:running")
		})
	}
}

func TestARebootInterruptsTasksAndSpendsNoAttempt(t *testing.T) {
	c := newCluster(t, 1)
	n := c.addNode(2)
	c.apply(job("batch", "takes=1m", count(2)))
	c.until("both run", func() bool { return c.runLog.running["batch"] == 2 })
	n.stop()
	n.driver.Reboot()
	n.start()
	expect(t, "the job", summary(c.wait("batch")), "succeeded: 0 running, 0 waiting, 2 succeeded, 0 failed")
	expect(t, "its runs", c.runLog.text("batch"), "0/1:killed 0/1:ok 1/1:killed 1/1:ok")
}

func TestAResultOutlivesARebootWhileNoServerIsReached(t *testing.T) {
	c := newCluster(t, 1)
	n := c.addNode(2)
	c.apply(job("batch", "takes=1s"))
	c.until("it runs", func() bool { return c.runLog.running["batch"] == 1 })
	n.cut = true
	n.disconnect()
	c.world.Advance(3 * time.Second)
	n.stop()
	n.driver.Reboot()
	n.cut = false
	n.start()
	expect(t, "the job", c.wait("batch").State, messages.ServiceState_SERVICE_STATE_SUCCEEDED)
	expect(t, "its runs", c.runLog.text("batch"), "0/1:ok")
}

func TestASilentNodeLosesItsTasksAndGetsBackThoseThatWereNotReplaced(t *testing.T) {
	c := newCluster(t, 1)
	n := c.addNode(1)
	c.apply(service("web", "", cpus(1)))
	c.wait("web")
	n.cut = true
	n.disconnect()
	c.world.Advance(20 * time.Second)
	expect(t, "the first task", c.tasks("web")[0].State, messages.TaskState_TASK_STATE_LOST)
	expectText(t, c.status("web").Reason, "0 of 1 node fit: 1 is unreachable")

	n.cut = false
	expect(t, "the service", summary(c.wait("web")), "running: 1 running, 0 waiting, 0 succeeded, 0 failed")
	expect(t, "its runs", c.runLog.text("web"), "0/1:running")
	expect(t, "its tasks at once", c.runLog.most["web"], 1)
}

func TestAStalledStoreStopsNoTask(t *testing.T) {
	c := newCluster(t, 1)
	c.addNode(2)
	c.apply(service("web", "", count(2)), job("batch", "takes=1s", count(6)))
	c.until("both run", func() bool { return c.runLog.running["web"] == 2 && c.runLog.running["batch"] == 2 })
	c.world.Stalled = func(label string) bool { return label == "store" }
	c.world.Advance(2 * time.Minute)
	c.world.Unstall()
	expect(t, "the job", c.wait("batch").State, messages.ServiceState_SERVICE_STATE_SUCCEEDED)
	expect(t, "its runs", fmt.Sprint(c.runLog.of("batch")), onceEach(6))
	expect(t, "the service's runs", c.runLog.text("web"), "0/1:running 1/1:running")
}
