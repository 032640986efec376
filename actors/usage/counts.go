package usage

import (
	"time"

	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/plumbing"
)

// counts is the part of an ActorUsage that only rises.
type counts struct {
	activations, calls, failures uint64
	latency                      histogram
}

// histogram counts calls by named.LatencyBounds. The last bucket has those beyond.
type histogram struct {
	buckets [len(named.LatencyBounds) + 1]uint64
	sum     time.Duration
}

func countsOf(usage *plumbing.ActorUsage) counts {
	c := counts{activations: usage.Activations, calls: usage.Calls, failures: usage.Failures}
	copy(c.latency.buckets[:], usage.Latencies)
	c.latency.sum = time.Duration(usage.LatencySumNanos)
	return c
}

func (c counts) usage(namespace, service string) *plumbing.ActorUsage {
	return &plumbing.ActorUsage{
		Namespace: namespace, Service: service, Activations: c.activations, Calls: c.calls, Failures: c.failures,
		Latencies: c.latency.buckets[:], LatencySumNanos: int64(c.latency.sum),
	}
}

func (c *counts) add(more counts) {
	c.activations += more.activations
	c.calls += more.calls
	c.failures += more.failures
	c.latency.add(more.latency)
}

// since returns how much the counts have risen. If one has fallen, the host has begun again from zero.
func (c counts) since(before counts) counts {
	fallen := false
	rise := func(now, before uint64) uint64 {
		fallen = fallen || now < before
		return now - before
	}
	risen := counts{
		activations: rise(c.activations, before.activations),
		calls:       rise(c.calls, before.calls),
		failures:    rise(c.failures, before.failures),
	}
	for i := range risen.latency.buckets {
		risen.latency.buckets[i] = rise(c.latency.buckets[i], before.latency.buckets[i])
	}
	risen.latency.sum = c.latency.sum - before.latency.sum
	if fallen {
		return c
	}
	return risen
}

func (h *histogram) add(more histogram) {
	for i, calls := range more.buckets {
		h.buckets[i] += calls
	}
	h.sum += more.sum
}

func (h *histogram) count() (total uint64) {
	for _, calls := range h.buckets {
		total += calls
	}
	return total
}

// p99 returns the lowest bound that 99 in 100 calls did not exceed.
func (h *histogram) p99() time.Duration {
	beyond := h.count()
	allowed := beyond / 100
	for i, bound := range named.LatencyBounds {
		beyond -= h.buckets[i]
		if beyond <= allowed {
			return bound
		}
	}
	return named.MaxTimeout
}
