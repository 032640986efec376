package evict

import (
	"time"

	"github.com/tidwall/btree"

	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/internal/deadline"
	"github.com/troupe/troupe/scheduler/place"
)

// ReasonEvenOut is the reason of a move that a Balancer makes.
const ReasonEvenOut = "its service's actors even themselves out"

// settleTime is how long a node must have stayed before actors move to it. It grows for one that arrives again within
// flapWindow, so that a node which comes and goes does not keep actors moving.
var settleTime = backoff.Policy{First: time.Second, Cap: 30 * time.Second}

const flapWindow = time.Minute

// A Balancer evens out services of actors without being asked. Shards are always kept even. Other actors lose what
// they hold in memory when they move, so they are evened out only after a node has arrived or changed, and not because
// an item has gone.
type Balancer struct {
	failures place.StartFailures
	// services has those that even themselves out, with true for shards.
	services map[uint64]bool
	hosts    map[uint64]*host
	// uneven has the services that may be so, and dirty those of them that the next round looks at.
	uneven, dirty btree.Set[uint64]
	// retryAt is when a node that was left out may be used.
	retryAt time.Time
}

// host is a node that runs actors, or did.
type host struct {
	usable  bool
	process uint64
	// It last became usable at arrived, for the flaps-th time in a row, and is given actors from settled on.
	arrived, settled time.Time
	flaps            int
}

// NewBalancer returns a balancer that has yet to look at any service. A node that looks ready may have died with the
// last leader, so none is given actors until the node timeout has passed, or it has arrived again.
func NewBalancer(snapshot *registry.Snapshot, now time.Time, timeout time.Duration) *Balancer {
	b := &Balancer{services: make(map[uint64]bool), hosts: make(map[uint64]*host)}
	for node := range snapshot.AllNodeResources() {
		if record := node.Provider.GetNode(); takesActors(node) {
			b.hosts[node.ID] = &host{usable: true, process: record.Process, settled: now.Add(timeout)}
		}
	}
	for service := range snapshot.Services() {
		b.noteService(snapshot, service.Id)
	}
	b.markAll()
	return b
}

func takesActors(node fit.NodeResources) bool {
	record := node.Provider.GetNode()
	return node.Schedulable && !record.Silent && record.HasWorkingDriver(messages.ActorDriver)
}

func (b *Balancer) noteService(snapshot *registry.Snapshot, id uint64) {
	spec := snapshot.SpecOf(id)
	actor := spec.GetTemplate().GetActor()
	if actor != nil && !actor.ManualRebalance && spec.Mode == messages.Mode_MODE_REPLICATED && !spec.Gang &&
		spec.Placement.Strategy == messages.Strategy_STRATEGY_SPREAD {
		b.services[id] = actor.OnDemand
	} else {
		delete(b.services, id)
		b.uneven.Delete(id)
		b.dirty.Delete(id)
	}
}

func (b *Balancer) markAll() {
	for id := range b.services {
		b.uneven.Insert(id)
		b.dirty.Insert(id)
	}
}

// markChanged has a service looked at again, since it or its tasks have changed.
func (b *Balancer) markChanged(id uint64) {
	if b.services[id] || b.uneven.Contains(id) {
		b.uneven.Insert(id)
		b.dirty.Insert(id)
	}
}

// Observe takes in a commit. The snapshot may be ahead of it.
func (b *Balancer) Observe(snapshot *registry.Snapshot, effects *plumbing.Effects, now time.Time) {
	for _, objects := range []*plumbing.Objects{effects.Put, effects.Deleted} {
		for _, service := range objects.Services {
			b.noteService(snapshot, service.Id)
			b.markChanged(service.Id)
		}
	}
	for _, provider := range effects.Put.Providers {
		b.noteNode(provider, now)
	}
	for _, provider := range effects.Deleted.Providers {
		delete(b.hosts, provider.Id)
	}
	if len(b.services) == 0 {
		return
	}
	b.failures.Observe(effects, now)
	for _, objects := range []*plumbing.Objects{effects.Put, effects.Deleted} {
		for id := range messages.ByService(objects.Tasks) {
			b.markChanged(id)
		}
	}
}

func (b *Balancer) noteNode(provider *plumbing.Provider, now time.Time) {
	record := provider.GetNode()
	h := b.hosts[provider.Id]
	if h == nil && record.ActorHost() == nil {
		return
	}
	if h == nil {
		h = &host{}
		b.hosts[provider.Id] = h
	}
	var node fit.NodeResources
	node.SetProvider(provider)
	wasThere := h.usable && h.process == record.Process
	h.usable, h.process = takesActors(node), record.Process
	if !h.usable {
		return
	}
	if !wasThere {
		h.flaps++
		if now.Sub(h.arrived) > flapWindow {
			h.flaps = 0
		}
		h.arrived, h.settled = now, now.Add(settleTime.Exact(h.flaps))
	}
	b.markAll()
}

// Round returns the plans to make now, which must pass the arbiter. Whether or not they are stored, call it again
// afterwards. If there are none and wake is not zero, another round is due then.
func (b *Balancer) Round(snapshot *registry.Snapshot, now time.Time) (ops []*plumbing.Operation, wake time.Time) {
	if !b.retryAt.IsZero() && !b.retryAt.After(now) {
		b.retryAt = time.Time{}
		b.dirty = *b.uneven.Copy()
	}
	for _, id := range b.dirty.Keys() {
		if plan := b.nextPlan(snapshot.PlacementRules(id), now); plan != nil {
			ops = append(ops, plan)
		} else {
			b.dirty.Delete(id)
		}
	}
	return ops, b.retryAt
}

// nextPlan returns the next moves of a service, or nil. The service may be nil.
func (b *Balancer) nextPlan(service *registry.ServiceRules, now time.Time) *plumbing.Operation {
	if service == nil || service.Rebalancing || service.Rollout.Active() || service.Rollout.Paused() ||
		service.All.Healthy < service.All.Running || isChanging(service.ServiceView) {
		return nil
	}
	hints, _ := b.failures.Hints(service.ServiceView, now)
	var retryAt time.Time
	moves := nextMoves(service, func(node uint64) bool {
		switch h := b.hosts[node]; {
		case h == nil || !h.usable:
		case h.settled.After(now):
			retryAt = deadline.Earlier(retryAt, h.settled)
		case hints.StartFailures[node] > 0:
			retryAt = deadline.Earlier(retryAt, now.Add(place.StartFailureLife))
		default:
			return false
		}
		return true
	})
	if len(moves) > 0 {
		return planOf(service, moves, ReasonEvenOut)
	}
	b.retryAt = deadline.Earlier(b.retryAt, retryAt)
	if retryAt.IsZero() {
		b.uneven.Delete(service.Id)
	}
	return nil
}
