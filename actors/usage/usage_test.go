package usage

import (
	"fmt"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/internal/rig"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

type cluster struct {
	*rig.Rig
	collector *actor.PID
	reader    *rig.Probe
	accounts  uint64
}

func newCluster(r *rig.Rig) *cluster {
	collector := r.Spawn("collector", func() kit.Actor { return NewCollector(r.Registry.Handle) })
	return &cluster{Rig: r, collector: collector, reader: r.Probe("reader"), accounts: r.Service("accounts", 1)}
}

func (c *cluster) stats(service uint64) *messages.ActorStats {
	c.Send(c.reader.PID, c.collector, &plumbing.ReadActorStats{Services: []uint64{service}})
	return rig.One[*plumbing.ActorStatsList](c.Rig, c.reader).Services[service]
}

func (c *cluster) metrics() []*plumbing.ActorUsage {
	c.Send(c.reader.PID, c.collector, &plumbing.ReadActorMetrics{})
	return rig.One[*plumbing.ActorUsageReport](c.Rig, c.reader).Services
}

func (c *cluster) expect(want string) {
	c.T.Helper()
	s := c.stats(c.accounts)
	got := fmt.Sprintf("%d active, %d waiting, %d calls, %v/s", s.Active, s.Mailbox, s.Calls, s.CallsPerSecond)
	rig.Equal(c.Rig, "the stats", got, want)
}

// node stands for a host of actors and its uplink.
type node struct {
	id        uint64
	collector *actor.PID
	services  []*plumbing.ActorUsage
	// cut loses the samples, and deaf their acknowledgements.
	cut, deaf bool
	sent      int
}

func (c *cluster) node(name string) *node {
	n := &node{id: c.Node(name, 1), collector: c.collector}
	n.host("accounts")
	pid := c.Spawn(name, func() kit.Actor { return n })
	reporter := &Reporter{}
	c.Spawn(name+"-reporter", func() kit.Actor { return reporter.Actor(pid, pid) })
	return n
}

func (n *node) host(service string) *plumbing.ActorUsage {
	usage := counts{}.usage(messages.DefaultNamespace, service)
	n.services = append(n.services, usage)
	return usage
}

// answer counts calls to accounts that each took as long as one of the bounds.
func (n *node) answer(calls uint64, bound int) {
	usage := n.services[0]
	usage.Calls += calls
	usage.Latencies[bound] += calls
	usage.LatencySumNanos += int64(calls) * int64(named.LatencyBounds[bound])
}

func (*node) Start(*kit.Context) {}

func (n *node) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.ActorUsageRequest:
		c.Respond(proto.Clone(&plumbing.ActorUsageReport{Services: n.services}))
	case *plumbing.ReportActorUsage:
		n.sent++
		message.Node = n.id
		switch {
		case n.cut:
		case n.deaf:
			c.SendAs(c.Self(), n.collector, message)
		default:
			c.SendAs(c.Sender(), n.collector, message)
		}
	}
}

func TestTheNodesOfAServiceAreSummed(t *testing.T) {
	c := newCluster(rig.New(t, 1))
	a, b := c.node("a"), c.node("b")
	a.services[0].Active, a.services[0].Mailbox, a.services[0].Activations = 3, 1, 6
	b.services[0].Active, b.services[0].Failures = 4, 5
	a.answer(98, 0)
	b.answer(1, 2)
	b.answer(1, 4)
	c.Advance(period)
	c.expect("7 active, 1 waiting, 100 calls, 50/s")
	stats := c.stats(c.accounts)
	rig.Equal(c.Rig, "activations a second", stats.ActivationsPerSecond, 3)
	rig.Equal(c.Rig, "failures", stats.Failures, 5)
	rig.Equal(c.Rig, "the mean", stats.MeanLatency.AsDuration(), 208*time.Microsecond)
	rig.Equal(c.Rig, "the 99th percentile", stats.P99Latency.AsDuration(), time.Millisecond)

	c.Advance(period)
	c.expect("7 active, 1 waiting, 100 calls, 0/s")
	rig.Equal(c.Rig, "the last known mean", c.stats(c.accounts).MeanLatency.AsDuration(), 208*time.Microsecond)
}

func TestCountsStayWhenANodeGoesOrItsHostBeginsAgain(t *testing.T) {
	c := newCluster(rig.New(t, 1))
	a, b := c.node("a"), c.node("b")
	a.services[0].Active, b.services[0].Active = 3, 4
	a.answer(10, 0)
	b.answer(20, 0)
	c.Advance(period)
	c.Stop("b-reporter")
	c.Advance(staleAfter + period)
	c.expect("3 active, 0 waiting, 30 calls, 0/s")

	a.services = nil
	a.host("accounts")
	a.answer(4, 0)
	c.Advance(period)
	c.expect("0 active, 0 waiting, 34 calls, 2/s")
}

func TestEachCallIsCountedOnceThroughLossesAndRestarts(t *testing.T) {
	rig.Seeds(t, 10, func(r *rig.Rig) {
		c := newCluster(r)
		n := c.node("n")
		const rounds = 50
		for range rounds {
			n.answer(1, 0)
			n.cut, n.deaf = r.Random()%4 == 0, r.Random()%4 == 0
			if r.Random()%8 == 0 {
				r.CrashAtNextMessage("n-reporter")
			}
			c.Advance(period)
		}
		n.cut, n.deaf = false, false
		c.Advance(time.Minute)
		c.expect(fmt.Sprintf("0 active, 0 waiting, %d calls, 0/s", rounds))
	})
}

func TestAnIdleNodeSendsNothing(t *testing.T) {
	c := newCluster(rig.New(t, 1))
	n := c.node("n")
	c.Advance(time.Minute)
	rig.Equal(c.Rig, "samples before any call", n.sent, 0)
	rig.Equal(c.Rig, "stats before any call", c.stats(c.accounts), nil)
	n.answer(1, 0)
	c.Advance(time.Minute)
	rig.Equal(c.Rig, "samples: the call, and the end of calls", n.sent, 2)
}

func TestServicesPastTheLimitShareASeries(t *testing.T) {
	c := newCluster(rig.New(t, 1))
	n := c.node("n")
	for i := range maxLabelled + 3 {
		name := fmt.Sprint("s", i)
		c.Service(name, 1)
		usage := n.host(name)
		usage.Calls, usage.Active = 2, 1
	}
	n.host("undeclared").Calls = 1
	c.Advance(period)
	series := c.metrics()
	rig.Equal(c.Rig, "series", len(series), maxLabelled+1)
	others := series[maxLabelled]
	rig.Equal(c.Rig, "the others", fmt.Sprintf("%q %d %d", others.Service, others.Calls, others.Active), `"" 6 3`)
}

func TestAServiceThatIsDeclaredAgainBeginsAtZero(t *testing.T) {
	c := newCluster(rig.New(t, 1))
	n := c.node("n")
	n.answer(10, 0)
	c.Advance(period)
	c.Act(c.accounts, messages.Verb_VERB_REMOVE)
	c.accounts = c.Service("accounts", 1)
	n.answer(2, 0)
	c.Advance(period)
	c.expect("0 active, 0 waiting, 2 calls, 1/s")
	rig.Equal(c.Rig, "series, with that of the others", len(c.metrics()), 2)
}
