package etcd

import (
	"context"
	"errors"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	servererrors "go.etcd.io/etcd/server/v3/etcdserver/errors"
	"go.etcd.io/raft/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// transientError is a failure that is worth a retry. Callers see it as a timeout, since they treat both alike.
type transientError struct{ cause error }

func (e transientError) Error() string   { return e.cause.Error() + "; try again" }
func (e transientError) Unwrap() []error { return []error{e.cause, context.DeadlineExceeded} }

// transientErrors are the transient failures that have no gRPC code to say so. They are matched by their
// text, which is all that is left of some once they have been through etcd's API.
var transientErrors = []error{
	context.Canceled, // Not the caller's: request looks at that first.
	context.DeadlineExceeded,
	raft.ErrProposalDropped,
	// The client has a new token by the next try.
	rpctypes.ErrAuthOldRevision,
	rpctypes.ErrInvalidAuthToken,
	raft.ErrStopped,
	servererrors.ErrCanceled,
	servererrors.ErrLeaderChanged,
	servererrors.ErrNoLeader,
	servererrors.ErrNotLeader,
	servererrors.ErrStopped,
	servererrors.ErrTimeout, // Its text begins that of every other timeout.
	servererrors.ErrTooManyRequests,
}

// isTransient says whether a request that failed is worth making again.
func isTransient(err error) bool {
	code := status.Code(err)
	if known, ok := errors.AsType[rpctypes.EtcdError](err); ok {
		code = known.Code()
	}
	mentioned := func(cause error) bool { return strings.Contains(err.Error(), cause.Error()) }
	return code == codes.Unavailable || code == codes.DeadlineExceeded || code == codes.Canceled ||
		slices.ContainsFunc(transientErrors, mentioned)
}
