package nodes

import (
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/messages"
)

const beatsPerTimeout = 5

// pulse is when a node was last heard. Its one timer is not reset by a heartbeat, but finds out
// when it fires whether there has been one.
type pulse struct{ heard time.Time }

func (n *nodes) beat() time.Duration { return n.timeout / beatsPerTimeout }

func (n *nodes) heard(c *kit.Context, node uint64) {
	if p := n.pulses[node]; p != nil {
		p.heard = c.Now()
		return
	}
	p := &pulse{heard: c.Now()}
	n.pulses[node] = p
	n.await(c, node, p)
}

func (n *nodes) await(c *kit.Context, node uint64, p *pulse) {
	due := p.heard.Add(n.timeout)
	c.After(due.Sub(c.Now()), func() {
		if c.Now().Sub(due) > n.beat() {
			// It was this server that stood still, which is not the node's fault.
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
	if room := n.registry.Snapshot().Room(node); room.Ready {
		c.Log().Warn("a node is unreachable", "node", room.Node.Name, "silent", n.timeout)
		n.registry.Submit(c, &messages.Operation{Kind: &messages.Operation_LoseNode{LoseNode: node}}, func(*messages.Outcome) {
			n.review(c, n.registry.Snapshot(), node)
		})
	}
}
