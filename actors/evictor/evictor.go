// Package evictor takes tasks off nodes that are draining, unreachable or removed, and off those where
// they break a rule of placement. It also moves the tasks that are replaced or rebalanced. The decisions
// are in scheduler/evict.
//
// The tasks of a silent node are declared lost once the rate limit allows, and one with a lease only when
// that must have run out. Until then a task keeps its slot, so a node that returns loses nothing.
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
	"github.com/troupe/troupe/scheduler/evict"
)

const retryDelay = 100 * time.Millisecond

// New returns the evictor of a leader with this node timeout.
func New(registry registrar.Client, arbiter *actor.PID, timeout time.Duration) kit.Actor {
	return &evictor{registry: registry, arbiter: arbiter, timeout: timeout, limit: evict.RateLimit{Period: timeout}}
}

type evictor struct {
	registry registrar.Client
	arbiter  *actor.PID
	timeout  time.Duration
	feed     *registrar.Feed

	nodes map[uint64]*evictedNode
	// silent holds the nodes that wait for the rate limit, which is asked again at limitRetry.
	silent     []*evictedNode
	limit      evict.RateLimit
	limitRetry *kit.Pending

	// The rounds of the watcher and the balancer are carried out one at a time. What happens meanwhile goes into the
	// next.
	watcher    *evict.RuleWatcher
	balancer   *evict.Balancer
	unanswered int
	refused    bool
	// nextRound is the round that the watcher has asked for. pause follows a round of which something was refused.
	nextRound, pause *kit.Pending
}

// evictedNode is a node that is draining or unreachable. It is replaced whenever the node comes or goes.
type evictedNode struct {
	id        uint64
	reachable bool
	absence   evict.Absence
	timer     *kit.Pending
}

func (e *evictor) Start(c *kit.Context) { e.feed = e.registry.Subscribe(c, e) }

func (e *evictor) Receive(c *kit.Context, message proto.Message) {
	if changes, ok := message.(*plumbing.Changes); ok {
		e.feed.Deliver(c, changes)
	}
}

// Rebuild cannot know how long a node has been silent, so each gets a whole timeout and lease from now.
func (e *evictor) Rebuild(c *kit.Context, snapshot *registry.Snapshot) {
	for _, n := range e.nodes {
		n.timer.Cancel()
	}
	e.nodes = make(map[uint64]*evictedNode)
	e.silent = nil
	for node := range snapshot.AllNodeResources() {
		e.updateNode(c, node.Provider, 0)
	}
	var services []uint64
	for service := range snapshot.Services() {
		services = append(services, service.Id)
	}
	e.watcher = evict.NewRuleWatcher(snapshot, services)
	e.balancer = evict.NewBalancer(snapshot, c.Now(), e.timeout)
	e.enforceRules(c)
}

func (e *evictor) Update(c *kit.Context, changes *plumbing.Changes) {
	// Each state of a node is taken as it was committed. One that came and went again between two
	// looks at the snapshot has had a new lease.
	for _, provider := range changes.Effects.Put.Providers {
		if provider.GetNode() != nil {
			e.updateNode(c, provider, e.timeout)
		}
	}
	for _, provider := range changes.Effects.Deleted.Providers {
		e.forget(provider.Id)
	}
	e.watcher.Observe(e.registry.Snapshot(), changes.Effects, c.Now())
	e.balancer.Observe(e.registry.Snapshot(), changes.Effects, c.Now())
	e.enforceRules(c)
}

func (e *evictor) forget(node uint64) {
	if n := e.nodes[node]; n != nil {
		n.timer.Cancel()
		delete(e.nodes, node)
	}
}

// updateNode takes in a node's state. If it has just become unreachable, it has been silent for so long.
func (e *evictor) updateNode(c *kit.Context, provider *plumbing.Provider, silent time.Duration) {
	node := provider.GetNode()
	reachable := node.State != messages.NodeState_NODE_STATE_UNREACHABLE
	n := e.nodes[provider.Id]
	if n == nil || n.reachable != reachable {
		e.forget(provider.Id)
		if reachable && node.DrainDeadline == 0 {
			return
		}
		if node.Removed {
			silent = 0
		}
		n = &evictedNode{id: provider.Id, reachable: reachable}
		n.absence.LeaseEnd = c.Now().Add(time.Duration(node.Lease) - silent)
		e.nodes[n.id] = n
		if !reachable && !node.Removed {
			n.timer = c.After(e.timeout-silent, func() {
				e.silent = append(e.silent, n)
				e.giveUpOnSilent(c)
			})
		}
	}
	n.absence.GivenUp = n.absence.GivenUp || node.Removed
	if reachable || n.absence.GivenUp {
		e.evictFrom(c, n)
	}
}

