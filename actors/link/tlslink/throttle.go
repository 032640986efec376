package tlslink

import (
	"context"
	"crypto/tls"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/connlimit"
)

const (
	// permitTimeout is the longest that a handshake keeps a permit.
	permitTimeout = 500 * time.Millisecond
	// maxUnanswered bounds the links that have yet to get a first answer. Each counts for up to answerTimeout.
	maxUnanswered = 64
	answerTimeout = 2 * time.Second
	// queueTimeout is short enough that a caller who has waited so long can still finish before it gives up.
	queueTimeout = 3 * time.Second
)

var (
	errTooMany  = errors.New("too many links are being opened at once")
	errStarting = errors.New("the server is starting, and takes no links yet")
)

// throttle limits how many handshakes of links the server works on at once. Without it, when thousands of agents dial
// together and share the processor, no handshake ends before its agent gives up and dials again, and that never stops.
// The limit is low because Go shares the processor evenly between goroutines: beside a hundred handshakes, the actors
// that answer the agents would get a hundredth of it.
//
// A handshake holds a permit only during the server's own work, and releases it while it waits for the caller. So a
// caller that goes quiet, which takes no credential, holds up nobody.
type throttle struct {
	// These are separate so that a handshake that has begun does not queue again behind those that have not.
	beginning, finishing semaphore
	// unanswered holds new handshakes back while the actors are behind with the links that they have. Otherwise
	// agents give up on the answer, and the heartbeats of those that were answered wait behind them.
	unanswered semaphore
	// open is closed once the server can use links. Until then their handshakes would only slow its start.
	open <-chan struct{}
}

func newThrottle(open <-chan struct{}) throttle {
	each := max(runtime.GOMAXPROCS(0)/2, 1)
	return throttle{make(semaphore, each), make(semaphore, each), make(semaphore, maxUnanswered), open}
}

// install applies the throttle to those of a server's handshakes that ask for a link.
func (t throttle) install(config *tls.Config) {
	choose := config.GetConfigForClient
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if slices.Contains(hello.SupportedProtos, Protocol) {
			release, err := t.acquire(hello.Context())
			if err != nil {
				return nil, err
			}
			connlimit.Of(hello.Conn).ObserveReads(&handshakePermit{t.finishing, hello.Context(), release})
		}
		return choose(hello)
	}
}

// acquire waits for a handshake's first permit, which lasts until release is called or the handshake's context ends.
func (t throttle) acquire(handshake context.Context) (release func(), _ error) {
	tooLate := time.After(queueTimeout)
	select {
	case <-t.open:
	case <-tooLate:
		return nil, errStarting
	}
	select {
	case t.beginning <- struct{}{}:
	case <-tooLate:
		return nil, errTooMany
	}
	select {
	case t.unanswered <- struct{}{}:
		<-t.unanswered
		return t.beginning.hold(handshake, permitTimeout), nil
	case <-tooLate:
		<-t.beginning
		return nil, errTooMany
	}
}

// countUnanswered counts a link whose caller has shown a credential, until answered is called.
func (t throttle) countUnanswered() (answered func()) {
	t.unanswered <- struct{}{}
	return t.unanswered.hold(context.Background(), answerTimeout)
}

// semaphore has an element for each permit that is held.
type semaphore chan struct{}

// hold keeps a permit that was just taken until release is called, ctx ends or the time is up. Release leaves no timer
// behind, since a caller that sends a byte at a time takes a permit for each.
func (s semaphore) hold(ctx context.Context, longest time.Duration) (release func()) {
	free := sync.OnceFunc(func() { <-s })
	timer := time.AfterFunc(longest, free)
	stopWatching := context.AfterFunc(ctx, free)
	return func() {
		timer.Stop()
		stopWatching()
		free()
	}
}

// handshakePermit releases a handshake's permit while it waits for its caller, and takes another afterwards.
type handshakePermit struct {
	from      semaphore
	handshake context.Context
	release   func()
}

func (p *handshakePermit) BeforeRead() bool {
	p.release()
	return p.handshake.Err() == nil
}

func (p *handshakePermit) AfterRead() {
	select {
	case p.from <- struct{}{}:
		p.release = p.from.hold(p.handshake, permitTimeout)
	case <-p.handshake.Done():
	}
}
