package api

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/messages"
)

func deposit() *messages.CallActorRequest {
	return &messages.CallActorRequest{Service: "accounts", Id: "alice", Type: "bank.Deposit", Json: `{"cents": 5}`}
}

func TestACallToAnActorIsRepeatedUnderOneIDAndMarkedAsARetry(t *testing.T) {
	c := newCluster(t)
	seen := make(chan *messages.CallActorRequest, 3)
	dying := make(chan *http.Server, 1)
	dying <- c.serve(func(ctx context.Context, request proto.Message) (proto.Message, error) {
		seen <- request.(*messages.CallActorRequest)
		_ = (<-dying).Close()
		<-ctx.Done()
		return nil, ctx.Err()
	})
	c.serve(func(_ context.Context, request proto.Message) (proto.Message, error) {
		seen <- request.(*messages.CallActorRequest)
		return &messages.CallActorResponse{Json: "{}"}, nil
	})
	client := c.client(ClientConfig{})
	request := deposit()
	equal(t, must(client.CallActor(t.Context(), request)).Json, "{}")
	equal(t, request, deposit())
	first, second := <-seen, <-seen
	if first.RequestId == "" || second.RequestId != first.RequestId {
		t.Errorf("the tries have the IDs %q and %q", first.RequestId, second.RequestId)
	}
	equal(t, []bool{first.ShortLivedId, first.Retry, second.ShortLivedId, second.Retry}, []bool{true, false, true, true})
	if left := second.Timeout.AsDuration(); left <= 0 || left >= first.Timeout.AsDuration() {
		t.Errorf("the tries have %v and %v", first.Timeout, second.Timeout)
	}

	request.RequestId = "mine"
	must(client.CallActor(t.Context(), request))
	own := <-seen
	equal(t, own.RequestId, "mine")
	equal(t, own.ShortLivedId, false)
}

func TestAFailedCallToAnActorSaysWhetherItMayHaveTakenEffect(t *testing.T) {
	const refused = messages.FailureCode_FAILURE_CODE_CONFLICT
	for _, test := range []struct {
		answers []messages.FailureCode
		want    messages.FailureCode
	}{
		{[]messages.FailureCode{missing}, missing},
		{[]messages.FailureCode{unavailable, refused}, refused},
		{[]messages.FailureCode{outcomeUnknown, outcomeUnknown}, outcomeUnknown},
		{[]messages.FailureCode{outcomeUnknown, unavailable, missing}, outcomeUnknown},
		{[]messages.FailureCode{outcomeUnknown, messages.FailureCode_FAILURE_CODE_UNAUTHENTICATED}, outcomeUnknown},
		{[]messages.FailureCode{outcomeUnknown, refused}, refused},
	} {
		c := newCluster(t)
		answers := make(chan messages.FailureCode, len(test.answers))
		for _, code := range test.answers {
			answers <- code
		}
		close(answers)
		c.serve(func(context.Context, proto.Message) (proto.Message, error) {
			return nil, messages.Failf(<-answers, "no")
		})
		_, err := c.client(ClientConfig{}).CallActor(t.Context(), deposit())
		equal(t, failureOf(err), messages.Failf(test.want, "no"))
		equal(t, len(answers), 0)
	}
}

func TestACallToAnActorIsInDoubtOnlyIfItMayHaveReachedAServer(t *testing.T) {
	c := newCluster(t)
	c.token.Servers = []string{deadAddress(t)}
	_, err := c.client(ClientConfig{Patience: time.Nanosecond}).CallActor(t.Context(), deposit())
	failsWith(t, err, connect.CodeUnavailable, "no server answered")
	equal(t, failureOf(err), nil)

	ctx, cancel := context.WithCancel(t.Context())
	c.serve(func(ctx context.Context, _ proto.Message) (proto.Message, error) {
		cancel()
		<-ctx.Done()
		return nil, ctx.Err()
	})
	_, err = c.client(ClientConfig{}).CallActor(ctx, deposit())
	equal(t, connect.CodeOf(err), connect.CodeCanceled)
	equal(t, failureOf(err).GetCode(), outcomeUnknown)
}

func TestABadCallToAnActorIsRefusedUnsent(t *testing.T) {
	c := newCluster(t)
	c.token.Servers = []string{deadAddress(t)}
	client := c.client(ClientConfig{})
	for want, spoil := range map[string]func(*messages.CallActorRequest){
		"not valid JSON":       func(r *messages.CallActorRequest) { r.Json = "{cents: 5}" },
		"too large":            func(r *messages.CallActorRequest) { r.Json = strings.Repeat("1", named.MaxMessageBytes+1) },
		"a protobuf type":      func(r *messages.CallActorRequest) { r.Type = "bank/Deposit" },
		"the actor's ID":       func(r *messages.CallActorRequest) { r.Id = "\xff" },
		"the request ID has":   func(r *messages.CallActorRequest) { r.RequestId = strings.Repeat("x", 513) },
		"the timeout must be":  func(r *messages.CallActorRequest) { r.Timeout = durationpb.New(time.Hour) },
		"needs the request ID": func(r *messages.CallActorRequest) { r.Retry = true },
	} {
		request := deposit()
		spoil(request)
		_, err := client.CallActor(t.Context(), request)
		failsWith(t, err, connect.CodeInvalidArgument, want)
	}
}
