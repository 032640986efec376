package nodes

import (
	"testing"
	"time"
)

func TestFramesWaitForALullButNotBehindOne(t *testing.T) {
	box, now := &outbox{}, time.Unix(0, 0)
	for _, step := range []struct {
		what    string
		after   time.Duration
		changed bool
		want    int
	}{
		{"with the first change", 0, true, busyBurst},
		{"while changes keep coming", 20 * busyTime, true, 20},
		{"in the lull", lull, false, frameBurst},
		{"later in the lull", 2 * busyTime, false, int(2 * busyTime / frameTime)},
		{"with a change soon after that", 5 * frameTime, true, 5},
	} {
		now = now.Add(step.after)
		if step.changed {
			box.added = now
		}
		sent := 0
		for sent <= frameBurst && box.allows(now) {
			sent++
		}
		if sent != step.want {
			t.Errorf("%s, %d frames went, want %d", step.what, sent, step.want)
		}
	}
}

func TestFramesWaitWhileTheStoreIsBehind(t *testing.T) {
	for reports, want := range map[int]bool{maxReports - 1: true, maxReports: false} {
		if got := (&outbox{reports: reports}).allows(time.Unix(0, 0)); got != want {
			t.Errorf("with %d reports waiting, a frame may go: %v", reports, got)
		}
	}
}
