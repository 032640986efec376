package supervisor

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/plumbing"
)

// actorUsage reports on the actors that are called by name. If the leader's collector does not answer, the metrics are
// absent.
func (c *collector) actorUsage(out scrape) {
	ctx, cancel := context.WithTimeout(context.Background(), queuesTimeout)
	defer cancel()
	report, err := guard.Call[*plumbing.ActorUsageReport](ctx, c.server, &plumbing.ReadActorMetrics{})
	if err != nil {
		return
	}
	for _, usage := range report.Services {
		labels := []string{usage.Namespace, usage.Service}
		out.gauge("actor_active", float64(usage.Active), labels...)
		out.gauge("actor_mailbox_messages", float64(usage.Mailbox), labels...)
		out.counter("actor_activations_total", usage.Activations, labels...)
		out.counter("actor_calls_total", usage.Calls, labels...)
		out.counter("actor_call_failures_total", usage.Failures, labels...)

		var count uint64
		buckets := make(map[float64]uint64)
		for i, calls := range usage.Latencies {
			count += calls
			if i < len(named.LatencyBounds) {
				buckets[named.LatencyBounds[i].Seconds()] = count
			}
		}
		description := out.descriptions["actor_call_duration_seconds"]
		sum := time.Duration(usage.LatencySumNanos).Seconds()
		out.to <- prometheus.MustNewConstHistogram(description, count, sum, buckets, labels...)
	}
}
