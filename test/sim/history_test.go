package sim

import (
	"testing"
)

func TestTenThousandCrashesLeaveFiveRecordsASlot(t *testing.T) {
	t.Parallel()
	const slots, crashes = 8, 10_000
	c := newCluster(t, 1)
	n := c.addNode(2)
	c.apply(service("flaky", "takes=10ms fails=1", count(slots), noDelay))

	// Events stop adding up at 10,000, so the level shows in the crashes after those.
	var peaks [3]int
	for phase := range peaks {
		for step := range 10 {
			target := phase*crashes + (step+1)*crashes/10
			c.until("more crashes", func() bool { return len(c.runLog.runs) >= target })
			perSlot := map[uint64]int{}
			for _, task := range c.tasks("flaky") {
				perSlot[task.Slot]++
				if perSlot[task.Slot] > 5 {
					t.Fatalf("slot %d has more than five records after %d crashes", task.Slot, target)
				}
			}
			if n.driver.Outputs() > 10*slots || n.driver.Held() > 5*slots || c.world.Timers() > 100 {
				t.Fatalf("after %d crashes: output of %d tasks, %d held, %d timers", target, n.driver.Outputs(),
					n.driver.Held(), c.world.Timers())
			}
			peaks[phase] = max(peaks[phase], storedBytes(t, c.store)+storedBytes(t, n.journal))
		}
	}
	if peaks[2] > peaks[1]*5/4 {
		t.Fatalf("what is stored keeps growing: peaks of %v bytes", peaks)
	}
}
