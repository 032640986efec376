package sim_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/sim"
)

func TestSuspendedWorkResumesByTheClockOrEndsWithTheWorld(t *testing.T) {
	w := sim.New(1)
	var got []string
	for _, nap := range []time.Duration{3 * time.Second, time.Second, time.Hour} {
		w.StartCoroutine(func() {
			w.Sleep(nap)
			woke := w.Sleep(nap)
			got = append(got, fmt.Sprint(nap, " ", woke, " ", w.Elapsed()))
		})
	}
	w.Advance(time.Minute)
	w.Close()
	if want := "[1s true 2s 3s true 6s 1h0m0s false 1m0s]"; fmt.Sprint(got) != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestASkewMovesTheDateAndNotTheMonotonicReading(t *testing.T) {
	w := sim.New(1)
	before := w.SkewedNow(0)
	w.Advance(1500 * time.Millisecond)
	after := w.SkewedNow(-time.Hour)
	if passed := after.Sub(before); passed != 1500*time.Millisecond {
		t.Errorf("%v passed", passed)
	}
	if off := time.Duration(after.UnixNano() - w.Now().UnixNano()); off != -time.Hour {
		t.Errorf("the date is off by %v", off)
	}
}
