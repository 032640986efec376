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
	// endpointsPerNode is about the most of one service that a node is told of. A larger service is cut
	// into shares by slot, and each node gets one.
	endpointsPerNode = 256
	// A round sends so many frames at once, and the next as many a turnPause later.
	routeFramesPerTurn = 50
	// restPerEndpoint keeps the rounds of a very large service from taking all the actor's time.
	restPerEndpoint = 20 * time.Microsecond
)

// routes tells every node how the services that have ports are found.
//
// It works in rounds, one at a time. A round takes whatever has changed since the last, and sends each
// node the difference. So the busier or the larger the cluster, the more each frame carries, and nothing
// is kept for each node.
type routes struct {
	// table and strangers are as of the latest round.
	table     btree.Map[uint64, sharedRoute]
	strangers *plumbing.RemovedNodes
	// stale holds the services to look at in the next round, and nodesChanged says to look for strangers.
	stale        map[uint64]bool
	nodesChanged bool

	rounds uint64
	// pause is set while a round is being sent, and for a rest after it.
	pause *kit.Pending
	departures
}

// sharedRoute is a route, cut into a power of two of shares. It is nil if there is no route.
type sharedRoute []*plumbing.Route

func share(route *plumbing.Route, before sharedRoute) sharedRoute {
	if route == nil {
		return nil
	}
	// Cutting it differently moves half of the endpoints, so that waits for a clear change of size.
	shares := max(len(before), 1)
	for len(route.Endpoints) > shares*endpointsPerNode {
		shares *= 2
	}
	for shares > 1 && len(route.Endpoints) < shares*endpointsPerNode/4 {
		shares /= 2
	}
	shared := make(sharedRoute, shares)
	for i := range shared {
		shared[i] = route.With(nil)
	}
	for _, endpoint := range route.Endpoints {
		part := shared.of(scatter(endpoint.Slot))
		part.Endpoints = append(part.Endpoints, endpoint)
	}
	return shared
}

// scatter keeps slots that follow a pattern from falling into one share.
func scatter(slot uint64) uint64 { return slot * 0x9e3779b97f4a7c15 >> 32 }

func (s sharedRoute) of(n uint64) *plumbing.Route {
	if s == nil {
		return nil
	}
	return s[n%uint64(len(s))]
}

// rebuildRoutes has the next round look at every service that has a route or should have one.
func (n *nodes) rebuildRoutes(c *kit.Context, snapshot *registry.Snapshot) {
	r := &n.routes
	r.stale, r.nodesChanged = make(map[uint64]bool), true
	for _, service := range r.table.Keys() {
		r.stale[service] = true
	}
	for service := range snapshot.Services() {
		r.noteService(snapshot, service)
	}
	n.reroute(c)
}

func (n *nodes) updateRoutes(c *kit.Context, snapshot *registry.Snapshot, effects *plumbing.Effects) {
	r := &n.routes
	for _, service := range effects.Put.Services {
		r.noteService(snapshot, service)
	}
	if r.table.Len() > 0 {
		for _, service := range effects.Deleted.Services {
			r.touch(service.Id)
		}
		for _, tasks := range [][]*messages.Task{effects.Put.Tasks, effects.Deleted.Tasks} {
			for service := range messages.ByService(tasks) {
				r.touch(service)
			}
		}
		for _, provider := range slices.Concat(effects.Put.Providers, effects.Deleted.Providers) {
			r.nodesChanged = true
			for task := range snapshot.TasksOn(provider.Id) {
				r.touch(task.Service)
			}
		}
	}
	n.reroute(c)
}

func (r *routes) noteService(snapshot *registry.Snapshot, service *plumbing.Service) {
	if snapshot.Spec(service).Routed() {
		r.stale[service.Id] = true
	}
	r.touch(service.Id)
}

func (r *routes) touch(service uint64) {
	if _, routed := r.table.Get(service); routed {
		r.stale[service] = true
	}
}

// allRoutes returns what a node needs when it links, or nil if there are no routes.
func (r *routes) allRoutes(node uint64) *plumbing.Routes {
	if r.table.Len() == 0 {
		return nil
	}
	all := &plumbing.Routes{Complete: true, RemovedNodes: r.strangers}
	for _, shared := range r.table.Values() {
		all.Routes = append(all.Routes, shared.of(node))
	}
	return all
}

