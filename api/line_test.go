package api

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// echo answers a write with a change that names its sender.
func echo(_ context.Context, request proto.Message) (proto.Message, error) {
	if apply, ok := request.(*messages.ApplyRequest); ok {
		return &messages.ApplyResponse{Changes: []*messages.Change{{Name: apply.AppliedBy}}}, nil
	}
	return nil, messages.Failf(missing, "there is no such service")
}

// lineClient returns a client whose next small write opens a line, and the count of its calls by HTTP.
func (c *cluster) lineClient(handler http.Handler) (*Client, *atomic.Int64) {
	var calls atomic.Int64
	server := &http.Server{Handler: http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		if request.URL.Path != linePath {
			calls.Add(1)
		}
		handler.ServeHTTP(writer, request)
	})}
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	secured := tls.NewListener(listener, must(c.authority.ServerTLS(nil)))
	go func() { _ = server.Serve(secured) }()
	c.t.Cleanup(func() { _ = server.Close() })
	client := c.client(ClientConfig{Servers: []string{listener.Addr().String()}, Patience: time.Nanosecond})
	lines := client.servers[0].stub.lines
	lines.keep, lines.lastWrite = time.Hour, time.Now()
	return client, &calls
}

func applyAs(ctx context.Context, client *Client, name string) (string, error) {
	response, err := client.Apply(ctx, &messages.ApplyRequest{AppliedBy: name})
	if err != nil {
		return "", err
	}
	return response.Changes[0].Name, nil
}

func TestLineCarriesSmallWritesAndTheirRefusals(t *testing.T) {
	c := newCluster(t)
	client, calls := c.lineClient(c.handler(echo))
	equal(t, must(applyAs(t.Context(), client, "a")), "a")
	_, err := client.Act(t.Context(), &messages.ActRequest{})
	failsWith(t, err, connect.CodeNotFound, "no such service")
	equal(t, failureOf(err).GetCode(), missing)
	equal(t, calls.Load(), 0)

	large := strings.Repeat("x", maxLineBytes)
	equal(t, must(applyAs(t.Context(), client, large)) == large, true)
	equal(t, calls.Load(), 1)
}

func TestLinesKeepConcurrentWritesApart(t *testing.T) {
	c := newCluster(t)
	client, _ := c.lineClient(c.handler(echo))
	var writers sync.WaitGroup
	for writer := range 3 * maxLines {
		writers.Go(func() {
			for n := range 20 {
				name := strings.Repeat("w", writer) + strings.Repeat("n", n)
				equal(t, must(applyAs(t.Context(), client, name)), name)
			}
		})
	}
	writers.Wait()
	if open := len(client.servers[0].stub.lines.idle); open > maxLines {
		t.Errorf("%d lines are open", open)
	}
}

func TestLineChecksTheTokenForEachWrite(t *testing.T) {
	c := newCluster(t)
	var role atomic.Int32
	role.Store(int32(messages.Role_ROLE_ADMIN))
	client, calls := c.lineClient(NewHandler(gatewayFunc(func(ctx context.Context, request proto.Message) (proto.Message, error) {
		if _, ok := request.(*plumbing.AuthenticateRequest); !ok {
			return echo(ctx, request)
		}
		if role.Load() == 0 {
			return nil, messages.Failf(messages.FailureCode_FAILURE_CODE_UNAUTHENTICATED, "revoked")
		}
		return &plumbing.AuthenticateResponse{Role: messages.Role(role.Load())}, nil
	}), nil))
	must(applyAs(t.Context(), client, "a"))
	role.Store(int32(messages.Role_ROLE_VIEWER))
	_, err := applyAs(t.Context(), client, "b")
	failsWith(t, err, connect.CodePermissionDenied, "the role viewer may not call Apply")
	role.Store(0)
	_, err = applyAs(t.Context(), client, "c")
	failsWith(t, err, connect.CodeUnauthenticated, "may have been revoked")
	equal(t, calls.Load(), 0)
	_, err = applyAs(t.Context(), client, "d")
	failsWith(t, err, connect.CodeUnauthenticated, "may have been revoked")
}

