package nodes

import (
	"github.com/tidwall/btree"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/scheduler/evict"
)

// silenceChecks is how often, in the time between two heartbeats, the nodes that run shards are looked at.
const silenceChecks = 4

// silence finds the nodes that are to lose their shards, which is long before they are unreachable.
type silence struct {
	evict.Silence
	// watched has the nodes that can run shards, and are neither silent nor unreachable yet.
	watched btree.Set[uint64]
	// storing has the nodes for which a change waits for the store.
	storing btree.Set[uint64]
	timer   *kit.Pending
}

// watchForSilence begins or ceases to watch a node, as its stored state calls for.
func (n *nodes) watchForSilence(c *kit.Context, id uint64, node fit.NodeResources) {
	s := &n.silence
	if record := node.Provider.GetNode(); !node.Reachable || record.Silent || !record.RunsShards() {
		s.watched.Delete(id)
		return
	}
	s.watched.Insert(id)
	if !s.timer.Waiting() {
		n.checkSilence(c)
	}
}

// checkSilence repeats itself for as long as there are nodes to watch.
func (n *nodes) checkSilence(c *kit.Context) {
	s, interval := &n.silence, n.heartbeatInterval()
	s.Check(c.Now(), interval, n.leaderCheck.failed())
	for _, id := range s.watched.Keys() {
		heard, timed := n.lastHeard[id]
		if timed && n.admitting[id] == 0 && s.TooLong(heard, interval) {
			n.storeSilent(c, &plumbing.SetSilent{Node: id, Silent: true})
		}
	}
	if s.watched.Len() > 0 {
		s.timer = c.After(interval/silenceChecks, func() { n.checkSilence(c) })
	}
}

// updateSilence lets a node that has sent a heartbeat take shards, unless that says that its actors link is down. One
// that opens a new link needs no such step.
func (n *nodes) updateSilence(c *kit.Context, id uint64, beat *plumbing.Heartbeat) {
	node := n.registry.Snapshot().Provider(id).GetNode()
	down := beat.GetActorsLinkDown() && node.RunsShards()
	if node.GetSilent() != down {
		n.storeSilent(c, &plumbing.SetSilent{Node: id, Silent: down, ActorsLinkDown: down})
	}
}

// storeSilent need not try again, since the next check or heartbeat does.
func (n *nodes) storeSilent(c *kit.Context, request *plumbing.SetSilent) {
	id := request.Node
	if n.silence.storing.Contains(id) {
		return
	}
	n.silence.storing.Insert(id)
	set := &plumbing.Operation_SetSilent{SetSilent: request}
	n.registry.Submit(c, &plumbing.Operation{Kind: set}, func(*plumbing.Outcome) {
		n.silence.storing.Delete(id)
		n.watchForSilence(c, id, n.registry.Snapshot().NodeResources(id))
	})
}
