package tlslink

import (
	"context"
	"crypto/tls"
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	maxHandshakes = 64
	// turnTime is how long a handshake counts, so that callers who go quiet hold up nobody for long.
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
			if err := t.enter(hello.Context()); err != nil {
				return nil, err
			}
		}
		return choose(hello)
	}
}

// enter waits for a turn, which lasts until the handshake's context ends.
func (t turnstile) enter(handshake context.Context) error {
	tooLate := time.After(queueTime)
	select {
	case <-t.open:
	case <-tooLate:
		return errStarting
	}
	select {
	case t.turns <- struct{}{}:
	case <-tooLate:
		return errCrowded
	}
	leave := sync.OnceFunc(func() { <-t.turns })
	time.AfterFunc(turnTime, leave)
	context.AfterFunc(handshake, leave)
	return nil
}
