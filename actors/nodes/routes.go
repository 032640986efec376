package nodes

import (
	"maps"
	"slices"
	"time"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	// endpointsPerNode is about the most of one service that a node is told of. A larger service is cut into shards by
	// slot, and each node gets one.
	endpointsPerNode = 256
	// A batch is sent to so many nodes at once, and to the next as many a sendPause later.
	routeFramesAtOnce = 50
	// pausePerEndpoint keeps the batches of a very large service from taking all the actor's time.
	pausePerEndpoint = 20 * time.Microsecond
)

// routes tells every node how the services that have ports are found.
//
// It works in batches, one at a time. A batch takes whatever has changed since the last, and sends each node the
// difference. So the busier or the larger the cluster, the more each frame carries, and nothing is kept for each node.
type routes struct {
	// table and removedNodes are as of the latest batch.
	table        btree.Map[uint64, shardedRoute]
	removedNodes *plumbing.RemovedNodes
	// stale holds the services to look at in the next batch, and nodesChanged says to look for removed nodes.
	stale        map[uint64]bool
	nodesChanged bool

	batches uint64
	// pause is set while a batch is being sent, and for a while after it.
	pause *kit.Pending
	// open holds the batches that some node has yet to acknowledge, oldest first.
	open []*routeBatch
	// deregistering is by task.
	deregistering btree.Map[uint64, *deregistration]
}

// shardedRoute is a route, cut into a power of two of shards. It is nil if there is no route.
type shardedRoute []*plumbing.Route

func shardRoute(route *plumbing.Route, before shardedRoute) shardedRoute {
	if route == nil {
		return nil
	}
	// Cutting it differently moves half of the endpoints, so that waits for a clear change of size.
	count := max(len(before), 1)
	for len(route.Endpoints) > count*endpointsPerNode {
		count *= 2
	}
	for count > 1 && len(route.Endpoints) < count*endpointsPerNode/4 {
		count /= 2
	}
	shards := make(shardedRoute, count)
	for i := range shards {
		shards[i] = route.WithEndpoints(nil)
	}
	for _, endpoint := range route.Endpoints {
		shard := shards.shard(hashSlot(endpoint.Slot))
		shard.Endpoints = append(shard.Endpoints, endpoint)
	}
	return shards
}

// hashSlot keeps slots that follow a pattern from falling into one shard.
func hashSlot(slot uint64) uint64 { return slot * 0x9e3779b97f4a7c15 >> 32 }

func (s shardedRoute) shard(key uint64) *plumbing.Route {
	if s == nil {
		return nil
	}
	return s[key%uint64(len(s))]
}

// markAll has the next batch look at every service that has a route or should have one.
func (r *routes) markAll(snapshot *registry.Snapshot) {
	r.stale = make(map[uint64]bool)
	r.nodesChanged = true
	for _, service := range r.table.Keys() {
		r.stale[service] = true
	}
	for service := range snapshot.Services() {
		r.mark(service.Id, snapshot.Spec(service).Routed())
	}
}

// markChanged has the next batch look at the services whose routes a commit may have changed.
func (r *routes) markChanged(snapshot *registry.Snapshot, effects *plumbing.Effects) {
	for _, service := range effects.Put.Services {
		r.mark(service.Id, snapshot.Spec(service).Routed())
	}
	if r.table.Len() == 0 {
		return
	}
	for _, service := range effects.Deleted.Services {
		r.mark(service.Id, false)
	}
	for _, objects := range []*plumbing.Objects{effects.Put, effects.Deleted} {
		for service := range messages.ByService(objects.Tasks) {
			r.mark(service, false)
		}
		for _, provider := range objects.Providers {
			r.nodesChanged = true
			for task := range snapshot.TasksOn(provider.Id) {
				r.mark(task.Service, false)
			}
		}
	}
}

// mark makes a service stale if it has a route, or needs one.
func (r *routes) mark(service uint64, needsRoute bool) {
	if _, routed := r.table.Get(service); routed || needsRoute {
		r.stale[service] = true
	}
}

// allFor returns what a node needs when it is admitted, or nil if there are no routes.
func (r *routes) allFor(node uint64) *plumbing.Routes {
	if r.table.Len() == 0 {
		return nil
	}
	all := &plumbing.Routes{Complete: true, RemovedNodes: r.removedNodes}
	for _, shards := range r.table.Values() {
		all.Routes = append(all.Routes, shards.shard(node))
	}
	return all
}

