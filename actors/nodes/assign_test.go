package nodes

import (
	"testing"
	"time"
)

func TestFramesAreSlowedOnlyWhileChangesKeepComing(t *testing.T) {
	p, now := newPacer(), time.Unix(0, 0)
	for _, step := range []struct {
		what    string
		after   time.Duration
		changed bool
		want    int
	}{
		{"with the first change", 0, true, busyBurst},
		{"while changes keep coming", 20 * busyInterval, true, 20},
		{"once it is quiet", quietTime, false, frameBurst},
		{"later in the quiet", 2 * busyInterval, false, int(2 * busyInterval / frameInterval)},
		{"with a change soon after that", 5 * frameInterval, true, 5},
	} {
		now = now.Add(step.after)
		if step.changed {
			p.lastChange = now
		}
		sent := 0
		for sent <= frameBurst {
			allowed := p.take(now)
			if !allowed {
				break
			}
			sent++
		}
		if sent != step.want {
			t.Errorf("%s, %d frames went, want %d", step.what, sent, step.want)
		}
	}
}

func TestFramesWaitWhileTheStoreIsBehind(t *testing.T) {
	for reports, want := range map[int]bool{maxReports - 1: true, maxReports: false} {
		p := newPacer()
		p.reports = reports
		got := p.take(time.Unix(0, 0))
		if got != want {
			t.Errorf("with %d reports waiting, a frame may go: %v", reports, got)
		}
	}
}
