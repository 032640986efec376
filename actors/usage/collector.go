package usage

import (
	"time"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	// A sample says nothing of the present once it is older than staleAfter, since its node may be dead.
	staleAfter = 3 * period
	// sweepEvery is how often the services and nodes that have left the registry are forgotten.
	sweepEvery = 30 * time.Second
	// maxLabelled bounds the services that have metrics of their own.
	maxLabelled = 100
)

// NewCollector returns the leader's side. It answers ReportActorUsage, ReadActorStats and ReadActorMetrics.
func NewCollector(handle *registry.Handle) kit.Actor { return &collector{handle: handle} }

type collector struct {
	handle *registry.Handle
	// services is keyed by ID, so one that is removed and declared again begins at zero.
	services btree.Map[uint64, *service]
	labelled int
	// others sums the services that are not labelled, even those that are gone.
	others counts
	sweep  *kit.Pending
}

type service struct {
	serviceName
	labelled bool
	total    counts
	// nodes has the latest sample of each.
	nodes btree.Map[uint64, *sample]
}

type sample struct {
	reporter, number uint64
	takenAt          time.Time
	active, mailbox  int64
	// The rates are for each second.
	activationRate, callRate float64
	// latency is that of the node's latest sample that had calls.
	latency histogram
}

func (*collector) Start(*kit.Context) {}

func (u *collector) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.ReportActorUsage:
		u.take(message, c.Now())
		c.Respond(&plumbing.ActorUsageTaken{})
		u.sweepLater(c)
	case *plumbing.ReadActorStats:
		list := &plumbing.ActorStatsList{Services: make(map[uint64]*messages.ActorStats)}
		for _, id := range message.Services {
			if s, known := u.services.Get(id); known {
				list.Services[id] = s.stats(c.Now())
			}
		}
		c.Respond(list)
	case *plumbing.ReadActorMetrics:
		u.forgetRemoved()
		c.Respond(u.metrics(c.Now()))
	}
}

func (u *collector) take(report *plumbing.ReportActorUsage, now time.Time) {
	snapshot := u.handle.Snapshot()
	seconds := max(time.Duration(report.PeriodNanos), time.Millisecond).Seconds()
	for _, usage := range report.Services {
		id := snapshot.ServiceID(usage.Namespace, usage.Service)
		if id == 0 {
			continue
		}
		s := u.service(id, serviceName{usage.Namespace, usage.Service})
		previous, known := s.nodes.Get(report.Node)
		if known && previous.reporter == report.Reporter && previous.number >= report.Number {
			continue
		}
		risen := countsOf(usage)
		s.total.add(risen)
		if !s.labelled {
			u.others.add(risen)
		}
		latest := &sample{
			reporter: report.Reporter, number: report.Number, takenAt: now,
			active: usage.Active, mailbox: usage.Mailbox, latency: risen.latency,
			activationRate: float64(risen.activations) / seconds, callRate: float64(risen.calls) / seconds,
		}
		if known && risen.calls == 0 {
			latest.latency = previous.latency
		}
		s.nodes.Set(report.Node, latest)
	}
}

// service returns the record of a service, which it makes if there is none.
func (u *collector) service(id uint64, name serviceName) *service {
	s, known := u.services.Get(id)
	if !known {
		s = &service{serviceName: name, labelled: u.labelled < maxLabelled}
		if s.labelled {
			u.labelled++
		}
		u.services.Set(id, s)
	}
	return s
}

func (u *collector) sweepLater(c *kit.Context) {
	if u.services.Len() > 0 && !u.sweep.Waiting() {
		u.sweep = c.After(sweepEvery, func() {
			u.forgetRemoved()
			u.sweepLater(c)
		})
	}
}

// forgetRemoved leaves only services that still have their names, so no two have the same.
func (u *collector) forgetRemoved() {
	snapshot := u.handle.Snapshot()
	ids, services := u.services.KeyValues()
	for i, s := range services {
		if snapshot.ServiceID(s.namespace, s.service) != ids[i] {
			u.services.Delete(ids[i])
			if s.labelled {
				u.labelled--
			}
			continue
		}
		for _, node := range s.nodes.Keys() {
			if provider := snapshot.Provider(node); provider == nil || provider.GetNode().GetRemoved() {
				s.nodes.Delete(node)
			}
		}
	}
}

func (u *collector) metrics(now time.Time) *plumbing.ActorUsageReport {
	report := &plumbing.ActorUsageReport{}
	others := u.others.usage("", "")
	for _, s := range u.services.Values() {
		usage := others
		if s.labelled {
			usage = s.total.usage(s.namespace, s.service)
			report.Services = append(report.Services, usage)
		}
		stats := s.stats(now)
		usage.Active += stats.Active
		usage.Mailbox += stats.Mailbox
	}
	report.Services = append(report.Services, others)
	return report
}

func (s *service) stats(now time.Time) *messages.ActorStats {
	stats := &messages.ActorStats{Activations: s.total.activations, Calls: s.total.calls, Failures: s.total.failures}
	var latency histogram
	for _, latest := range s.nodes.Values() {
		if now.Sub(latest.takenAt) > staleAfter {
			continue
		}
		stats.Active += latest.active
		stats.Mailbox += latest.mailbox
		stats.ActivationsPerSecond += latest.activationRate
		stats.CallsPerSecond += latest.callRate
		latency.add(latest.latency)
	}
	if calls := latency.count(); calls > 0 {
		stats.MeanLatency = durationpb.New(latency.sum / time.Duration(calls))
		stats.P99Latency = durationpb.New(latency.p99())
	}
	return stats
}
