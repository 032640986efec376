package usage

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
)

// period is the time between two samples, and also how long a question waits.
const period = 2 * time.Second

// Reporter is a node's side. It must last as long as the counts of the node's host of actors, through any restart of
// its own actor, or it would report them twice. The zero value is ready for use.
type Reporter struct {
	id, samples uint64
	sampledAt   time.Time
	// last has each service as it was then.
	last map[serviceName]reading
	// unsent is a sample that the leader has not acknowledged. No other is taken meanwhile.
	unsent *plumbing.ReportActorUsage
}

type serviceName struct{ namespace, service string }

type reading struct {
	counts
	// reported is set if the leader was told something other than zeros, which the next sample must replace.
	reported bool
}

// Actor returns the reporter's actor, which asks the host for its counts and sends them through the uplink.
func (r *Reporter) Actor(host, uplink *actor.PID) kit.Actor {
	return &reporterActor{Reporter: r, host: host, uplink: uplink}
}

type reporterActor struct {
	*Reporter
	host, uplink *actor.PID
}

func (r *reporterActor) Start(c *kit.Context) {
	if r.sampledAt.IsZero() {
		r.id = c.Random()
		r.sampledAt = c.Now()
	}
	r.rest(c)
}

func (*reporterActor) Receive(*kit.Context, proto.Message) {}

func (r *reporterActor) rest(c *kit.Context) { c.After(period, func() { r.sample(c) }) }

func (r *reporterActor) sample(c *kit.Context) {
	if r.unsent != nil {
		r.send(c)
		return
	}
	kit.Ask(c, r.host, &plumbing.ActorUsageRequest{}, period, func(report *plumbing.ActorUsageReport, err error) {
		if err != nil {
			r.rest(c)
			return
		}
		now := c.Now()
		elapsed := now.Sub(r.sampledAt)
		r.sampledAt = now
		services := r.changes(report)
		if len(services) == 0 {
			r.rest(c)
			return
		}
		r.samples++
		r.unsent = &plumbing.ReportActorUsage{
			Reporter: r.id, Number: r.samples, PeriodNanos: int64(elapsed), Services: services,
		}
		r.send(c)
	})
}

func (r *reporterActor) send(c *kit.Context) {
	kit.Ask(c, r.uplink, proto.Clone(r.unsent), period, func(_ *plumbing.ActorUsageTaken, err error) {
		if err == nil {
			r.unsent = nil
		}
		r.rest(c)
	})
}

// changes returns what there is to say of each service since the last sample, and remembers the new one.
func (r *Reporter) changes(report *plumbing.ActorUsageReport) (services []*plumbing.ActorUsage) {
	last := r.last
	r.last = make(map[serviceName]reading, len(report.Services))
	for _, usage := range report.Services {
		name := serviceName{usage.Namespace, usage.Service}
		now := countsOf(usage)
		risen := now.since(last[name].counts)
		inUse := risen != counts{} || usage.Active > 0 || usage.Mailbox > 0
		r.last[name] = reading{counts: now, reported: inUse}
		if inUse || last[name].reported {
			change := risen.usage(usage.Namespace, usage.Service)
			change.Active = usage.Active
			change.Mailbox = usage.Mailbox
			services = append(services, change)
		}
	}
	return services
}