// reroute begins a round, if there is something to look at and the last one is over.
func (n *nodes) reroute(c *kit.Context) {
	r := &n.routes
	if r.pause.Waiting() || len(r.stale) == 0 && (!r.nodesChanged || r.table.Len() == 0) {
		return
	}
	r.rounds++
	next := r.nextRound(n.registry.Snapshot())
	n.openRound(next)
	var line []*session
	if !next.empty() {
		line = n.byLink.Values()
	}
	// One that is admitted meanwhile gets the whole table.
	n.sendRound(c, next, slices.DeleteFunc(line, func(s *session) bool { return s.node == 0 }))
}

func (n *nodes) sendRound(c *kit.Context, r *round, line []*session) {
	for sent := 0; len(line) > 0 && sent < routeFramesPerTurn; line = line[1:] {
		s := line[0]
		if frame := r.frameFor(s.node); frame != nil && n.byNode[s.node] == s {
			c.Send(s.link, frame)
			sent++
			if frame.GetRoutes().Batch != 0 {
				r.unconfirmed[s] = true
			}
		}
	}
	if len(line) > 0 {
		n.routes.pause = c.After(turnPause, func() { n.sendRound(c, r, line) })
		return
	}
	n.routes.pause = c.After(turnPause+time.Duration(r.endpoints)*restPerEndpoint, func() { n.reroute(c) })
	n.awaitConfirmations(c, r)
}

// round is one change of the table.
type round struct {
	number uint64
	// changes is in order of service.
	changes   []routeChange
	strangers *plumbing.RemovedNodes
	// endpoints counts those that were looked at.
	endpoints int
	// Nodes whose IDs are equal modulo shares get the same frame, which is nil if they need none.
	shares uint64
	frames map[uint64]*plumbing.ServerFrame

	// sent is set once every frame is, and unconfirmed holds the links that have yet to confirm theirs.
	sent        bool
	unconfirmed map[*session]bool
	patience    *kit.Pending
}

type routeChange struct {
	service       uint64
	before, after sharedRoute
}

func (r *routes) nextRound(snapshot *registry.Snapshot) *round {
	next := &round{number: r.rounds, shares: 1, frames: make(map[uint64]*plumbing.ServerFrame), unconfirmed: make(map[*session]bool)}
	first := r.table.Len() == 0
	for _, service := range slices.Sorted(maps.Keys(r.stale)) {
		route := snapshot.Route(service)
		before, _ := r.table.Get(service)
		after := share(route, before)
		next.endpoints += len(route.GetEndpoints())
		if slices.EqualFunc(before, after, func(a, b *plumbing.Route) bool { return b.Since(a) == nil }) {
			continue
		}
		if after == nil {
			r.table.Delete(service)
		} else {
			r.table.Set(service, after)
		}
		next.changes = append(next.changes, routeChange{service, before, after})
		next.shares = max(next.shares, uint64(len(before)), uint64(len(after)))
	}
	if (first || r.nodesChanged) && r.table.Len() > 0 {
		if strangers := snapshot.RemovedNodes(); first || !proto.Equal(strangers, r.strangers) {
			r.strangers, next.strangers = strangers, strangers
		}
	}
	clear(r.stale)
	r.nodesChanged = false
	return next
}

func (r *round) empty() bool { return len(r.changes) == 0 && r.strangers == nil }

func (r *round) frameFor(node uint64) *plumbing.ServerFrame {
	frame, made := r.frames[node%r.shares]
	if made {
		return frame
	}
	routes := &plumbing.Routes{RemovedNodes: r.strangers}
	for _, change := range r.changes {
		if change.after == nil {
			routes.Withdrawn, routes.Batch = append(routes.Withdrawn, change.service), r.number
		} else if difference := change.after.of(node).Since(change.before.of(node)); difference != nil {
			routes.Routes = append(routes.Routes, difference)
			if len(difference.Gone) > 0 {
				routes.Batch = r.number
			}
		}
	}
	if len(routes.Routes)+len(routes.Withdrawn) > 0 || routes.RemovedNodes != nil {
		frame = &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Routes{Routes: routes}}
	}
	r.frames[node%r.shares] = frame
	return frame
}

func (n *nodes) storeForwarding(c *kit.Context, s *session, forwarding *plumbing.Forwarding) {
	news := &plumbing.SetForwarding{Node: s.node, Forwarding: forwarding}
	n.registry.Submit(c, &plumbing.Operation{Kind: &plumbing.Operation_SetForwarding{SetForwarding: news}}, func(outcome *plumbing.Outcome) {
		if outcome.Failure != nil && outcome.Failure.Code != messages.FailureCode_FAILURE_CODE_INVALID {
			// The agent sends it again on its next link.
			n.drop(c, s, outcome.Failure.Message)
		}
	})
}
