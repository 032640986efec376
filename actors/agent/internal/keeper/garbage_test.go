package keeper

import "testing"

func TestTheHeapGrowsOnlyWhileFewTasksEndQuickly(t *testing.T) {
	var pacer garbagePacer
	for _, interval := range []struct {
		ends, live int
		loose      bool
	}{
		{busyEnds - 1, 2, false},
		{busyEnds, 2, true},
		{10 * busyEnds, 2, true},
		{busyEnds, maxLiveIfLoose + 1, false},
		{busyEnds, 2, true},
		{1, 2, false},
	} {
		for range interval.ends {
			pacer.taskEnded(interval.live)
		}
		pacer.check()
		if pacer.loose != interval.loose {
			t.Errorf("after %d ends with %d live, loose is %v", interval.ends, interval.live, pacer.loose)
		}
	}
}
