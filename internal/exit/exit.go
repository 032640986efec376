// Package exit ties errors to the exit statuses that scripts rely on.
package exit

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"connectrpc.com/connect"
)

// Status is the exit status of the program. As an error it says that the user has already been told
// what went wrong.
type Status int

const (
	// OK is success.
	OK Status = 0
	// Failed means that the work failed or the server refused.
	Failed Status = 1
	// Usage means bad usage or an invalid file.
	Usage Status = 2
	// NoAnswer means that time ran out or no server was reached.
	NoAnswer Status = 3
	// InDoubt means that a call to an actor has failed, but may have taken effect.
	InDoubt Status = 4
	// Interrupted means that a signal or a closed pipe cut the work short.
	Interrupted Status = 130
)

func (s Status) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// Errorf makes an error that ends the program with this status.
func (s Status) Errorf(format string, args ...any) error { return s.Wrap(fmt.Errorf(format, args...)) }

// Wrap gives an error this status. It returns nil for nil.
func (s Status) Wrap(err error) error {
	if err == nil {
		return nil
	}
	return &statusError{error: err, status: s}
}

type statusError struct {
	error
	status Status
}

func (m *statusError) Unwrap() error { return m.error }

// Explain returns the status for an error, and the message to print, which may be empty.
func Explain(err error) (Status, string) {
	if err == nil {
		return OK, ""
	}
	if given, ok := errors.AsType[*statusError](err); ok {
		return given.status, Message(err)
	}
	if status, ok := errors.AsType[Status](err); ok {
		return status, ""
	}
	switch code := connect.CodeOf(err); {
	case code == connect.CodeInvalidArgument:
		return Usage, Message(err)
	case code == connect.CodeUnavailable:
		return NoAnswer, Message(err)
	case code == connect.CodeDeadlineExceeded, errors.Is(err, context.DeadlineExceeded):
		const plainly = "timed out before the server answered"
		return NoAnswer, strings.Replace(Message(err), context.DeadlineExceeded.Error(), plainly, 1)
	}
	return Failed, Message(err)
}

// Message is the text of an error, less the name of the code with which the API's errors begin.
func Message(err error) string {
	if reply, ok := errors.AsType[*connect.Error](err); ok && reply.Message() != "" {
		return strings.Replace(err.Error(), reply.Error(), reply.Message(), 1)
	}
	return err.Error()
}
