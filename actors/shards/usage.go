package shards

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/plumbing"
)

func (h *host) usageOf(namespace, service string) *plumbing.ActorUsage {
	key := serviceKey{namespace, service}
	if h.usage[key] == nil {
		latencies := make([]uint64, len(named.LatencyBounds)+1)
		h.usage[key] = &plumbing.ActorUsage{Namespace: namespace, Service: service, Latencies: latencies}
	}
	return h.usage[key]
}

func (h *host) countAnswer(usage *plumbing.ActorUsage, to waiter, failed bool) {
	took := h.now.Sub(to.arrived)
	bucket, _ := slices.BinarySearch(named.LatencyBounds[:], took)
	usage.Calls++
	usage.Latencies[bucket]++
	usage.LatencySumNanos += int64(took)
	if failed {
		usage.Failures++
	}
}

func (h *host) reportUsage() *plumbing.ActorUsageReport {
	report := &plumbing.ActorUsageReport{}
	for _, usage := range h.usage {
		if usage.Service != "" {
			report.Services = append(report.Services, proto.CloneOf(usage))
		}
	}
	slices.SortFunc(report.Services, func(a, b *plumbing.ActorUsage) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Service, b.Service))
	})
	return report
}
