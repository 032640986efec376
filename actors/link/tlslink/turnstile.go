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
	// turnTime is the longest that a turn counts.
	turnTime = 500 * time.Millisecond
	// maxGreetings bounds the links that have yet to get a first answer, and each counts for up to greetingTime.
	maxGreetings = 64
	greetingTime = 2 * time.Second
	// queueTime leaves a caller that has waited so long the time to finish before it gives up.
	queueTime = 3 * time.Second
)

var (
	errCrowded  = errors.New("too many links are being opened at once")
	errStarting = errors.New("the server is starting, and takes no links yet")
)

// turnstile has the handshakes of links take turns. When thousands of agents dial at once and share the
// processor, none is done before its agent gives up and dials again, and that never ends. The turns are
// few, since Go shares the processor evenly between goroutines: beside a hundred handshakes, the actors
// that welcome the agents would get a hundredth of it.
//
// A turn covers the server's own work, and ends when it waits for the caller. So a caller who goes quiet,
// which takes no credential, holds up nobody.
type turnstile struct {
	// A handshake that has begun does not queue again behind those that have not.
	beginning, finishing turns
	// greeting holds new handshakes back while the actors are behind with the links that they have. Otherwise
	// agents give up on the answer, and the heartbeats of those that were welcomed wait behind them.
	greeting turns
	// open is closed once links are of any use. Until then their handshakes would only slow the start.
	open <-chan struct{}
}

func newTurnstile(open <-chan struct{}) turnstile {
	each := max(runtime.GOMAXPROCS(0)/2, 1)
	return turnstile{make(turns, each), make(turns, each), make(turns, maxGreetings), open}
}

func (t turnstile) guard(config *tls.Config) {
	choose := config.GetConfigForClient
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if slices.Contains(hello.SupportedProtos, Protocol) {
			leave, err := t.enter(hello.Context())
			if err != nil {
				return nil, err
			}
			connlimit.Of(hello.Conn).Watch(&passage{t.finishing, hello.Context(), leave})
		}
		return choose(hello)
	}
}

// enter waits for a turn, which lasts until leave is called or the handshake's context ends.
func (t turnstile) enter(handshake context.Context) (leave func(), _ error) {
	tooLate := time.After(queueTime)
	select {
	case <-t.open:
	case <-tooLate:
		return nil, errStarting
	}
	select {
	case t.beginning <- struct{}{}:
	case <-tooLate:
		return nil, errCrowded
	}
	select {
	case t.greeting <- struct{}{}:
		<-t.greeting
		return t.beginning.hold(handshake, turnTime), nil
	case <-tooLate:
		<-t.beginning
		return nil, errCrowded
	}
}

// greet counts a link whose caller has shown a credential, until answered is called.
func (t turnstile) greet() (answered func()) {
	t.greeting <- struct{}{}
	return t.greeting.hold(context.Background(), greetingTime)
}

// turns has an element for each turn that is taken.
type turns chan struct{}

// hold returns what ends a turn that was just taken. That leaves nothing behind, since a caller who sends a
// byte at a time has a turn for each.
func (t turns) hold(ctx context.Context, longest time.Duration) (leave func()) {
	end := sync.OnceFunc(func() { <-t })
	timer, forget := time.AfterFunc(longest, end), context.AfterFunc(ctx, end)
	return func() {
		timer.Stop()
		forget()
		end()
	}
}

// passage gives up a handshake's turn while it waits for its caller, and takes another afterwards.
type passage struct {
	turns     turns
	handshake context.Context
	leave     func()
}

func (p *passage) Waiting() bool {
	p.leave()
	return p.handshake.Err() == nil
}

func (p *passage) Heard() {
	select {
	case p.turns <- struct{}{}:
		p.leave = p.turns.hold(p.handshake, turnTime)
	case <-p.handshake.Done():
	}
}
