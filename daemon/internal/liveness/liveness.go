// Package liveness asks the other servers of a cluster whether they are ready.
package liveness

import (
	"context"
	"crypto/tls"
	"io"
	"maps"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/troupe/troupe/internal/retry"
)

const (
	// A server gets probeTimeout to say that it is ready, plus an election timeout, which grows with its distance.
	probeTimeout  = time.Second
	probeInterval = 100 * time.Millisecond
	// resultLifetime is how long after a failed probe a caller waits only briefly for the next one.
	resultLifetime = 10 * time.Second
)

// Status is what a probe found. A higher one is better.
type Status int

// These are the statuses.
const (
	Silent Status = iota
	NotReady
	Ready
)

type result struct {
	status Status
	at     time.Time
}

// Prober probes a server when somebody asks. Callers who ask at the same time share one probe.
type Prober struct {
	ctx             context.Context
	client          *http.Client
	electionTimeout time.Duration
	running         singleflight.Group

	mu sync.Mutex
	// recent is by address.
	recent map[string]result
}

// NewProber returns a prober whose probes end with ctx.
func NewProber(ctx context.Context, config *tls.Config, electionTimeout time.Duration) *Prober {
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: config, IdleConnTimeout: resultLifetime}}
	return &Prober{ctx: ctx, client: client, electionTimeout: electionTimeout, recent: map[string]result{}}
}

// Check returns the status of the server at an address. If that was not ready a moment ago, it waits only half an
// election timeout, and then repeats the last result. So a dead server does not slow every caller down.
func (p *Prober) Check(ctx context.Context, address string) Status {
	p.mu.Lock()
	maps.DeleteFunc(p.recent, func(_ string, r result) bool { return time.Since(r.at) > resultLifetime })
	last, known := p.recent[address]
	p.mu.Unlock()

	var giveUp <-chan time.Time
	if known && last.status != Ready {
		giveUp = time.After(p.electionTimeout / 2)
	}
	probed := p.running.DoChan(address, func() (any, error) {
		status := p.probe(address)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.recent[address] = result{status, time.Now()}
		return status, nil
	})
	select {
	case done := <-probed:
		return done.Val.(Status)
	case <-giveUp:
		return last.status
	case <-ctx.Done():
		return Silent
	}
}

// probe asks /readyz. It asks again after a no, which a busy server may give for a moment.
func (p *Prober) probe(address string) Status {
	ctx, cancel := context.WithTimeout(p.ctx, probeTimeout+p.electionTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+"/readyz", nil)
	if err != nil {
		return Silent
	}
	for status := Silent; ; status = NotReady {
		response, err := p.client.Do(request)
		if err != nil {
			return status
		}
		_, _ = io.Copy(io.Discard, response.Body) // Only the status matters, but this frees the connection.
		_ = response.Body.Close()
		if response.StatusCode == http.StatusOK {
			return Ready
		}
		retry.Sleep(ctx, probeInterval)
	}
}
