package api

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/troupe/troupe/messages"
)

func TestRefusalIsNotRetriedAndKeepsItsFailure(t *testing.T) {
	c := newCluster(t)
	want := messages.Failf(messages.FailureCode_FAILURE_CODE_CONFLICT, "the pool is claimed")
	var calls atomic.Int32
	c.serve(func(context.Context, proto.Message) (proto.Message, error) {
		calls.Add(1)
		return nil, want
	})
	_, err := c.client(ClientConfig{}).RemovePool(t.Context(), &messages.RemovePoolRequest{Name: "p"})
	failsWith(t, err, connect.CodeFailedPrecondition, want.Message)
	got, _ := errors.AsType[*messages.Failure](err)
	equal(t, got, want)
	equal(t, calls.Load(), 1)
}

func TestWriteKeepsOneIDThroughFailuresAndServers(t *testing.T) {
	c := newCluster(t)
	c.token.Servers = []string{deadAddress(t)}
	seen := make(chan *messages.ApplyRequest, 10)
	dying := make(chan *http.Server, 1)
	dying <- c.serve(func(ctx context.Context, request proto.Message) (proto.Message, error) {
		seen <- request.(*messages.ApplyRequest)
		_ = (<-dying).Close()
		<-ctx.Done()
		return nil, ctx.Err()
	})
	failures := make(chan messages.FailureCode, 3)
	failures <- unavailable
	failures <- messages.FailureCode_FAILURE_CODE_OVERLOADED
	failures <- messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN
	close(failures)
	c.serve(func(_ context.Context, request proto.Message) (proto.Message, error) {
		seen <- request.(*messages.ApplyRequest)
		if code, more := <-failures; more {
			return nil, messages.Failf(code, "later")
		}
		return &messages.ApplyResponse{}, nil
	})

	client := c.client(ClientConfig{Patience: time.Nanosecond})
	request := &messages.ApplyRequest{AppliedBy: "me", Pools: []*messages.PoolDeclaration{{Name: "p"}}}
	must(client.Apply(t.Context(), request))
	equal(t, request.RequestId, "")
	first := <-seen
	equal(t, first, &messages.ApplyRequest{RequestId: first.RequestId, AppliedBy: "me", Pools: request.Pools})
	equal(t, len(seen), 4)
	for range len(seen) {
		equal(t, <-seen, &messages.ApplyRequest{
			RequestId: first.RequestId, Retry: true, AppliedBy: "me", Pools: request.Pools,
		})
	}

	must(client.Apply(t.Context(), request))
	if next := <-seen; next.RequestId == first.RequestId {
		t.Errorf("two writes have the ID %q", next.RequestId)
	}
	must(client.Apply(t.Context(), &messages.ApplyRequest{RequestId: "mine"}))
	equal(t, (<-seen).RequestId, "mine")
}

func TestWriteIsARetryOnlyOnceATryIsInDoubt(t *testing.T) {
	c := newCluster(t)
	answers := []messages.FailureCode{
		unavailable, messages.FailureCode_FAILURE_CODE_OVERLOADED, messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN,
		unavailable, messages.FailureCode_FAILURE_CODE_UNAUTHENTICATED,
	}
	retries := make(chan bool, len(answers))
	c.serve(func(_ context.Context, request proto.Message) (proto.Message, error) {
		retries <- request.(*messages.RemovePoolRequest).Retry
		return nil, messages.Failf(answers[len(retries)-1], "no")
	})
	request := &messages.RemovePoolRequest{RequestId: "mine", Name: "p"}
	_, err := c.client(ClientConfig{}).RemovePool(t.Context(), request)
	failsWith(t, err, connect.CodeUnauthenticated, maybeStored)
	for _, want := range []bool{false, false, false, true, true} {
		equal(t, <-retries, want)
	}
	equal(t, request.Retry, false)
}

func TestEveryRequestWithAnIDCanBeARetry(t *testing.T) {
	found := 0
	protoregistry.GlobalTypes.RangeMessages(func(kind protoreflect.MessageType) bool {
		message := kind.Descriptor()
		if message.ParentFile().Package() == "troupe.v1" && message.Name() != "Receipt" &&
			message.Fields().ByName("request_id") != nil {
			found++
			if message.Fields().ByName("retry") == nil {
				t.Errorf("%s has a request_id and no retry", message.Name())
			}
		}
		return true
	})
	equal(t, found > 0, true)
}

func TestNoServerAnswers(t *testing.T) {
	servers := []string{deadAddress(t), deadAddress(t)}
	client := newCluster(t).client(ClientConfig{Servers: servers, Patience: 50 * time.Millisecond})
	_, err := client.ListPools(t.Context(), &messages.ListPoolsRequest{})
	failsWith(t, err, connect.CodeUnavailable, "no server answered at "+servers[0]+": ")
	_, err = client.Logs(t.Context(), &messages.LogsRequest{Name: "a"})
	failsWith(t, err, connect.CodeUnavailable, "nor at "+servers[1])
}

