package evict

import (
	"testing"
	"time"
)

func TestSilenceCountsOnlyWhileTheLeaderHearsOthers(t *testing.T) {
	const never = time.Duration(0)
	always := func(time.Duration) bool { return true }
	outside := func(from, to time.Duration) func(time.Duration) bool {
		return func(at time.Duration) bool { return at <= from || at >= to }
	}
	for name, test := range map[string]struct {
		interval            time.Duration
		runs, hears, serves func(at time.Duration) bool
		want                time.Duration
	}{
		"all is well":       {time.Second, always, always, always, 3 * time.Second},
		"quick heartbeats":  {time.Second / 5, always, always, always, 3 * time.Second},
		"slow heartbeats":   {2 * time.Second, always, always, always, 6 * time.Second},
		"a pause":           {time.Second, outside(time.Second, 3*time.Second), always, always, 6 * time.Second},
		"a stalled store":   {time.Second, always, always, outside(0, 4*time.Second), 6750 * time.Millisecond},
		"others come late":  {time.Second, always, outside(0, 8*time.Second), always, 10750 * time.Millisecond},
		"it is all that is": {time.Second, always, outside(0, time.Hour), always, never},
	} {
		var silence Silence
		lastHeard, got := time.Unix(1_000_000, 0), never
		for at := never; at < time.Minute && got == never; at += test.interval / 4 {
			if !test.runs(at) {
				continue
			}
			if test.hears(at) {
				silence.Heard(lastHeard.Add(at))
			}
			silence.Check(lastHeard.Add(at), test.interval, !test.serves(at))
			if silence.TooLong(lastHeard, test.interval) {
				got = at
			}
		}
		if got != test.want {
			t.Errorf("%s: the node loses its shards after %v, want %v", name, got, test.want)
		}
	}
}
