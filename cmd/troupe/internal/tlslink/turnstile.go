package tlslink

import (
	"context"
	"crypto/tls"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/lobby"
)

const (
	maxHandshakes = 64
	// turnTime is the longest that a handshake counts.
	turnTime = 500 * time.Millisecond
	// queueTime leaves a caller that has waited so long the time to finish before it gives up.
	queueTime = 3 * time.Second
)

var (
	errCrowded  = errors.New("too many links are being opened at once")
	errStarting = errors.New("the server is starting, and takes no links yet")
)

// turnstile has the handshakes of links take turns. When thousands of agents dial at once and share the
// processor, none is done before its agent gives up and dials again, and that never ends.
//
// A turn covers the server's own work, and ends when it waits for the caller. So a caller who goes quiet,
// which takes no credential, holds up nobody.
type turnstile struct {
	turns chan struct{}
	// open is closed once links are of any use. Until then their handshakes would only slow the start.
	open <-chan struct{}
}

func newTurnstile(open <-chan struct{}) turnstile {
	return turnstile{make(chan struct{}, maxHandshakes), open}
}

func (t turnstile) guard(config *tls.Config) {
	choose := config.GetConfigForClient
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if slices.Contains(hello.SupportedProtos, Protocol) {
			leave, err := t.enter(hello.Context())
			if err != nil {
				return nil, err
			}
			lobby.Of(hello.Conn).BeforeRead(leave)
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
	case t.turns <- struct{}{}:
	case <-tooLate:
		return nil, errCrowded
	}
	leave = sync.OnceFunc(func() { <-t.turns })
	time.AfterFunc(turnTime, leave)
	context.AfterFunc(handshake, leave)
	return leave, nil
}