func TestServersWithoutLeaderAreGivenUpOn(t *testing.T) {
	for code, want := range map[messages.FailureCode]string{
		unavailable: "there is no quorum",
		messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN: "there is no quorum; " + maybeStored,
	} {
		c := newCluster(t)
		c.serve(func(context.Context, proto.Message) (proto.Message, error) {
			return nil, messages.Failf(code, "there is no quorum")
		})
		client := c.client(ClientConfig{Patience: time.Hour, LeaderPatience: 50 * time.Millisecond})
		_, err := client.RemovePool(t.Context(), &messages.RemovePoolRequest{Name: "p"})
		failsWith(t, err, connect.CodeUnavailable, want)
		equal(t, failureOf(err), messages.Failf(code, "%s", want))
	}
}

func TestFrozenServersArePassedOver(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	// One never begins its handshake, and the other falls silent after it.
	unaccepting := must(net.Listen("tcp", "127.0.0.1:0"))
	defer unaccepting.Close()
	mute := tls.NewListener(must(net.Listen("tcp", "127.0.0.1:0")), must(c.authority.ServerTLS(nil)))
	defer mute.Close()
	go func() {
		if conn, err := mute.Accept(); err == nil {
			defer conn.Close()
			_, _ = io.Copy(io.Discard, conn)
		}
	}()
	c.token.Servers = []string{unaccepting.Addr().String(), mute.Addr().String()}
	c.serve(oneNode)

	client := c.client(ClientConfig{Patience: time.Hour})
	equal(t, len(must(client.ListNodes(t.Context(), &messages.ListNodesRequest{})).Nodes), 1)
	equal(t, client.preferred.Load(), 2)
}

func TestContextEndsRetries(t *testing.T) {
	c := newCluster(t)
	ctx, cancel := context.WithCancel(t.Context())
	var calls atomic.Int32
	c.serve(func(context.Context, proto.Message) (proto.Message, error) {
		if calls.Add(1) == 3 {
			cancel()
		}
		return nil, messages.Failf(unavailable, "no leader")
	})
	_, err := c.client(ClientConfig{}).GetQueues(ctx, &messages.GetQueuesRequest{})
	failsWith(t, err, connect.CodeCanceled, "")
	equal(t, errors.Is(err, context.Canceled), true)

	history := attempts{client: &Client{}, networkErrors: make([]*networkError, 1)}
	equal(t, history.answered(connectError(messages.Failf(unavailable, "no leader"))), nil)
	failsWith(t, history.interrupted(context.DeadlineExceeded), connect.CodeDeadlineExceeded,
		"the last answer was: no leader")
	history.write, history.uncertain = true, true
	failsWith(t, history.interrupted(context.DeadlineExceeded), connect.CodeDeadlineExceeded, "no leader; "+maybeStored)
}

func TestWrongTokensAreNotRetried(t *testing.T) {
	c, other := newCluster(t), newCluster(t)
	address := c.serve(oneNode).Addr
	for want, token := range map[string]string{
		"does not accept this token": c.authority.NewToken("admin", nil).Encode(),
		"certificate authority":      other.token.Encode(),
	} {
		client := c.client(ClientConfig{Servers: []string{address}, Token: token, Patience: time.Hour})
		_, err := client.Apply(t.Context(), &messages.ApplyRequest{AppliedBy: strings.Repeat("x", 4<<20)})
		failsWith(t, err, connect.CodeUnauthenticated, want)
		_, err = client.Logs(t.Context(), &messages.LogsRequest{Name: "a"})
		failsWith(t, err, connect.CodeUnauthenticated, want)
	}
	equal(t, strings.Count(c.logged(), "refused a request"), 2)

	// An address that has passed to another cluster does not shut out the rest.
	client := c.client(ClientConfig{Servers: []string{other.serve(oneNode).Addr, "https://" + address + "/"}})
	equal(t, len(must(client.ListNodes(t.Context(), &messages.ListNodesRequest{})).Nodes), 1)
	equal(t, other.logged(), "")
}

func TestBadConfig(t *testing.T) {
	token := newCluster(t).token.Encode()
	for _, config := range []ClientConfig{
		{},
		{Token: token},
		{Token: token, Servers: []string{"localhost"}},
		{Token: token, Servers: []string{"http://localhost:1"}},
		{Token: token, Servers: []string{"localhost:99999"}},
		{Token: token, Servers: []string{token}},
	} {
		if _, err := NewClient(config); err == nil || strings.Contains(err.Error(), token[70:100]) {
			t.Errorf("%v: got %v", config.Servers, err)
		}
	}
}