// giveUpOnSilent gives up on as many nodes as the rate limit allows. One without tasks does not count.
func (e *evictor) giveUpOnSilent(c *kit.Context) {
	e.limitRetry.Cancel()
	snapshot := e.registry.Snapshot()
	for ; len(e.silent) > 0; e.silent = e.silent[1:] {
		n := e.silent[0]
		node := snapshot.NodeResources(n.id)
		if e.nodes[n.id] != n || n.absence.GivenUp || node.Tasks+node.Queued == 0 {
			continue
		}
		if allowed, retry := e.limit.Take(snapshot.NodeCount(), c.Now()); !allowed {
			const message = "many nodes are silent, so their tasks are replaced a few nodes at a time"
			c.Log().Debug(message, "waiting", len(e.silent))
			e.limitRetry = c.After(retry.Sub(c.Now()), func() { e.giveUpOnSilent(c) })
			return
		}
		n.absence.GivenUp = true
		e.evictFrom(c, n)
	}
}

// evictFrom stores the evictions that are due, and goes on until none is left.
func (e *evictor) evictFrom(c *kit.Context, n *evictedNode) {
	n.timer.Cancel()
	snapshot := e.registry.Snapshot()
	// A snapshot that is ahead may show another absence than the one that has been timed.
	if snapshot.NodeResources(n.id).Reachable != n.reachable {
		return
	}
	eviction, next := evict.FromNode(snapshot, n.id, n.absence, c.Now())
	if eviction == nil {
		if !next.IsZero() {
			n.timer = c.After(next.Sub(c.Now()), func() { e.evictFrom(c, n) })
		}
		return
	}
	op := &plumbing.Operation{Kind: &plumbing.Operation_Evict{Evict: eviction}}
	n.timer = e.registry.Submit(c, op, func(outcome *plumbing.Outcome) {
		if outcome.Failure != nil {
			n.timer = c.After(retryDelay, func() { e.evictFrom(c, n) })
			return
		}
		e.evictFrom(c, n)
	})
}

// enforceRules carries out the watcher's next round, or else the balancer's, unless one is under way.
func (e *evictor) enforceRules(c *kit.Context) {
	// It may pass while a move is still being stored. The registry refuses to make the move twice.
	const planTimeout = 5 * time.Second
	if e.unanswered > 0 || e.pause.Waiting() {
		return
	}
	e.nextRound.Cancel()
	ops, wake := e.watcher.Round(e.registry.Snapshot(), c.Now())
	if len(ops) == 0 {
		var next time.Time
		ops, next = e.balancer.Round(e.registry.Snapshot(), c.Now())
		if wake.IsZero() || !next.IsZero() && next.Before(wake) {
			wake = next
		}
	}
	if len(ops) == 0 && !wake.IsZero() {
		e.nextRound = c.After(wake.Sub(c.Now()), func() { e.enforceRules(c) })
	}
	e.unanswered = len(ops)
	e.refused = false
	for _, op := range ops {
		if plan := op.GetPlace(); plan != nil {
			kit.Ask(c, e.arbiter, plan, planTimeout, func(outcome *plumbing.Outcome, err error) {
				e.answered(c, err != nil || outcome.Failure != nil)
			})
		} else {
			e.registry.Submit(c, op, func(outcome *plumbing.Outcome) { e.answered(c, outcome.Failure != nil) })
		}
	}
}

func (e *evictor) answered(c *kit.Context, refused bool) {
	e.unanswered--
	e.refused = e.refused || refused
	if e.unanswered == 0 && e.refused {
		e.pause = c.After(retryDelay, func() { e.enforceRules(c) })
	}
	e.enforceRules(c)
}
