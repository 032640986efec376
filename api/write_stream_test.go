package api

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/plumbing/plumbingconnect"
	"github.com/troupe/troupe/messages"
)

// echo answers a write with a change that names its sender.
func echo(_ context.Context, request proto.Message) (proto.Message, error) {
	if apply, ok := request.(*messages.ApplyRequest); ok {
		return &messages.ApplyResponse{Changes: []*messages.Change{{Name: apply.AppliedBy}}}, nil
	}
	return nil, messages.Failf(missing, "there is no such service")
}

// listen serves a handler over HTTP/2, and returns its address.
func (c *cluster) listen(handler http.Handler, wrap func(net.Listener) net.Listener) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	server := &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}
	secured := tls.NewListener(wrap(listener), must(c.authority.ServerTLS(nil)))
	go func() { _ = server.Serve(secured) }()
	c.t.Cleanup(func() { _ = server.Close() })
	return listener.Addr().String()
}

func unchanged(listener net.Listener) net.Listener { return listener }

// impatientClient returns a client that gives up on a server which does not answer.
func (c *cluster) impatientClient(address string) *Client {
	return c.client(ClientConfig{Servers: []string{address}, Patience: time.Nanosecond})
}

// streamingClient returns a client of a handler, and the count of its ordinary calls.
func (c *cluster) streamingClient(handler http.Handler) (*Client, *atomic.Int64) {
	var calls atomic.Int64
	return c.impatientClient(c.listen(http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		if request.URL.Path != plumbingconnect.WriteServiceWriteProcedure {
			calls.Add(1)
		}
		handler.ServeHTTP(writer, request)
	}), unchanged)), &calls
}

// openStream returns a stream that is in no pool, and stays open until the test ends.
func openStream(t *testing.T, client *Client) *writeStream {
	stream := &writeStream{}
	stream.mutex.Lock()
	equal(t, client.servers[0].writes.open(t.Context(), stream), nil)
	t.Cleanup(stream.close)
	return stream
}

// applyAs makes a write as if it followed another closely, so that it takes a stream if it can.
func applyAs(ctx context.Context, client *Client, name string) (string, error) {
	client.servers[0].writes.lastWrite.Store(new(time.Now().Add(time.Hour)))
	response, err := client.Apply(ctx, &messages.ApplyRequest{AppliedBy: name})
	if err != nil {
		return "", err
	}
	return response.Changes[0].Name, nil
}

func TestStreamCarriesSmallWritesAndTheirRefusals(t *testing.T) {
	c := newCluster(t)
	client, calls := c.streamingClient(c.handler(echo))
	equal(t, must(applyAs(t.Context(), client, "a")), "a")
	_, err := client.Act(t.Context(), &messages.ActRequest{})
	failsWith(t, err, connect.CodeNotFound, "no such service")
	equal(t, failureOf(err).GetCode(), missing)
	equal(t, calls.Load(), 0)

	large := strings.Repeat("x", maxStreamWriteBytes)
	equal(t, must(applyAs(t.Context(), client, large)) == large, true)
	equal(t, calls.Load(), 1)
}

func TestASingleWriteOpensNoStream(t *testing.T) {
	c := newCluster(t)
	client, calls := c.streamingClient(c.handler(echo))
	must(client.Apply(t.Context(), &messages.ApplyRequest{}))
	equal(t, calls.Load(), 1)
}

func TestWritesBeyondTheLastStreamAreOrdinaryCalls(t *testing.T) {
	const writers = maxWriteStreams + 3
	c := newCluster(t)
	var arrived, done sync.WaitGroup
	arrived.Add(writers)
	client, calls := c.streamingClient(c.handler(func(ctx context.Context, m proto.Message) (proto.Message, error) {
		arrived.Done()
		arrived.Wait()
		return echo(ctx, m)
	}))
	for range writers {
		done.Go(func() { must(applyAs(t.Context(), client, "a")) })
	}
	done.Wait()
	equal(t, calls.Load() >= writers-maxWriteStreams, true)
}

func TestStreamsKeepConcurrentWritesApart(t *testing.T) {
	c := newCluster(t)
	client, _ := c.streamingClient(c.handler(echo))
	var writers sync.WaitGroup
	for writer := range 3 * maxWriteStreams {
		writers.Go(func() {
			for n := range 20 {
				name := strings.Repeat("w", writer) + strings.Repeat("n", n)
				equal(t, must(applyAs(t.Context(), client, name)), name)
			}
		})
	}
	writers.Wait()
}

