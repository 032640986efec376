package tlslink

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/internal/connlimit"
	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/pki"
)

func opened() <-chan struct{} {
	open := make(chan struct{})
	close(open)
	return open
}

func TestHandshakesWaitForTheServerToStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		open, began := make(chan struct{}), time.Now()
		limit := newThrottle(open)
		time.AfterFunc(queueTimeout+time.Second, func() { close(open) })
		if _, err := limit.acquire(t.Context()); !errors.Is(err, errStarting) {
			t.Errorf("before the start: %v", err)
		}
		if _, err := limit.acquire(t.Context()); err != nil || time.Since(began) != queueTimeout+time.Second {
			t.Errorf("after %v: %v", time.Since(began), err)
		}
	})
}

func TestOnlyHandshakesOfLinksAreThrottled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return nil, nil }}
		limit := newThrottle(opened())
		limit.install(config)
		began, results := time.Now(), make(chan error)
		// None of these finishes, so each holds its permit for as long as it may.
		const rounds = 10
		maxHandshakes := cap(limit.beginning)
		served := int(queueTimeout/permitTimeout) * maxHandshakes
		for range rounds * maxHandshakes {
			go func() {
				_, err := limit.acquire(t.Context())
				results <- err
			}()
		}
		synctest.Wait()
		_, err := config.GetConfigForClient(&tls.ClientHelloInfo{SupportedProtos: []string{"h2"}})
		if err != nil || time.Since(began) != 0 {
			t.Errorf("a client of the API waited for %v, and got %v", time.Since(began), err)
		}
		passed := 0
		for range rounds * maxHandshakes {
			if err := <-results; err == nil {
				passed++
			} else if !errors.Is(err, errTooMany) {
				t.Fatal(err)
			}
		}
		// The last round's permit comes just as its wait ends.
		if passed < served || passed > served+maxHandshakes || time.Since(began) != queueTimeout {
			t.Errorf("%d passed in %v, want %d in %v", passed, time.Since(began), served, queueTimeout)
		}
	})
}

func TestTheEndOfAHandshakeNeedsAPermitToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limit, began := newThrottle(opened()), time.Now()
		for range cap(limit.finishing) {
			(&handshakePermit{from: limit.finishing, handshake: t.Context()}).AfterRead()
		}
		handshake, finish := context.WithCancel(t.Context())
		late := &handshakePermit{limit.finishing, handshake, must(limit.acquire(handshake))}
		if !late.BeforeRead() || len(limit.beginning) > 0 {
			t.Error("it keeps its permit while it waits for the caller")
		}
		late.AfterRead()
		if time.Since(began) != permitTimeout {
			t.Errorf("it went on after %v, want %v", time.Since(began), permitTimeout)
		}
		finish()
		if late.BeforeRead() {
			t.Error("the reads of the link are still watched")
		}
	})
}

// countingContext is a context that counts the functions which wait for its end.
type countingContext struct {
	context.Context
	done    chan struct{}
	waiters int
}

func (h *countingContext) Done() <-chan struct{} { return h.done }

func (h *countingContext) AfterFunc(func()) (stop func() bool) {
	h.waiters++
	return func() bool { h.waiters--; return true }
}

func TestAHandshakeThatTricklesInLeavesNoWatchersBehind(t *testing.T) {
	handshake := &countingContext{Context: context.Background(), done: make(chan struct{})}
	trickle := &handshakePermit{from: make(semaphore, 1), handshake: handshake}
	for range 3 {
		trickle.AfterRead()
		during := handshake.waiters
		trickle.BeforeRead()
		if during != 1 || handshake.waiters != 0 {
			t.Fatalf("%d wait for the handshake's end during a permit, and %d after it", during, handshake.waiters)
		}
	}
}

func TestHandshakesWaitWhileLinksGoUnanswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limit, began := newThrottle(opened()), time.Now()
		for range maxUnanswered - 1 {
			limit.countUnanswered()
		}
		time.AfterFunc(time.Second, limit.countUnanswered())
		must(limit.acquire(t.Context()))()
		if time.Since(began) != time.Second {
			t.Errorf("it began after %v, want as soon as a link was answered", time.Since(began))
		}
		limit.countUnanswered()
		must(limit.acquire(t.Context()))()
		if time.Since(began) != answerTimeout {
			t.Errorf("it began after %v, want once the others had counted for %v", time.Since(began), answerTimeout)
		}
	})
}

// pipes is a listener whose connections are in memory, and so go by a test's clock.
type pipes chan net.Conn

func (p pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p pipes) Close() error { close(p); return nil }
func (pipes) Addr() net.Addr { return &net.TCPAddr{} }

// quiet sends its hello, takes in the answer, and says no more.
type quiet struct{ net.Conn }

func (q quiet) Read([]byte) (int, error) {
	_, _ = io.Copy(io.Discard, q.Conn)
	return 0, io.EOF
}

func TestCallersWhoGoQuietHoldUpNoAgent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		authority, listener, linked := must(pki.LoadOrCreateAuthority(t.TempDir())), make(pipes), make(chan link.Conn)
		web := &http.Server{TLSConfig: must(authority.ServerTLS(nil, Protocol)), ErrorLog: log.New(io.Discard, "", 0)}
		Serve(web, guard.NewRefusalLog(hclog.NewNullLogger()), opened(), func(conn link.Conn, _ link.Peer) {
			linked <- conn
		})
		go func() { _ = web.ServeTLS(connlimit.NewListener(listener, connlimit.DefaultLimits()), "", "") }()
		config := agentOf(t, authority).TLS()
		config.NextProtos = []string{Protocol}
		dial := func(wrap func(net.Conn) net.Conn) {
			near, far := net.Pipe()
			listener <- far
			go func() { _, _ = io.Copy(io.Discard, tls.Client(wrap(near), config)) }()
		}

		began := time.Now()
		for range 128 {
			dial(func(conn net.Conn) net.Conn { return quiet{conn} })
		}
		synctest.Wait()
		dial(func(conn net.Conn) net.Conn { return conn })
		conn := <-linked
		if waited := time.Since(began); waited > 0 {
			t.Errorf("the agent waited for %v", waited)
		}
		conn.Close()
		_ = web.Close()
		<-time.After(2 * flushTimeout)
	})
}
