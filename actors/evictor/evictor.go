// Package evictor takes tasks off nodes that are draining, unreachable or removed, and off those where
// they break a rule of placement. It also moves the tasks that are replaced or rebalanced.
//
// A task on a silent node is declared lost when the node's turn comes, and one with a lease only when
// that must have run out. Until then the task keeps its slot, so a node that returns loses nothing.
package evictor

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler"
)

const retryPause = 100 * time.Millisecond

// New returns the evictor of a leader with this node timeout.
func New(registry registrar.Client, arbiter *actor.PID, timeout time.Duration) kit.Actor {
	return &evictor{registry: registry, rules: rules{registry: registry, arbiter: arbiter}, timeout: timeout, pace: scheduler.Pace{Period: timeout}}
}

type evictor struct {
	registry registrar.Client
	timeout  time.Duration
	feed     *registrar.Feed
	rules    rules

	cases map[uint64]*docket
	pace  scheduler.Pace
	// line holds the silent nodes that wait for their turn.
	line []*docket
	turn *kit.Pending
}

// docket is a node that is not ready. It is replaced whenever the node comes or goes.
type docket struct {
	node    uint64
	present bool
	absence scheduler.Absence
	timer   *kit.Pending
}

func (e *evictor) Start(c *kit.Context) { e.feed = e.registry.Subscribe(c, e) }

func (e *evictor) Receive(c *kit.Context, message proto.Message) {
	if changes, ok := message.(*plumbing.Changes); ok {
		e.feed.Deliver(c, changes)
	}
}

// Rebuild cannot know how long a node has been silent, so each gets a whole timeout and lease from now.
func (e *evictor) Rebuild(c *kit.Context, snapshot *registry.Snapshot) {
	for _, d := range e.cases {
		d.timer.Cancel()
	}
	e.cases, e.line = make(map[uint64]*docket), nil
	for room := range snapshot.AllNodeResources() {
		e.review(c, room.Provider, 0)
	}
	e.rules.rebuild(c, snapshot)
}

func (e *evictor) Update(c *kit.Context, changes *plumbing.Changes) {
	// Each state of a node is taken as it was committed. One that came and went again between two
	// looks at the snapshot has had a new lease.
	for _, provider := range changes.Effects.Put.Providers {
		if provider.GetNode() != nil {
			e.review(c, provider, e.timeout)
		}
	}
	for _, provider := range changes.Effects.Deleted.Providers {
		e.close(provider.Id)
	}
	e.rules.update(c, changes.Effects)
}

func (e *evictor) close(node uint64) {
	if d := e.cases[node]; d != nil {
		d.timer.Cancel()
		delete(e.cases, node)
	}
}

// review takes in a node's state. If it has just become unreachable, it has been silent for so long.
func (e *evictor) review(c *kit.Context, provider *plumbing.Provider, silent time.Duration) {
	node := provider.GetNode()
	present := node.State != messages.NodeState_NODE_STATE_UNREACHABLE
	d := e.cases[provider.Id]
	if d == nil || d.present != present {
		e.close(provider.Id)
		if present && node.DrainDeadline == 0 {
			return
		}
		if node.Removed {
			silent = 0
		}
		d = &docket{node: provider.Id, present: present}
		d.absence.LeaseEnd = c.Now().Add(time.Duration(node.Lease) - silent)
		e.cases[d.node] = d
		if !present && !node.Removed {
			d.timer = c.After(e.timeout-silent, func() {
				e.line = append(e.line, d)
				e.serve(c)
			})
		}
	}
	d.absence.GivenUp = d.absence.GivenUp || node.Removed
	if present || d.absence.GivenUp {
		e.act(c, d)
	}
}

// serve gives up on the nodes whose turn it is. One without tasks needs no turn.
func (e *evictor) serve(c *kit.Context) {
	e.turn.Cancel()
	snapshot := e.registry.Snapshot()
	for ; len(e.line) > 0; e.line = e.line[1:] {
		d := e.line[0]
		if e.cases[d.node] != d || d.absence.GivenUp || snapshot.NodeResources(d.node).Tasks == 0 {
			continue
		}
		if allowed, retry := e.pace.Take(snapshot.NodeCount(), c.Now()); !allowed {
			c.Log().Debug("many nodes are silent, so their tasks are replaced a few nodes at a time", "waiting", len(e.line))
			e.turn = c.After(retry.Sub(c.Now()), func() { e.serve(c) })
			return
		}
		d.absence.GivenUp = true
		e.act(c, d)
	}
}

func (e *evictor) act(c *kit.Context, d *docket) {
	d.timer.Cancel()
	snapshot := e.registry.Snapshot()
	// A snapshot that is ahead may show another absence than the one that this docket has timed.
	if snapshot.NodeResources(d.node).Reachable != d.present {
		return
	}
	evict, next := scheduler.Evictions(snapshot, d.node, d.absence, c.Now())
	if evict == nil {
		if !next.IsZero() {
			d.timer = c.After(next.Sub(c.Now()), func() { e.act(c, d) })
		}
		return
	}
	d.timer = e.registry.Submit(c, &plumbing.Operation{Kind: &plumbing.Operation_Evict{Evict: evict}}, func(outcome *plumbing.Outcome) {
		if outcome.Failure != nil {
			d.timer = c.After(retryPause, func() { e.act(c, d) })
			return
		}
		e.act(c, d)
	})
}
