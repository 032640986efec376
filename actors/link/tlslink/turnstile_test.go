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
		gate := newTurnstile(open)
		time.AfterFunc(queueTime+time.Second, func() { close(open) })
		if _, err := gate.enter(t.Context()); !errors.Is(err, errStarting) {
			t.Errorf("before the start: %v", err)
		}
		if _, err := gate.enter(t.Context()); err != nil || time.Since(began) != queueTime+time.Second {
			t.Errorf("after %v: %v", time.Since(began), err)
		}
	})
}

func TestHandshakesOfLinksTakeTurnsAndOthersDoNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return nil, nil }}
		gate := newTurnstile(opened())
		gate.guard(config)
		began, results := time.Now(), make(chan error)
		// None of these finishes, so each holds its turn for as long as it may.
		const rounds = 10
		maxHandshakes := cap(gate.beginning)
		served := int(queueTime/turnTime) * maxHandshakes
		for range rounds * maxHandshakes {
			go func() {
				_, err := gate.enter(t.Context())
				results <- err
			}()
		}
		synctest.Wait()
		if _, err := config.GetConfigForClient(&tls.ClientHelloInfo{SupportedProtos: []string{"h2"}}); err != nil || time.Since(began) != 0 {
			t.Errorf("a client of the API waited for %v, and got %v", time.Since(began), err)
		}
		passed := 0
		for range rounds * maxHandshakes {
			if err := <-results; err == nil {
				passed++
			} else if !errors.Is(err, errCrowded) {
				t.Fatal(err)
			}
		}
		// The last round's turn comes just as its wait ends.
		if passed < served || passed > served+maxHandshakes || time.Since(began) != queueTime {
			t.Errorf("%d passed in %v, want %d in %v", passed, time.Since(began), served, queueTime)
		}
	})
}

func TestTheEndOfAHandshakeTakesATurnToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, began := newTurnstile(opened()), time.Now()
		for range cap(gate.finishing) {
			(&passage{turns: gate.finishing, handshake: t.Context()}).Heard()
		}
		handshake, finish := context.WithCancel(t.Context())
		late := &passage{gate.finishing, handshake, must(gate.enter(handshake))}
		if !late.Waiting() || len(gate.beginning) > 0 {
			t.Error("it keeps its turn while it waits for the caller")
		}
		late.Heard()
		if time.Since(began) != turnTime {
			t.Errorf("it went on after %v, want %v", time.Since(began), turnTime)
		}
		finish()
		if late.Waiting() {
			t.Error("the reads of the link are still watched")
		}
	})
}

// heeded is a context that counts the functions which wait for its end.
type heeded struct {
	context.Context
	done    chan struct{}
	waiters int
}

func (h *heeded) Done() <-chan struct{} { return h.done }

func (h *heeded) AfterFunc(func()) (stop func() bool) {
	h.waiters++
	return func() bool { h.waiters--; return true }
}

func TestAHandshakeThatTricklesInKeepsNothingOfItsTurns(t *testing.T) {
	handshake := &heeded{Context: context.Background(), done: make(chan struct{})}
	trickle := &passage{turns: make(turns, 1), handshake: handshake}
	for range 3 {
		trickle.Heard()
		during := handshake.waiters
		trickle.Waiting()
		if during != 1 || handshake.waiters != 0 {
			t.Fatalf("%d wait for the handshake's end during a turn, and %d after it", during, handshake.waiters)
		}
	}
}

func TestHandshakesWaitWhileLinksGoUnanswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, began := newTurnstile(opened()), time.Now()
		for range maxGreetings - 1 {
			gate.greet()
		}
		time.AfterFunc(time.Second, gate.greet())
		must(gate.enter(t.Context()))()
		if time.Since(began) != time.Second {
			t.Errorf("it began after %v, want as soon as a link was answered", time.Since(began))
		}
		gate.greet()
		must(gate.enter(t.Context()))()
		if time.Since(began) != greetingTime {
			t.Errorf("it began after %v, want once the others had counted for %v", time.Since(began), greetingTime)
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
		Serve(web, guard.NewRefusalLog(hclog.NewNullLogger()), opened(), func(conn link.Conn, _ link.Peer) { linked <- conn })
		go func() { _ = web.ServeTLS(connlimit.New(listener, connlimit.DefaultLimits()), "", "") }()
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
		<-time.After(2 * flushTime)
	})
}
