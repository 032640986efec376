package nodes

import (
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/registrar/registry"
)

// ackTimeout is how long a node that does not answer can hold up the stop of another's task.
const ackTimeout = 2 * time.Second

// deregistration is an agent's request to be told once no node routes to a task, which it then signals to stop.
type deregistration struct {
	*plumbing.Deregistration
	link *actor.PID
	// unlisted is set once the task is out of the table, and batch is the first by which it was.
	unlisted bool
	batch    uint64
}

// deregister makes an agent wait only for a task that was placed on its own node.
func (r *routes) deregister(c *kit.Context, snapshot *registry.Snapshot, s *session, request *plumbing.Deregistration) {
	d := &deregistration{Deregistration: request, link: s.link}
	if snapshot.Task(d.GetService(), d.GetSlot(), d.GetTask()).GetNode() != s.node {
		d.answer(c)
		return
	}
	r.deregistering.Set(d.Task, d)
	r.checkListed(snapshot, d)
	r.answerIfDone(c, d)
}

func (d *deregistration) answer(c *kit.Context) {
	c.Send(d.link, &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Deregistration{Deregistration: d.Deregistration}})
}

func (r *routes) checkListed(snapshot *registry.Snapshot, d *deregistration) {
	if d.unlisted {
		return
	}
	shards, routed := r.table.Get(d.Service)
	endpoint := routed && snapshot.IsEndpoint(snapshot.Task(d.Service, d.Slot, d.Task))
	d.unlisted = !endpoint && !shards.shard(hashSlot(d.Slot)).HasEndpoint(d.Task)
	d.batch = r.batches
}

func (r *routes) answerIfDone(c *kit.Context, d *deregistration) {
	if d.unlisted && (len(r.open) == 0 || r.open[0].number > d.batch) {
		r.deregistering.Delete(d.Task)
		d.answer(c)
	}
}

// awaitAcks is for a batch whose frames have all been sent.
func (r *routes) awaitAcks(c *kit.Context, b *routeBatch) {
	b.sent = true
	b.frames, b.changes = nil, nil
	if len(b.unacknowledged) > 0 {
		b.deadline = c.After(ackTimeout, func() {
			clear(b.unacknowledged)
			r.closeBatches(c)
		})
	}
	r.closeBatches(c)
}

func (r *routes) acknowledge(c *kit.Context, s *session, number uint64) {
	if at := slices.IndexFunc(r.open, func(b *routeBatch) bool { return b.number == number }); at >= 0 {
		delete(r.open[at].unacknowledged, s)
		r.closeBatches(c)
	}
}

// stopAwaiting is for a link that has gone. The next acknowledgement, or the batch's deadline, closes the batch.
func (r *routes) stopAwaiting(s *session) {
	for _, b := range r.open {
		delete(b.unacknowledged, s)
	}
}

// closeBatches forgets the oldest batches if they are acknowledged, and answers the agents that waited for them.
func (r *routes) closeBatches(c *kit.Context) {
	before := len(r.open)
	for len(r.open) > 0 && r.open[0].sent && len(r.open[0].unacknowledged) == 0 {
		r.open[0].deadline.Cancel()
		r.open = r.open[1:]
	}
	if len(r.open) < before {
		for _, d := range r.deregistering.Values() {
			r.answerIfDone(c, d)
		}
	}
}
