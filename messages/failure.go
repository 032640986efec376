package messages

import (
	"errors"
	"fmt"
)

// Failf makes a Failure.
func Failf(code FailureCode, format string, args ...any) *Failure {
	return &Failure{Code: code, Message: fmt.Sprintf(format, args...)}
}

// AsFailure returns the Failure in an error. Any other error leaves the outcome unknown.
func AsFailure(err error) *Failure {
	if failure, ok := errors.AsType[*Failure](err); ok {
		return failure
	}
	return Failf(FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN, "%v", err)
}

// Error returns the message.
func (f *Failure) Error() string { return f.GetMessage() }

// Retryable reports whether the same request may succeed later with nothing else changed.
func (f *Failure) Retryable() bool {
	code := f.GetCode()
	return code == FailureCode_FAILURE_CODE_UNAVAILABLE ||
		code == FailureCode_FAILURE_CODE_OVERLOADED ||
		code == FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN
}
