package api

import (
	"cmp"
	"context"
	"errors"

	"connectrpc.com/connect"

	"github.com/troupe/troupe/messages"
)

var connectCodes = map[messages.FailureCode]connect.Code{
	messages.FailureCode_FAILURE_CODE_INVALID:          connect.CodeInvalidArgument,
	messages.FailureCode_FAILURE_CODE_NOT_FOUND:        connect.CodeNotFound,
	messages.FailureCode_FAILURE_CODE_EXISTS:           connect.CodeAlreadyExists,
	messages.FailureCode_FAILURE_CODE_REMOVED:          connect.CodeFailedPrecondition,
	messages.FailureCode_FAILURE_CODE_CONFLICT:         connect.CodeFailedPrecondition,
	messages.FailureCode_FAILURE_CODE_NO_ROOM:          connect.CodeFailedPrecondition,
	messages.FailureCode_FAILURE_CODE_NODE_UNREACHABLE: connect.CodeFailedPrecondition,
	messages.FailureCode_FAILURE_CODE_STALE:            connect.CodeAborted,
	messages.FailureCode_FAILURE_CODE_GRANT_TAKEN:      connect.CodeAborted,
	messages.FailureCode_FAILURE_CODE_UNAVAILABLE:      connect.CodeUnavailable,
	messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN:  connect.CodeUnavailable,
	messages.FailureCode_FAILURE_CODE_OVERLOADED:       connect.CodeResourceExhausted,
	messages.FailureCode_FAILURE_CODE_UNAUTHENTICATED:  connect.CodeUnauthenticated,
	messages.FailureCode_FAILURE_CODE_UNREADABLE:       connect.CodeDataLoss,
	messages.FailureCode_FAILURE_CODE_FORBIDDEN:        connect.CodePermissionDenied,
}

// connectError returns what a client is told of an error, or nil for none.
func connectError(err error) error {
	if failure, ok := errors.AsType[*messages.Failure](err); ok {
		return withFailure(cmp.Or(connectCodes[failure.GetCode()], connect.CodeUnknown), failure)
	}
	switch {
	case err == nil || connect.CodeOf(err) != connect.CodeUnknown:
		return err
	case errors.Is(err, context.Canceled):
		return connect.NewError(connect.CodeCanceled, err)
	case errors.Is(err, context.DeadlineExceeded):
		return connect.NewError(connect.CodeDeadlineExceeded, err)
	}
	return connect.NewError(connect.CodeInternal, err)
}

func withFailure(code connect.Code, failure *messages.Failure) *connect.Error {
	wrapped := connect.NewError(code, failure)
	// A failure that cannot be encoded still has its code and its message.
	if detail, err := connect.NewErrorDetail(failure); err == nil {
		wrapped.AddDetail(detail)
	}
	return wrapped
}

// failureOf returns the Failure that an error is or has as a detail, or nil.
func failureOf(err error) *messages.Failure {
	if failure, ok := errors.AsType[*messages.Failure](err); ok {
		return failure
	}
	if remote, ok := errors.AsType[*connect.Error](err); ok {
		for _, detail := range remote.Details() {
			value, _ := detail.Value() // A detail of an unknown type is nil, and passed over.
			if failure, ok := value.(*messages.Failure); ok {
				return failure
			}
		}
	}
	return nil
}

func notFound(err error) bool {
	return failureOf(err).GetCode() == messages.FailureCode_FAILURE_CODE_NOT_FOUND
}
