package query

import (
	"context"
	"errors"
	"fmt"

	"connectrpc.com/connect"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// TooOld reports whether an error of ListResults or ReadOutput says that a server keeps no results.
func TooOld(err error) bool {
	failure, _ := errors.AsType[*messages.Failure](err)
	return connect.CodeOf(err) == connect.CodeUnimplemented ||
		failure.GetCode() == messages.FailureCode_FAILURE_CODE_CONFLICT
}

// CheckUnderstood refuses a request that has keys which one of the cluster's servers does not know. Such a server
// would run the jobs as if those keys were not there, and they might well succeed.
func CheckUnderstood(ctx context.Context, client Client, request *messages.ApplyRequest) error {
	use := plumbing.UseOfLevel(request)
	if use == "" {
		return nil
	}
	_, err := client.ListResults(ctx, &messages.ListResultsRequest{})
	switch {
	case TooOld(err):
		return fmt.Errorf("%s, and a server of this cluster is too old for that: upgrade every server first", use)
	case connect.CodeOf(err) == connect.CodeNotFound:
		return nil
	}
	return err
}
