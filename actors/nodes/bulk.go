package nodes

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/tidwall/btree"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	// bulkOpenTimeout outlasts an agent's dial.
	bulkOpenTimeout = 6 * time.Second
	// bulkIdleTime is how long a bulk link stays open after its last request. It outlasts the wait for any answer.
	bulkIdleTime = 30 * time.Second
)

// bulkLink is a session's second link, for output, logs and exec. It ends with the session, if not before.
type bulkLink struct {
	ticket uint64
	// pid is nil until the agent has opened it. Meanwhile frames wait in unsent.
	pid    *actor.PID
	unsent []*plumbing.ServerFrame
	// timer closes it if it is not opened, or once it is idle.
	timer    *kit.Pending
	lastUsed time.Time
	// requests has the keys of those that wait for an answer, in the order in which they were made.
	requests btree.Map[uint64, any]
	made     uint64
}

// ask sends an agent a frame on its bulk link, and has the sender of the message in hand wait for the answer.
func (n *nodes) ask(c *kit.Context, s *session, key any, timeout time.Duration, frame *plumbing.ServerFrame) {
	n.sendBulk(c, s, frame)
	r := &request{askers: []*actor.PID{c.Sender()}, via: s.bulk}
	r.deadline = c.After(timeout, func() {
		n.answer(c, key, nil, messages.Failf(unavailable, "node %s did not answer", n.nameOf(s)))
		// A bulk link has no heartbeats, so this is the only sign that it is broken.
		if s.bulk == r.via {
			n.closeBulk(c, s, "did not answer")
		}
	})
	n.requests[key] = r
	if r.via != nil {
		r.via.made++
		r.number = r.via.made
		r.via.requests.Set(r.number, key)
	}
}

// sendBulk sends a frame on the bulk link, and first has the agent open that if need be. An agent of an earlier
// release has only the one link.
func (n *nodes) sendBulk(c *kit.Context, s *session, frame *plumbing.ServerFrame) {
	if !s.hasBulk {
		c.Send(s.link, frame)
		return
	}
	if s.bulk == nil {
		s.bulk = &bulkLink{ticket: c.Random()}
		s.bulk.timer = c.After(bulkOpenTimeout, func() {
			n.closeBulk(c, s, "did not open a second connection to the leader")
		})
		ticket := &plumbing.BulkTicket{Node: s.node, Number: s.bulk.ticket}
		c.Send(s.link, &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_OpenBulk{OpenBulk: ticket}})
	}
	s.bulk.lastUsed = c.Now()
	if s.bulk.pid == nil {
		s.bulk.unsent = append(s.bulk.unsent, frame)
	} else {
		c.Send(s.bulk.pid, frame)
	}
}

// admitBulk answers the frame that opens a bulk link.
func (n *nodes) admitBulk(c *kit.Context, ticket *plumbing.BulkTicket) {
	s := n.byNode[ticket.Node]
	if s == nil || s.bulk == nil || s.bulk.pid != nil || s.bulk.ticket != ticket.Number {
		c.Respond(&plumbing.Disconnect{Reason: "the ticket is not one that was given, or has been used"})
		return
	}
	bulk := s.bulk
	bulk.pid = c.Sender()
	n.byBulkLink[bulk.pid.Id] = s
	c.Watch(bulk.pid)
	welcome := &plumbing.Welcome{Protocol: s.protocol}
	c.Respond(&plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Welcome{Welcome: welcome}})
	for _, frame := range bulk.unsent {
		c.Respond(frame)
	}
	bulk.unsent = nil
	bulk.timer.Cancel()
	n.closeBulkWhenIdle(c, s)
}

func (n *nodes) closeBulkWhenIdle(c *kit.Context, s *session) {
	if left := bulkIdleTime - c.Now().Sub(s.bulk.lastUsed); left > 0 {
		s.bulk.timer = c.After(left, func() { n.closeBulkWhenIdle(c, s) })
	} else {
		n.closeBulk(c, s, "did not answer")
	}
}

// closeBulk ends the bulk link, if there is one. The requests that wait on it are told what the node did.
func (n *nodes) closeBulk(c *kit.Context, s *session, what string) {
	bulk := s.bulk
	if bulk == nil {
		return
	}
	s.bulk = nil
	bulk.timer.Cancel()
	c.Send(bulk.pid, &plumbing.Disconnect{Reason: "the bulk link is of no more use"})
	delete(n.byBulkLink, bulk.pid.GetId())
	for _, key := range bulk.requests.Values() {
		n.answer(c, key, nil, messages.Failf(unavailable, "node %s %s", n.nameOf(s), what))
	}
}
