package meter

import (
	"maps"
	"testing"

	"github.com/troupe/troupe/messages"
)

func TestAHistogramsBoundsAreInclusiveAndCumulative(t *testing.T) {
	var h Histogram
	for _, value := range []uint64{0, 1, 2, 3, 4, 5, 8, 9, 1 << 40} {
		h.Observe(value)
	}
	count, sum, atMost := h.Read(1, 3, 2)
	if want := map[float64]uint64{1: 3, 2: 5, 4: 7}; count != 9 || sum != 16+1<<39 || !maps.Equal(atMost, want) {
		t.Errorf("got %d values that add up to %v, under %v; want 9 under %v", count, sum, atMost, want)
	}
}

func TestAnswersAreCountedByWhatTheCallerShouldDo(t *testing.T) {
	var r Requests
	r.Answered(nil)
	for code, times := range map[messages.FailureCode]int{
		messages.FailureCode_FAILURE_CODE_NOT_FOUND: 2, messages.FailureCode_FAILURE_CODE_OVERLOADED: 3,
		messages.FailureCode_FAILURE_CODE_UNAVAILABLE: 3, messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN: 1,
	} {
		for range times {
			r.Answered(&messages.Failure{Code: code})
		}
	}
	got := [...]uint64{r.OK.Load(), r.Refused.Load(), r.Shed.Load(), r.Unavailable.Load()}
	if got != [...]uint64{1, 2, 3, 4} {
		t.Errorf("ok, refused, shed and unavailable are %v", got)
	}
}
