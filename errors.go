package troupe

import (
	"errors"

	"github.com/troupe/troupe/messages"
)

// The error of a call matches one of these under errors.Is, or none if the call can never succeed, as with an unknown
// service or type. If its context has ended, it matches that error too. It wraps a *messages.Failure.
var (
	// ErrRefused means that the actor responded with an error, whose text this one has. Its state is unchanged.
	ErrRefused = errors.New("the actor refused the message")
	// ErrNotDelivered means that the message has not taken effect, and never will. It may succeed if it is sent again.
	ErrNotDelivered = errors.New("the message was not delivered")
	// ErrOutcomeUnknown means that the message may have taken effect, or may yet. With a [RequestID], send it again.
	ErrOutcomeUnknown = errors.New("the message may have taken effect")
)

// MayHaveTakenEffect reports whether a call that has returned this error may have changed its actor.
func MayHaveTakenEffect(err error) bool { return err == nil || errors.Is(err, ErrOutcomeUnknown) }

// callError has a failure's text, and matches its causes.
type callError struct {
	text   string
	causes []error
}

func (e *callError) Error() string   { return e.text }
func (e *callError) Unwrap() []error { return e.causes }

// errorOf returns nil for no failure. contextErr is nil for a call that has no context.
func errorOf(failure *messages.Failure, contextErr func() error) error {
	if failure == nil {
		return nil
	}
	causes := []error{failure}
	switch {
	case failure.Code == messages.FailureCode_FAILURE_CODE_CONFLICT:
		causes = append(causes, ErrRefused)
	case failure.Code == messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN:
		causes = append(causes, ErrOutcomeUnknown)
	case failure.Retryable():
		causes = append(causes, ErrNotDelivered)
	}
	if contextErr != nil && failure.Retryable() && contextErr() != nil {
		causes = append(causes, contextErr())
	}
	return &callError{failure.Message, causes}
}

// handledBut is the error for a reply that the caller cannot use.
func handledBut(problem string) error {
	const code = messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN
	return errorOf(messages.Failf(code, "the actor has handled the message, but %s", problem), nil)
}
