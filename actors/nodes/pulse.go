package nodes

import (
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
)

const (
	beatsPerTimeout = 5
	// slowestBeat lets an agent notice soon that its server is frozen, however long the timeout. It gives
	// way in a cluster that would send more than beatsPerSecond.
	slowestBeat    = time.Second
	beatsPerSecond = 1000
)

// pulse is when a node was last heard. Its one timer is not reset by a heartbeat, but finds out
// when it fires whether there has been one.
type pulse struct{ heard time.Time }

func (n *nodes) beat() time.Duration {
	shared := time.Duration(n.registry.Snapshot().NodeCount()) * time.Second / beatsPerSecond
	return min(n.timeout/beatsPerTimeout, max(slowestBeat, shared))
}

func (n *nodes) heard(c *kit.Context, node uint64) {
	if p := n.pulses[node]; p != nil {
		p.heard = c.Now()
		return
	}
	p := &pulse{heard: c.Now()}
	n.pulses[node] = p
	n.await(c, node, p)
}

func (n *nodes) silenceOf(c *kit.Context, node uint64) *plumbing.LastHeard {
	silence := &plumbing.LastHeard{Node: node}
	if p := n.pulses[node]; p != nil && n.byNode[node] != nil {
		silence.NanosAgo = new(int64(c.Now().Sub(p.heard)))
	}
	return silence
}

func (n *nodes) await(c *kit.Context, node uint64, p *pulse) {
	due := p.heard.Add(n.timeout)
	c.After(due.Sub(c.Now()), func() {
		if c.Now().Sub(due) > n.beat() || n.footing.slipped() || n.admitting[node] > 0 {
			// It was this server or its store that stood still, which is not the node's fault.
			p.heard = c.Now()
		}
		if c.Now().Sub(p.heard) < n.timeout {
			n.await(c, node, p)
			return
		}
		n.lose(c, node)
	})
}

func (n *nodes) lose(c *kit.Context, node uint64) {
	delete(n.pulses, node)
	if s := n.byNode[node]; s != nil {
		n.drop(c, s, "no heartbeat")
	}
	if room := n.registry.Snapshot().NodeResources(node); expected(room) {
		c.Log().Warn("a node is unreachable", "node", room.Provider.Name, "silent", n.timeout.String())
		n.registry.Submit(c, &plumbing.Operation{Kind: &plumbing.Operation_MarkUnreachable{MarkUnreachable: node}}, func(*plumbing.Outcome) {
			n.review(c, n.registry.Snapshot(), node)
		})
	}
}

// grantLease answers only once the registrar has confirmed that this server still leads. So the request
// was sent before any later leader began, and the lease ends before that one's first timeout does.
func (n *nodes) grantLease(c *kit.Context, s *session, request uint64) {
	if s.confirming {
		return
	}
	s.confirming = true
	n.registry.Submit(c, &plumbing.Operation{}, func(outcome *plumbing.Outcome) {
		s.confirming = false
		if room := n.registry.Snapshot().NodeResources(s.node); outcome.Failure == nil && room.Reachable && n.byNode[s.node] == s {
			lease := &plumbing.Lease{Request: request, Nanos: room.Provider.GetNode().Lease}
			n.leaseEnds[s.node] = c.Now().Add(time.Duration(lease.Nanos))
			c.Send(s.link, &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Lease{Lease: lease}})
		}
	})
}