func TestARevokedTokensLineIsClosed(t *testing.T) {
	for _, request := range []*plumbing.LineRequest{{Kind: &plumbing.LineRequest_Act{Act: &messages.ActRequest{}}}, {}} {
		c := newCluster(t)
		var revoked atomic.Bool
		client, _ := c.lineClient(NewHandler(gatewayFunc(func(ctx context.Context, request proto.Message) (proto.Message, error) {
			if revoked.Load() {
				return nil, messages.Failf(messages.FailureCode_FAILURE_CODE_UNAUTHENTICATED, "revoked")
			}
			return c.authenticating(echo)(ctx, request)
		}), nil))
		// This is a client that would keep its line whatever it is told.
		line := must(client.servers[0].stub.lines.open(t.Context()))
		defer line.close()
		revoked.Store(true)
		has(t, must(line.exchange(must(frameOf(request)))).GetFailure().GetMessage(), "revoked")
		if response, err := line.exchange(must(frameOf(request))); err == nil {
			t.Errorf("the line is still served: %v", response)
		}
	}
}

func TestServerWithoutLinesIsCalledByHTTP(t *testing.T) {
	c := newCluster(t)
	var asked atomic.Int64
	routes := http.NewServeMux()
	routes.Handle("/", c.handler(echo))
	routes.HandleFunc(linePath, func(writer http.ResponseWriter, request *http.Request) {
		asked.Add(1)
		http.NotFound(writer, request)
	})
	client, calls := c.lineClient(routes)
	for range 5 {
		equal(t, must(applyAs(t.Context(), client, "a")), "a")
	}
	equal(t, []int64{asked.Load(), calls.Load()}, []int64{1, 5})
}

func TestLineOutlastsASlowWrite(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	client, calls := c.lineClient(c.handler(func(ctx context.Context, request proto.Message) (proto.Message, error) {
		<-time.After(lineSilence + pingAfter/2)
		return echo(ctx, request)
	}))
	equal(t, must(applyAs(t.Context(), client, "a")), "a")
	equal(t, calls.Load(), 0)
}

func TestSilentLineLeavesTheWriteInDoubt(t *testing.T) {
	t.Parallel()
	client, _ := newCluster(t).lineClient(http.HandlerFunc(func(writer http.ResponseWriter, _ *http.Request) {
		if conn, _, err := http.NewResponseController(writer).Hijack(); err == nil {
			defer conn.Close()
			_, _ = io.WriteString(conn, lineAccepted)
			_, _ = io.Copy(io.Discard, conn)
		}
	}))
	_, err := applyAs(t.Context(), client, "a")
	failsWith(t, err, connect.CodeUnavailable, "it has gone silent; "+maybeStored)
}

func TestAnswerToACancelledWriteIsNotTakenForTheNext(t *testing.T) {
	c := newCluster(t)
	ctx, cancel := context.WithCancel(t.Context())
	release := make(chan struct{})
	client, _ := c.lineClient(c.handler(func(_ context.Context, request proto.Message) (proto.Message, error) {
		if request.(*messages.ApplyRequest).AppliedBy == "first" {
			cancel()
			<-release
		}
		return echo(ctx, request)
	}))
	_, err := applyAs(ctx, client, "first")
	equal(t, connect.CodeOf(err), connect.CodeCanceled)
	close(release)
	for range 3 {
		equal(t, must(applyAs(t.Context(), client, "next")), "next")
	}
}

func TestWriteAtTheEndOfAnIdleLineIsAnswered(t *testing.T) {
	near, far := net.Pipe()
	defer near.Close()
	go func() { _, _ = io.Copy(io.Discard, far) }()
	line := &servedLine{conn: near}
	line.begin()
	equal(t, near.SetDeadline(time.Now().Add(-time.Second)), nil)
	equal(t, line.end(&plumbing.LineResponse{}), nil)
}
