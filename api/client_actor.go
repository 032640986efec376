package api

import (
	"cmp"
	"context"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/messages"
)

const (
	// answerGrace is how long after its timeout a call waits for the server to say what became of it.
	answerGrace = 3 * time.Second
	// minAttemptTime is the least that is worth another attempt.
	minAttemptTime = 10 * time.Millisecond

	outcomeUnknown = messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN
)

// callActor makes all the attempts of a CallActor within its timeout, so that the actor still remembers the first
// when it gets the last. If any of them may have been delivered, the error has a Failure of OUTCOME_UNKNOWN.
func (c *Client) callActor(
	ctx context.Context, request *messages.CallActorRequest,
	send func(context.Context, proto.Message) (connect.AnyResponse, error),
) (connect.AnyResponse, error) {
	if failure := named.CheckRequest(request); failure != nil {
		return nil, connectError(failure)
	}
	if err := ctx.Err(); err != nil {
		return nil, connectError(err)
	}
	request = proto.CloneOf(request)
	request.ShortLivedId = request.ShortLivedId || request.RequestId == ""
	deadline := time.Now().Add(cmp.Or(request.Timeout.AsDuration(), named.DefaultTimeout))
	ctx, cancel := context.WithDeadline(ctx, deadline.Add(answerGrace))
	defer cancel()

	history := c.newAttempts()
	history.isFinal = func(failure *messages.Failure) bool {
		// One repeat gets past a server that is stopping. More would not help: an actor without state cannot tell.
		repeatedInVain := history.uncertain && failure.Code == outcomeUnknown
		return repeatedInVain || time.Until(deadline) < minAttemptTime
	}
	attempt := func(ctx context.Context, request *messages.CallActorRequest) (connect.AnyResponse, error) {
		request.Timeout = durationpb.New(max(time.Until(deadline), time.Millisecond))
		response, err := send(ctx, request)
		if err != nil && ctx.Err() != nil {
			history.uncertain = true
		}
		return response, err
	}
	response, err := makeAttempts(ctx, history, request, attempt)
	if err == nil || !mayHaveTakenEffect(err, history.uncertain) {
		return response, err
	}
	message := strings.Replace(exit.Message(err), "; "+maybeStored, "", 1)
	return nil, withFailure(connect.CodeOf(err), messages.Failf(outcomeUnknown, "%s", message))
}

// mayHaveTakenEffect judges the error of a call's last attempt. An earlier one is in doubt if uncertain is set.
func mayHaveTakenEffect(err error, uncertain bool) bool {
	switch failureOf(err).GetCode() {
	case outcomeUnknown:
		return true
	case messages.FailureCode_FAILURE_CODE_CONFLICT:
		// The actor itself has refused, and would have known of an earlier attempt.
		return false
	}
	brokeDown := connect.CodeOf(err) == connect.CodeUnknown || connect.CodeOf(err) == connect.CodeInternal
	return uncertain || brokeDown
}
