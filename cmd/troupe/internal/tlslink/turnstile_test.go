package tlslink

import (
	"crypto/tls"
	"errors"
	"testing"
	"testing/synctest"
	"time"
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
		if err := gate.enter(t.Context()); !errors.Is(err, errStarting) {
			t.Errorf("before the start: %v", err)
		}
		if err := gate.enter(t.Context()); err != nil || time.Since(began) != queueTime+time.Second {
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
		const rounds, served = 10, int(queueTime/turnTime) * maxHandshakes
		for range rounds * maxHandshakes {
			go func() { results <- gate.enter(t.Context()) }()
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