func TestStreamChecksTheTokenForEachWrite(t *testing.T) {
	c := newCluster(t)
	var role atomic.Int32
	role.Store(int32(messages.Role_ROLE_ADMIN))
	client, calls := c.streamingClient(
		NewHandler(gatewayFunc(func(ctx context.Context, request proto.Message) (proto.Message, error) {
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

func TestARevokedTokensStreamIsClosed(t *testing.T) {
	act := &plumbing.WriteRequest{Kind: &plumbing.WriteRequest_Act{Act: &messages.ActRequest{}}}
	for _, request := range []*plumbing.WriteRequest{act, {}} {
		c := newCluster(t)
		var revoked atomic.Bool
		backend := gatewayFunc(func(ctx context.Context, request proto.Message) (proto.Message, error) {
			if revoked.Load() {
				return nil, messages.Failf(messages.FailureCode_FAILURE_CODE_UNAUTHENTICATED, "revoked")
			}
			return c.authenticating(echo)(ctx, request)
		})
		client, _ := c.streamingClient(NewHandler(backend, nil))
		// This is a client that would keep its stream whatever it is told.
		stream := openStream(t, client)
		revoked.Store(true)
		has(t, must(stream.exchange(t.Context(), request)).GetFailure().GetMessage(), "revoked")
		if response, err := stream.exchange(t.Context(), request); err == nil {
			t.Errorf("the stream is still served: %v", response)
		}
	}
}

func TestTheServerBoundsEachMessageOfAStreamAndNotTheirSum(t *testing.T) {
	const limit = 4 * maxStreamWriteBytes
	c := newCluster(t)
	client, calls := c.streamingClient(newHandler(c.authenticating(echo), nil, limit))
	name := strings.Repeat("x", maxStreamWriteBytes-100)
	for range 10 {
		equal(t, must(applyAs(t.Context(), client, name)) == name, true)
	}
	equal(t, calls.Load(), 0)

	stream := openStream(t, client)
	large := &plumbing.WriteRequest_Apply{Apply: &messages.ApplyRequest{AppliedBy: name + name}}
	_, err := stream.exchange(t.Context(), &plumbing.WriteRequest{Kind: large})
	failsWith(t, err, connect.CodeResourceExhausted, "larger than")
}

func TestTheServerWaitsALimitedTimeForAWholeMessageButNotForAWrite(t *testing.T) {
	const slowWrite = 2 * serverStreamIdle
	c := newCluster(t)
	synctest.Test(t, func(t *testing.T) {
		write := must(proto.Marshal(&plumbing.WriteRequest{Kind: &plumbing.WriteRequest_Apply{}}))
		frame := append([]byte{0, 0, 0, 0, byte(len(write))}, write...)
		reader, writer := io.Pipe()
		var client sync.WaitGroup
		defer client.Wait()
		client.Go(func() {
			_, err := writer.Write(frame)
			for i := 0; err == nil && i < len(frame); i++ {
				_, err = writer.Write(frame[i : i+1])
				time.Sleep(serverStreamIdle * 2 / 3)
			}
		})
		request := jsonRequest(plumbingconnect.WriteServiceWriteProcedure, c.token.Encode(), nil)
		request.Header.Set("Content-Type", "application/connect+proto")
		request.ProtoMajor = 2
		request.Body = reader
		began := time.Now()
		c.handler(func(ctx context.Context, request proto.Message) (proto.Message, error) {
			time.Sleep(slowWrite)
			return echo(ctx, request)
		}).ServeHTTP(httptest.NewRecorder(), request)
		equal(t, time.Since(began), slowWrite+serverStreamIdle)
	})
}

func TestTheUpgradeOfAnEarlierClientIsRefused(t *testing.T) {
	c := newCluster(t)
	request := jsonRequest("/troupe.v1.Line", c.token.Encode(), nil)
	request.Header.Set("Connection", "Upgrade")
	request.Header.Set("Upgrade", "troupe-line/1")
	recorder := httptest.NewRecorder()
	c.handler(echo).ServeHTTP(recorder, request)
	equal(t, recorder.Code, http.StatusNotFound)
}

func TestServerWithoutStreamsIsAskedForOneOnlyOnce(t *testing.T) {
	c := newCluster(t)
	var asked atomic.Int64
	routes := http.NewServeMux()
	routes.Handle("/", c.handler(echo))
	routes.HandleFunc(plumbingconnect.WriteServiceWriteProcedure,
		func(writer http.ResponseWriter, request *http.Request) {
			asked.Add(1)
			http.NotFound(writer, request)
		})
	client, calls := c.streamingClient(routes)
	for range 5 {
		equal(t, must(applyAs(t.Context(), client, "a")), "a")
	}
	equal(t, []int64{asked.Load(), calls.Load()}, []int64{1, 5})
}

func TestAWriteOverHTTP1FallsBackFromAServerWithoutStreams(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	routes := http.NewServeMux()
	routes.Handle("/", c.handler(echo))
	routes.HandleFunc(plumbingconnect.WriteServiceWriteProcedure, http.NotFound)
	client, _ := c.streamingClient(routes)
	client.transport.ForceAttemptHTTP2 = false
	ctx, cancel := context.WithTimeout(t.Context(), 4*streamOpenTimeout)
	defer cancel()
	_, err := applyAs(ctx, client, "a")
	equal(t, err, nil)
}

func TestStreamOutlastsASlowWrite(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	client, calls := c.streamingClient(
		c.handler(func(ctx context.Context, request proto.Message) (proto.Message, error) {
			<-time.After(pingAfter + pingTimeout + pingAfter/2)
			return echo(ctx, request)
		}))
	equal(t, must(applyAs(t.Context(), client, "a")), "a")
	equal(t, calls.Load(), 0)
}

// freezingListener has connections that send nothing more once frozen is set.
type freezingListener struct {
	net.Listener
	frozen *atomic.Bool
}

func (l freezingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return freezingConn{conn, l.frozen}, err
}

type freezingConn struct {
	net.Conn
	frozen *atomic.Bool
}

func (c freezingConn) Write(data []byte) (int, error) {
	if c.frozen.Load() {
		return len(data), nil
	}
	return c.Conn.Write(data)
}

func TestSilentStreamLeavesTheWriteInDoubt(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	var frozen atomic.Bool
	handler := c.handler(func(ctx context.Context, request proto.Message) (proto.Message, error) {
		frozen.Store(true)
		return echo(ctx, request)
	})
	client := c.impatientClient(c.listen(handler, func(l net.Listener) net.Listener {
		return freezingListener{l, &frozen}
	}))
	_, err := applyAs(t.Context(), client, "a")
	failsWith(t, err, connect.CodeUnavailable, maybeStored)
}

func TestAWriteWhoseStreamBreaksIsRepeatedAsARetryWithTheSameID(t *testing.T) {
	c := newCluster(t)
	seen := make(chan *messages.ApplyRequest, 8)
	var first atomic.Pointer[http.Server]
	first.Store(c.serve(func(ctx context.Context, request proto.Message) (proto.Message, error) {
		seen <- request.(*messages.ApplyRequest)
		_ = first.Load().Close()
		return echo(ctx, request)
	}))
	c.serve(func(ctx context.Context, request proto.Message) (proto.Message, error) {
		seen <- request.(*messages.ApplyRequest)
		return echo(ctx, request)
	})
	equal(t, must(applyAs(t.Context(), c.client(ClientConfig{}), "a")), "a")
	broken, repeated := <-seen, <-seen
	equal(t, broken.RequestId != "" && repeated.RequestId == broken.RequestId, true)
	equal(t, []bool{broken.Retry, repeated.Retry}, []bool{false, true})
	equal(t, len(seen), 0)
}

func TestAWriteIsAnsweredJustAsItsIdleStreamExpires(t *testing.T) {
	c := newCluster(t)
	client, _ := c.streamingClient(c.handler(echo))
	stream := &client.servers[0].writes.streams[0]
	for delay := range time.Duration(300) {
		equal(t, must(applyAs(t.Context(), client, "a")), "a")
		stream.expiry.Reset(delay * time.Microsecond)
	}
}

func TestAnswerToACancelledWriteIsNotTakenForTheNext(t *testing.T) {
	c := newCluster(t)
	ctx, cancel := context.WithCancel(t.Context())
	release := make(chan struct{})
	client, _ := c.streamingClient(c.handler(func(_ context.Context, request proto.Message) (proto.Message, error) {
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

func TestClosingAClientClosesTheConnectionOfItsStreams(t *testing.T) {
	c := newCluster(t)
	closed := make(chan struct{})
	server := httptest.NewUnstartedServer(c.handler(echo))
	server.TLS = must(c.authority.ServerTLS(nil))
	server.Listener = tls.NewListener(server.Listener, server.TLS)
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			close(closed)
		}
	}
	server.Start()
	defer server.Close()
	client := c.impatientClient(server.Listener.Addr().String())
	must(applyAs(t.Context(), client, "a"))
	equal(t, client.servers[0].writes.streams[0].bidi != nil, true)
	client.Close()
	select {
	case <-closed:
	case <-time.After(idleTimeout / 3):
		t.Error("the connection is still open")
	}
}

// BenchmarkSmallWrites has 32 clients write to a gateway that does nothing, and so measures only the transport.
func BenchmarkSmallWrites(b *testing.B) {
	c := newCluster(b)
	c.serve(echo)
	b.SetParallelism(max(32/runtime.GOMAXPROCS(0), 1))
	b.RunParallel(func(iterations *testing.PB) {
		client := c.client(ClientConfig{})
		for iterations.Next() {
			must(applyAs(b.Context(), client, "a"))
		}
	})
}
