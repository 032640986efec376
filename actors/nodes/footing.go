package nodes

import (
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
)

const (
	looksPerTimeout = 8
	fastestLook     = 500 * time.Millisecond
	// doubtsToSlip is how many looks in a row may find the store silent.
	doubtsToSlip = 3
)

// footing is whether this server can still act as the leader. One whose store has stalled may have been
// replaced without hearing of it. If it went on answering heartbeats, its agents would stay with it
// while the next leader declared their tasks lost.
type footing struct {
	// fresh is set if the store has answered since the last look.
	fresh  bool
	probe  *kit.Pending
	doubts int
}

func (f *footing) slipped() bool { return f.doubts >= doubtsToSlip }

// watchFooting asks the store only when nothing else has, and only if another server could lead.
func (n *nodes) watchFooting(c *kit.Context) {
	pause := max(n.timeout/looksPerTimeout, fastestLook)
	due := c.Now().Add(pause)
	c.After(pause, func() {
		n.watchFooting(c)
		f := &n.footing
		switch {
		case c.Now().Sub(due) > pause:
			// It was this server that stood still.
			n.reprieve(c)
		case f.fresh || !f.probe.Waiting() && len(n.registry.Snapshot().Directory().Servers) < 2:
		case !f.probe.Waiting():
			f.probe = n.registry.Submit(c, &plumbing.Operation{}, func(outcome *plumbing.Outcome) {
				if outcome.Failure == nil {
					n.confirmed(c)
					// The next look asks again.
					f.fresh = false
				}
			})
		default:
			f.doubts++
			if f.doubts == doubtsToSlip {
				c.Log().Warn("the store does not answer, so the agents are sent to look for another leader")
				n.dropAll(c, "the leader cannot reach its store")
			}
		}
		f.fresh = false
	})
}

// confirmed takes in that the store has answered.
func (n *nodes) confirmed(c *kit.Context) {
	if n.footing.slipped() {
		n.reprieve(c)
	}
	n.footing.fresh, n.footing.doubts = true, 0
}

// reprieve gives every node a whole timeout from now, since it may have been trying to reach a leader
// that was not there. In a large cluster it gives more, since they can only return in turn.
func (n *nodes) reprieve(c *kit.Context) {
	const atOnce, each = 100, 10 * time.Millisecond
	from := c.Now().Add(time.Duration(max(len(n.pulses)-atOnce, 0)) * each)
	for _, p := range n.pulses {
		p.heard = from
	}
}
