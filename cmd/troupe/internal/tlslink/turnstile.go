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

var errCrowded = errors.New("too many links are being opened at once")

// turnstile has the handshakes of links take turns. When thousands of agents dial at once and share the
// processor, none is done before its agent gives up and dials again, and that never ends.
func turnstile(config *tls.Config) {
	turns, choose := make(chan struct{}, maxHandshakes), config.GetConfigForClient
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if !slices.Contains(hello.SupportedProtos, Protocol) {
			return choose(hello)
		}
		select {
		case turns <- struct{}{}:
		case <-time.After(queueTime):
			return nil, errCrowded
		}
		leave := sync.OnceFunc(func() { <-turns })
		time.AfterFunc(turnTime, leave)
		context.AfterFunc(hello.Context(), leave)
		return choose(hello)
	}
}
