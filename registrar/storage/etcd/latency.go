package etcd

import (
	"context"
	"math"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/types"

	"github.com/troupe/troupe/internal/retry"
)

const (
	// heartbeatsPerElection is how many heartbeats fit in the election timeout. A round trip should fit in one.
	heartbeatsPerElection = 10
	latencyInterval       = 30 * time.Second
	// A busy machine delays some answers and distance delays all, so the quickest of a few counts.
	latencySamples     = 5
	latencySamplePause = 200 * time.Millisecond
)

const tooFarWarning = "the latency to another server is too high for the election timeout, so the leader " +
	"may change for no reason; raise the election timeout on every server to ten round trips or more"

// watchLatency warns of each member that is too far away for the election timeout, and again if it has
// been near enough in between.
func (m *member) watchLatency() {
	allowed := m.config.ElectionTimeout / heartbeatsPerElection
	tooFar := map[types.ID]bool{}
	ctx := m.kv.ctx
	for retry.Sleep(ctx, 2*quorumWait); ctx.Err() == nil; retry.Sleep(ctx, latencyInterval) {
		for _, other := range m.votersExcept(m.server.MemberID()) {
			trip, err := m.peers.quickestRoundTrip(ctx, addressOf(other), allowed)
			if err != nil {
				continue // etcd says itself that a member does not answer.
			}
			if trip > allowed && !tooFar[other.ID] {
				m.config.Logger.Warn(tooFarWarning, "server", other.Name, "round_trip", trip.Round(time.Millisecond),
					"election_timeout", m.config.ElectionTimeout)
			}
			tooFar[other.ID] = trip > allowed
		}
	}
}

// quickestRoundTrip measures a few times, or until one is quick enough. Connecting does not count.
func (p *peers) quickestRoundTrip(ctx context.Context, address string, enough time.Duration) (time.Duration, error) {
	quickest := time.Duration(math.MaxInt64)
	for range latencySamples {
		// The transport calls these from goroutines of its own.
		var connected, answered atomic.Int64
		began := time.Now()
		try, cancel := context.WithTimeout(ctx, 2*answerTimeout)
		_, err := p.ask(httptrace.WithClientTrace(try, &httptrace.ClientTrace{
			GotConn:              func(httptrace.GotConnInfo) { connected.Store(int64(time.Since(began))) },
			GotFirstResponseByte: func() { answered.Store(int64(time.Since(began))) },
		}), address)
		cancel()
		if err != nil {
			return 0, err
		}
		quickest = min(quickest, time.Duration(answered.Load()-connected.Load()))
		if quickest <= enough {
			break
		}
		retry.Sleep(ctx, latencySamplePause)
	}
	return quickest, nil
}
