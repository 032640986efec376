package troupetest

import (
	"context"
	"slices"
	"time"
)

// Partition cuts these members off from all the others, until Heal. They still reach each other.
func (c *Cluster) Partition(members ...*Member) { c.partition(members, 1) }

func (c *Cluster) partition(members []*Member, by int) {
	for _, inside := range members {
		if by > 0 {
			c.Logf("%s is cut off", inside.name)
		} else {
			c.Logf("%s is no longer cut off", inside.name)
		}
		for _, outside := range c.members {
			if !slices.Contains(members, outside) {
				c.network.Block(inside, outside, by)
				c.network.Block(outside, inside, by)
			}
		}
	}
	c.changed()
}

// DropConnections breaks every connection once, and loses what is on its way.
func (c *Cluster) DropConnections() {
	for _, m := range c.members {
		m.dropConnections(true)
	}
}

func (m *Member) dropConnections(tellPeers bool) {
	if m.process != nil {
		m.cluster.Logf("%s loses its connections", m.name)
		m.process.sockets.Sever(tellPeers)
	}
}

// SetLatency has each message between members, and to a store, take up to so long. The default is 2 ms.
func (c *Cluster) SetLatency(limit time.Duration) {
	c.Logf("the latency is up to %v", limit)
	c.latency = max(limit, 0)
}

// StoreDown makes the store of actors' state fail every request, until StoreUp. The rest of the cluster works on.
func (c *Cluster) StoreDown() {
	c.Logf("the store is down")
	c.state.down = true
}

// StoreUp ends that.
func (c *Cluster) StoreUp() {
	c.Logf("the store is up")
	c.state.down, c.state.flaky = false, false
}

// Heal ends every fault: it restarts and thaws members, and mends the network and the store. It resumes no member that
// was drained, and does not wait for the cluster to recover.
func (c *Cluster) Heal() {
	c.Logf("every fault ends")
	c.network.Heal()
	c.latency = defaultLatency
	c.state.down, c.state.flaky = false, false
	for _, m := range c.members {
		m.revive()
	}
	c.changed()
}

func (m *Member) revive() {
	if m.process == nil {
		m.Restart()
	}
	m.Thaw()
}

// faults are those that InjectFaults draws from. Each begins one on a member, and returns what ends it.
var faults = []func(*Cluster, *Member) (end func()){
	func(c *Cluster, m *Member) func() {
		m.crash(!c.oneIn(3))
		return m.revive
	},
	func(_ *Cluster, m *Member) func() {
		m.Freeze()
		return m.Thaw
	},
	func(c *Cluster, m *Member) func() {
		c.partition([]*Member{m}, 1)
		return func() { c.partition([]*Member{m}, -1) }
	},
	func(c *Cluster, m *Member) func() {
		m.dropConnections(c.oneIn(2))
		return func() {}
	},
	func(c *Cluster, m *Member) func() {
		// Each request is repeated until the other faults let it through.
		c.must(m.change(context.Background(), drain))
		return func() { c.must(m.Resume(context.Background())) }
	},
	func(c *Cluster, _ *Member) func() {
		c.SetLatency(oneOf(c, 20*time.Millisecond, 300*time.Millisecond))
		return func() { c.SetLatency(defaultLatency) }
	},
	func(c *Cluster, _ *Member) func() {
		c.StoreDown()
		return c.StoreUp
	},
	func(c *Cluster, _ *Member) func() {
		c.Logf("the store loses answers, and carries out some commits late")
		c.state.flaky = true
		return c.StoreUp
	},
}

// InjectFaults lets time pass while faults that are drawn from the seed come and go, up to two at once: crashes,
// freezes, partitions, lost connections, drains, latency, and a store that is down or loses its answers.
// It begins by ending the test's own faults, and returns when it has ended its own.
func (c *Cluster) InjectFaults(d time.Duration) {
	const atOnce, maxPause = 2, 4 * time.Second
	c.Heal()
	end, injectors := c.Now().Add(d), atOnce
	pause := func(limit time.Duration) { c.Advance(min(c.upTo(limit), end.Sub(c.Now()))) }
	for range atOnce {
		c.spawn(func() {
			for pause(maxPause); c.Now().Before(end); pause(maxPause) {
				mend := oneOf(c, faults...)(c, oneOf(c, c.members...))
				// The longest outlast a lease and its grace.
				pause(oneOf(c, time.Second, 6*time.Second, 40*time.Second))
				mend()
			}
			injectors--
		})
	}
	c.Advance(d)
	if !c.Until(maxWait, func() bool { return injectors == 0 }) {
		c.t.Fatal("troupetest: a drain was not answered after the faults had ended")
	}
}
