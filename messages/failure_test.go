package messages_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/troupe/troupe/messages"
)

func TestAsFailureUnwrapsOrLeavesTheOutcomeUnknown(t *testing.T) {
	failure := messages.Failf(messages.FailureCode_FAILURE_CODE_CONFLICT, "no")
	if got := messages.AsFailure(fmt.Errorf("wrapped: %w", failure)); got != failure {
		t.Errorf("a wrapped failure became %v", got)
	}
	if got := messages.AsFailure(errors.New("other")); got.Code != messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN ||
		got.Error() != "other" {
		t.Errorf("another error became %v, %q", got.Code, got.Message)
	}
}

func TestOnlyTransientFailuresAreRetryable(t *testing.T) {
	var got []string
	for _, code := range slices.Sorted(maps.Keys(messages.FailureCode_name)) {
		if (&messages.Failure{Code: messages.FailureCode(code)}).Retryable() {
			got = append(got, messages.FailureCode_name[code])
		}
	}
	if want := []string{
		"FAILURE_CODE_UNAVAILABLE", "FAILURE_CODE_OVERLOADED", "FAILURE_CODE_OUTCOME_UNKNOWN",
	}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
