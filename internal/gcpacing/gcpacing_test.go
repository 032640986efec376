package gcpacing

import (
	"testing"
	"time"
)

func TestGrowthPercent(t *testing.T) {
	const busy, quiet = 50 * time.Millisecond, time.Minute
	const allocated = 12 << 20
	for _, c := range []struct {
		liveMiB  uint64
		interval time.Duration
		want     int
	}{
		{0, quiet, 100}, {12, quiet, 100}, {1, busy, 600}, {12, busy, 400},
		{200, busy, 200}, {200, quiet, 100}, {1000, busy, 60}, {4000, quiet, 30},
		// A little more work gives a little more room.
		{12, 1100 * time.Millisecond, 100}, {12, 800 * time.Millisecond, 125}, {12, 500 * time.Millisecond, 200},
	} {
		if got := growthPercent(c.liveMiB<<20, allocated, c.interval); got != c.want {
			t.Errorf("%d MiB, %v after the last collection: got %d, want %d", c.liveMiB, c.interval, got, c.want)
		}
	}
}
