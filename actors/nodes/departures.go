package nodes

import (
	"slices"
	"time"

	"github.com/tidwall/btree"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
)

// confirmPatience is how long a node that does not answer can hold up the stop of another's task.
const confirmPatience = 2 * time.Second

// departures holds agents back from signalling a task until no node lists it.
type departures struct {
	// leaving is by task. It has only tasks that were placed on the node that asked.
	leaving btree.Map[uint64, *departure]
	// open holds the rounds that some node has yet to confirm, oldest first.
	open []*round
}

type departure struct {
	from    *session
	request *plumbing.Deregistration
	// round is the first by which the task was out of the table, once delisted is set.
	delisted bool
	round    uint64
}

func (n *nodes) depart(c *kit.Context, s *session, request *plumbing.Deregistration) {
	d := &departure{from: s, request: request}
	if n.registry.Snapshot().Task(request.GetService(), request.GetSlot(), request.GetTask()).GetNode() != s.node {
		d.answer(c)
		return
	}
	n.routes.leaving.Set(request.Task, d)
	n.reviewDeparture(d)
	if n.routes.cleared(d) {
		n.routes.leaving.Delete(request.Task)
		d.answer(c)
	}
}

func (d *departure) answer(c *kit.Context) {
	c.Send(d.from.link, &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Deregistration{Deregistration: d.request}})
}

func (n *nodes) reviewDeparture(d *departure) {
	if d.delisted {
		return
	}
	snapshot, asked := n.registry.Snapshot(), d.request
	shared, routed := n.routes.table.Get(asked.Service)
	listed := routed && snapshot.IsEndpoint(snapshot.Task(asked.Service, asked.Slot, asked.Task))
	d.delisted, d.round = !listed && !shared.of(scatter(asked.Slot)).Lists(asked.Task), n.routes.rounds
}

func (n *nodes) openRound(next *round) {
	n.routes.open = append(n.routes.open, next)
	for _, d := range n.routes.leaving.Values() {
		n.reviewDeparture(d)
	}
}

func (d *departures) cleared(task *departure) bool {
	return task.delisted && (len(d.open) == 0 || d.open[0].number > task.round)
}

func (n *nodes) awaitConfirmations(c *kit.Context, r *round) {
	r.sent, r.frames, r.changes = true, nil, nil
	if len(r.unconfirmed) > 0 {
		r.patience = c.After(confirmPatience, func() {
			clear(r.unconfirmed)
			n.closeRounds(c)
		})
	}
	n.closeRounds(c)
}

func (n *nodes) confirm(c *kit.Context, s *session, number uint64) {
	if at := slices.IndexFunc(n.routes.open, func(r *round) bool { return r.number == number }); at >= 0 {
		delete(n.routes.open[at].unconfirmed, s)
		n.closeRounds(c)
	}
}

// excuse stops waiting for a link that has gone. The next confirmation, or the round's timer, closes it.
func (d *departures) excuse(s *session) {
	for _, r := range d.open {
		delete(r.unconfirmed, s)
	}
}

// closeRounds lets the tasks go whose rounds have all been confirmed.
func (n *nodes) closeRounds(c *kit.Context) {
	d, closed := &n.routes.departures, false
	for ; len(d.open) > 0 && d.open[0].sent && len(d.open[0].unconfirmed) == 0; d.open = d.open[1:] {
		d.open[0].patience.Cancel()
		closed = true
	}
	if !closed {
		return
	}
	for _, task := range d.leaving.Values() {
		if d.cleared(task) {
			d.leaving.Delete(task.request.Task)
			task.answer(c)
		}
	}
}
