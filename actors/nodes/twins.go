package nodes

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// Twins are two agents with one identity, as when a data directory was copied. If they took turns, each
// would run every task. At first a twin looks the same as an agent that has restarted before it was missed.

const (
	// beatsOfDoubt is how long an agent may be silent before another with its identity is let in.
	beatsOfDoubt = 2
	// beatsOfProof is how many heartbeats show that an agent lives beside the one that claims its node.
	beatsOfProof = 3
	maxRivals    = 16
)

// contest is kept for an agent whose node another has claimed.
type contest struct {
	// beats counts its heartbeats since then. Several that arrive together count as one, since
	// the kernel may deliver those of an agent that has died.
	beats    int
	lastBeat time.Time
	// rivals has the count at which each other process first came.
	rivals map[uint64]int
}

func (n *nodes) noteHeartbeat(c *kit.Context, s *session) {
	if s.contest != nil && c.Now().Sub(s.contest.lastBeat) >= n.beat()/2 {
		s.contest.beats++
		s.contest.lastBeat = c.Now()
	}
}

// refuseTwin keeps a node with the agent that is still heard from. The other may try again until the
// first has proved to be alive, and is then refused for good.
func (n *nodes) refuseTwin(c *kit.Context, s *session, node uint64) bool {
	first, p := n.byNode[node], n.pulses[node]
	if first == nil || first.process == s.process || p == nil || c.Now().Sub(p.heard) > beatsOfDoubt*n.beat() {
		return false
	}
	name := n.registry.Snapshot().Provider(node).GetName()
	failure := messages.Failf(messages.FailureCode_FAILURE_CODE_UNAVAILABLE,
		"another live agent has this identity: if its data directory was copied, empty the copy and join again")
	if first.contest == nil {
		c.Log().Warn("refused an agent", "node", name, "error", failure)
		first.contest = &contest{rivals: make(map[uint64]int)}
	}
	if first.contest.outlived(s.process) {
		failure = messages.Failf(messages.FailureCode_FAILURE_CODE_FORBIDDEN,
			"another live agent is node %s, so this data directory is a copy and is refused for good: "+
				"empty it, and join again under another name", name)
	}
	n.refuse(c, s, failure)
	return true
}

// outlived reports whether the agent has proved to be alive since the rival first came.
func (t *contest) outlived(rival uint64) bool {
	since, known := t.rivals[rival]
	if !known {
		if len(t.rivals) == maxRivals {
			clear(t.rivals)
		}
		t.rivals[rival] = t.beats
	}
	return known && t.beats-since >= beatsOfProof
}

// earlierLease returns how long a lease that a twin holds could still last, or nil if the node has never had one.
// The record is the node's from before it connected.
func (n *nodes) earlierLease(c *kit.Context, node uint64, record *plumbing.Node) *int64 {
	end, granted := n.leaseEnds[node]
	if !granted && record.GetLease() == 0 {
		return nil
	}
	if !granted {
		// An earlier leader may have granted one until this one began.
		end = n.began.Add(time.Duration(record.GetLease()))
	}
	return proto.Int64(int64(end.Sub(c.Now())))
}
