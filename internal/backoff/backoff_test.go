package backoff

import (
	"maps"
	"math"
	"slices"
	"testing"
	"time"
)

func TestTheDelayDoublesUpToTheCap(t *testing.T) {
	usual := Policy{First: 10, Cap: 75}
	for _, test := range []struct {
		policy   Policy
		failures int
		want     time.Duration
	}{
		{usual, 0, 10},
		{usual, 1, 20},
		{usual, 2, 40},
		{usual, 3, 75},
		{usual, math.MaxInt, 75},
		{Policy{First: 3, Cap: math.MaxInt64}, 100, math.MaxInt64},
		{Policy{First: time.Hour, Cap: time.Second}, 0, time.Second},
		{Policy{Cap: time.Second}, math.MaxInt, 0},
	} {
		if got := test.policy.Exact(test.failures); got != test.want {
			t.Errorf("%+v after %d failures gives %v, want %v", test.policy, test.failures, got, test.want)
		}
	}
}

func TestJitterCoversTheUpperHalfOfTheDelay(t *testing.T) {
	seen := map[time.Duration]bool{}
	for random := range uint64(100) {
		seen[Policy{First: 2, Cap: time.Second}.Delay(2, random)] = true
	}
	if got := slices.Sorted(maps.Keys(seen)); !slices.Equal(got, []time.Duration{4, 5, 6, 7, 8}) {
		t.Errorf("the delays around 8ns are %v", got)
	}
}
