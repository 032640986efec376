package supervisor

import (
	"context"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/messages"
)

// callTimeout outlasts every deadline behind the gateway, and covers a restart of the gateway itself.
const callTimeout = time.Minute

// checkCall refuses what a gateway cannot answer with one response.
func checkCall(request proto.Message) *messages.Failure {
	switch request.(type) {
	case nil, *actor.PoisonPill:
		return messages.Failf(messages.FailureCode_FAILURE_CODE_INVALID, "%T is not a request", request)
	case *messages.LogsRequest, *messages.BackupRequest, *messages.UnsubscribeRequest:
		return needsMailbox(request)
	}
	return nil
}

func needsMailbox(request proto.Message) *messages.Failure {
	return messages.Failf(messages.FailureCode_FAILURE_CODE_INVALID,
		"%T needs a mailbox: send it from an actor to the server's Gateway", request)
}

// callGateway waits for the response to a request. Its error is a *messages.Failure, or that of the context.
func callGateway(ctx context.Context, tree *kit.Tree, to *actor.PID, request proto.Message) (proto.Message, error) {
	bounded, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	response, err := tree.Call(bounded, to, request)
	switch {
	case err == nil:
		return response, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}
	return nil, messages.AsFailure(err)
}