// publishRoutes begins a batch, if there is something to look at and the last one is over. It goes to the nodes that
// are admitted by now, since a later one gets the whole table.
func (n *nodes) publishRoutes(c *kit.Context) {
	r := &n.routes
	if r.pause.Waiting() || len(r.stale) == 0 && (!r.nodesChanged || r.table.Len() == 0) {
		return
	}
	batch := r.nextBatch(n.registry.Snapshot())
	var queue []*session
	if len(batch.changes) > 0 || batch.removedNodes != nil {
		queue = n.admitted()
	}
	n.sendRoutes(c, batch, queue)
}

func (n *nodes) sendRoutes(c *kit.Context, b *routeBatch, queue []*session) {
	for sent := 0; len(queue) > 0 && sent < routeFramesAtOnce; queue = queue[1:] {
		s := queue[0]
		if frame := b.frameFor(s.node); frame != nil && n.byNode[s.node] == s {
			c.Send(s.link, frame)
			sent++
			if frame.GetRoutes().Batch != 0 {
				b.unacknowledged[s] = true
			}
		}
	}
	if len(queue) > 0 {
		n.routes.pause = c.After(sendPause, func() { n.sendRoutes(c, b, queue) })
		return
	}
	n.routes.pause = c.After(sendPause+time.Duration(b.endpoints)*pausePerEndpoint, func() { n.publishRoutes(c) })
	n.routes.awaitAcks(c, b)
}

// routeBatch is one change of the table.
type routeBatch struct {
	number uint64
	// changes is in order of service.
	changes      []routeChange
	removedNodes *plumbing.RemovedNodes
	// endpoints counts those that were looked at.
	endpoints int
	// Nodes whose IDs are equal modulo shards get the same frame, which is nil if they need none.
	shards uint64
	frames map[uint64]*plumbing.ServerFrame

	// sent is set once every frame is. Only a frame that takes endpoints away is acknowledged.
	sent           bool
	unacknowledged map[*session]bool
	deadline       *kit.Pending
}

type routeChange struct {
	service       uint64
	before, after shardedRoute
}

// nextBatch brings the table up to date, and opens a batch with the changes.
func (r *routes) nextBatch(snapshot *registry.Snapshot) *routeBatch {
	r.batches++
	b := &routeBatch{
		number: r.batches, shards: 1, frames: map[uint64]*plumbing.ServerFrame{}, unacknowledged: map[*session]bool{},
	}
	first := r.table.Len() == 0
	for _, service := range slices.Sorted(maps.Keys(r.stale)) {
		route := snapshot.Route(service)
		before, _ := r.table.Get(service)
		after := shardRoute(route, before)
		b.endpoints += len(route.GetEndpoints())
		if slices.EqualFunc(before, after, func(x, y *plumbing.Route) bool { return y.DiffFrom(x) == nil }) {
			continue
		}
		if after == nil {
			r.table.Delete(service)
		} else {
			r.table.Set(service, after)
		}
		b.changes = append(b.changes, routeChange{service, before, after})
		b.shards = max(b.shards, uint64(len(before)), uint64(len(after)))
	}
	if (first || r.nodesChanged) && r.table.Len() > 0 {
		if removed := snapshot.RemovedNodes(); first || !proto.Equal(removed, r.removedNodes) {
			r.removedNodes, b.removedNodes = removed, removed
		}
	}
	clear(r.stale)
	r.nodesChanged = false
	r.open = append(r.open, b)
	for _, d := range r.deregistering.Values() {
		r.checkListed(snapshot, d)
	}
	return b
}

func (b *routeBatch) frameFor(node uint64) *plumbing.ServerFrame {
	frame, made := b.frames[node%b.shards]
	if made {
		return frame
	}
	routes := &plumbing.Routes{RemovedNodes: b.removedNodes}
	for _, change := range b.changes {
		if change.after == nil {
			routes.Withdrawn = append(routes.Withdrawn, change.service)
			routes.Batch = b.number
		} else if difference := change.after.shard(node).DiffFrom(change.before.shard(node)); difference != nil {
			routes.Routes = append(routes.Routes, difference)
			if len(difference.Gone) > 0 {
				routes.Batch = b.number
			}
		}
	}
	if len(routes.Routes)+len(routes.Withdrawn) > 0 || routes.RemovedNodes != nil {
		frame = &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Routes{Routes: routes}}
	}
	b.frames[node%b.shards] = frame
	return frame
}
