package nodes

import (
	"time"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	heartbeatsPerTimeout = 5
	// slowestHeartbeat lets an agent notice soon that its server is frozen, however long the timeout. It gives way in a
	// cluster that would send more than heartbeatsPerSecond.
	slowestHeartbeat    = time.Second
	heartbeatsPerSecond = 1000
)

func (n *nodes) heartbeatInterval() time.Duration {
	shared := time.Duration(n.registry.Snapshot().NodeCount()) * time.Second / heartbeatsPerSecond
	return min(n.timeout/heartbeatsPerTimeout, max(slowestHeartbeat, shared))
}

func expectsHeartbeats(node fit.NodeResources) bool {
	return node.Reachable || node.Provider.GetNode().GetState() == messages.NodeState_NODE_STATE_JOINING
}

// heard notes that a node is alive, and begins to time it if nothing does yet.
func (n *nodes) heard(c *kit.Context, node uint64) {
	_, timed := n.lastHeard[node]
	n.lastHeard[node] = c.Now()
	if !timed {
		n.awaitTimeout(c, node)
	}
}

func (n *nodes) whenHeard(c *kit.Context, node uint64) *plumbing.LastHeard {
	answer := &plumbing.LastHeard{Node: node}
	if heard, timed := n.lastHeard[node]; timed && n.byNode[node] != nil {
		answer.NanosAgo = new(int64(c.Now().Sub(heard)))
	}
	return answer
}

// awaitTimeout sets a node's one timer. Heartbeats do not reset it: it looks for them when it fires.
func (n *nodes) awaitTimeout(c *kit.Context, node uint64) {
	due := n.lastHeard[node].Add(n.timeout)
	c.After(due.Sub(c.Now()), func() {
		if c.Now().Sub(due) > n.heartbeatInterval() || n.leaderCheck.failed() || n.admitting[node] > 0 {
			// It was this server or its store that stood still, which is not the node's fault.
			n.lastHeard[node] = c.Now()
		}
		if c.Now().Sub(n.lastHeard[node]) < n.timeout {
			n.awaitTimeout(c, node)
		} else {
			n.markUnreachable(c, node)
		}
	})
}

// restartTimeouts gives every node a whole timeout from now, since it may have been trying to reach a leader that was
// not there. In a large cluster it gives more, since the nodes can only return one after another.
func (n *nodes) restartTimeouts(c *kit.Context) {
	const atOnce, each = 100, 10 * time.Millisecond
	from := c.Now().Add(time.Duration(max(len(n.lastHeard)-atOnce, 0)) * each)
	for node := range n.lastHeard {
		n.lastHeard[node] = from
	}
}

func (n *nodes) markUnreachable(c *kit.Context, id uint64) {
	delete(n.lastHeard, id)
	n.drop(c, n.byNode[id], "no heartbeat")
	if node := n.registry.Snapshot().NodeResources(id); expectsHeartbeats(node) {
		c.Log().Warn("a node is unreachable", "node", node.Provider.Name, "silent", n.timeout.String())
		operation := &plumbing.Operation{Kind: &plumbing.Operation_MarkUnreachable{MarkUnreachable: id}}
		n.registry.Submit(c, operation, func(*plumbing.Outcome) { n.review(c, n.registry.Snapshot(), id) })
	}
}

// grantLease answers only once the registrar has confirmed that this server still leads. So the request was sent
// before any later leader began, and the lease ends before that one's first timeout does.
func (n *nodes) grantLease(c *kit.Context, s *session, request uint64) {
	if s.grantingLease {
		return
	}
	s.grantingLease = true
	n.registry.Submit(c, &plumbing.Operation{}, func(outcome *plumbing.Outcome) {
		s.grantingLease = false
		node := n.registry.Snapshot().NodeResources(s.node)
		if outcome.Failure == nil && node.Reachable && n.byNode[s.node] == s {
			lease := &plumbing.Lease{Request: request, Nanos: node.Provider.GetNode().Lease}
			n.leaseEnds[s.node] = c.Now().Add(time.Duration(lease.Nanos))
			c.Send(s.link, &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Lease{Lease: lease}})
		}
	})
}

// earlierLease returns how long a lease that a duplicate of the agent holds could still last, or nil if the node has
// never had one. Before is the node as it was stored before it connected.
func (n *nodes) earlierLease(c *kit.Context, node uint64, before *plumbing.Node) *int64 {
	end, granted := n.leaseEnds[node]
	if !granted && before.GetLease() == 0 {
		return nil
	}
	if !granted {
		// An earlier leader may have granted one until this one began.
		end = n.started.Add(time.Duration(before.GetLease()))
	}
	return new(int64(end.Sub(c.Now())))
}

const (
	checksPerTimeout = 8
	minCheckInterval = 500 * time.Millisecond
	// maxMisses is how many checks in a row find the store silent before the agents are dropped.
	maxMisses = 3
)

// leaderCheck tracks whether this server can still act as the leader. One whose store has stalled may have been
// replaced without hearing of it. If it went on answering heartbeats, its agents would stay with it while the next
// leader declared their tasks lost.
type leaderCheck struct {
	// answered is set if the store has committed something since the last check.
	answered bool
	probe    *kit.Pending
	misses   int
}

func (l *leaderCheck) failed() bool { return l.misses >= maxMisses }

// checkLeadership probes the store only when nothing else has reached it, and only if another server could lead.
func (n *nodes) checkLeadership(c *kit.Context) {
	interval := max(n.timeout/checksPerTimeout, minCheckInterval)
	due := c.Now().Add(interval)
	c.After(interval, func() {
		n.checkLeadership(c)
		l := &n.leaderCheck
		switch {
		case c.Now().Sub(due) > interval:
			// It was this server that stood still.
			n.restartTimeouts(c)
		case l.answered:
		case l.probe.Waiting():
			l.misses++
			if l.misses == maxMisses {
				c.Log().Warn("the store does not answer, so the agents are sent to look for another leader")
				n.dropAll(c, "the leader cannot reach its store")
			}
		case len(n.registry.Snapshot().Directory().Servers) > 1:
			l.probe = n.registry.Submit(c, &plumbing.Operation{}, func(outcome *plumbing.Outcome) {
				if outcome.Failure == nil {
					n.storeAnswered(c)
					// The next check probes again.
					l.answered = false
				}
			})
		}
		l.answered = false
	})
}

func (n *nodes) storeAnswered(c *kit.Context) {
	if n.leaderCheck.failed() {
		n.restartTimeouts(c)
	}
	n.leaderCheck.answered = true
	n.leaderCheck.misses = 0
}
