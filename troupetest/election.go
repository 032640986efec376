package troupetest

import (
	"slices"
	"time"

	"github.com/troupe/troupe/registrar/registry"
)

// An election takes from minElection to maxElection.
const minElection, maxElection = 300 * time.Millisecond, 1500 * time.Millisecond

// candidacy is what one server knows of the election. It implements supervisor.Election.
type candidacy struct {
	leading bool
	notify  func(leading bool)
}

func (c *candidacy) Observe(notify func(bool)) (cancel func()) {
	c.notify = notify
	notify(c.leading)
	return func() { c.notify = nil }
}

// hasQuorum reports whether a server runs, and reaches most of the servers. Only then does it reach the stores.
func (m *Member) hasQuorum() bool {
	c, reached := m.cluster, 0
	for _, other := range c.servers {
		if other.running() && c.network.Connected(m, other) {
			reached++
		}
	}
	return m.running() && reached > len(c.servers)/2
}

// changed is called after each change to the members or the network. It wakes whatever waited for one.
func (c *Cluster) changed() {
	c.network.RetryBlocked()
	if !c.electing {
		c.electing = true
		c.world.AfterFunc(minElection+c.upTo(maxElection-minElection), func() {
			c.electing = false
			c.elect()
		})
	}
}

// elect keeps a leader that still has a quorum. A server without one is not told the result, and keeps its belief.
func (c *Cluster) elect() {
	candidates := slices.DeleteFunc(slices.Clone(c.servers), func(m *Member) bool { return !m.hasQuorum() })
	if len(candidates) > 0 && !slices.Contains(candidates, c.leader) {
		c.leader = oneOf(c, candidates...)
		c.Logf("%s is elected", c.leader.name)
	}
	for _, m := range candidates {
		candidacy := &m.process.candidacy
		if leading := m == c.leader; leading != candidacy.leading {
			candidacy.leading = leading
			if candidacy.notify != nil {
				candidacy.notify(leading)
			}
		}
	}
}

// snapshot returns the leader's registry, or nil.
func (c *Cluster) snapshot() *registry.Snapshot {
	if !c.leader.hasQuorum() {
		return nil
	}
	return c.leader.process.server.Snapshot()
}
