package nodes

import (
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
)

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
