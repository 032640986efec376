// Package actorroutes tells couriers where the actors of a service are.
//
// Each server has one such actor, which works from that server's own registry. It answers the server's courier, and on
// the leader the ends of agents' actors links. It keeps a table for each service that someone watches, and sends the
// watchers each difference. A commit costs it only the slots that the commit has changed.
package actorroutes

import (
	"slices"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/registrar/registry"
)

// New returns the actor, which takes WatchActors. Its parent says with Serving which of the two registries to use. As
// it starts it sends its parent Resend: a restart has lost every watch, and the parent has them made again.
func New(registry, replica registrar.Client) kit.Actor {
	return &routes{leader: registry, replica: replica, nodes: make(map[uint64]nodeView)}
}

type routes struct {
	leader, replica registrar.Client
	// source is the one of those that serves now, or nil.
	source *registrar.Client
	// feed is nil until the first watch.
	feed *registrar.Feed
	// tables is by namespace and name, as they were asked for.
	tables btree.Map[string, *table]
	// nodes has what the tables last saw of each node that they have asked about.
	nodes map[uint64]nodeView
}

// watcher is sent differences once it has had complete routes.
type watcher struct {
	pid      *actor.PID
	complete bool
	// confirm waits for the registry to be current.
	confirm *kit.Pending
}

func (r *routes) Start(c *kit.Context) { c.SendAs(c.Self(), c.Parent(), &plumbing.Resend{}) }

func (r *routes) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Serving:
		r.serve(c, message)
	case *plumbing.Changes:
		if r.feed != nil {
			r.feed.Deliver(c, message)
		}
	case *plumbing.WatchActors:
		r.watch(c, message)
	case *actor.Terminated:
		for _, t := range r.tables.Values() {
			r.cancel(t, message.Who)
		}
	}
}

func (r *routes) serve(c *kit.Context, serving *plumbing.Serving) {
	r.source, r.feed = nil, nil
	switch {
	case serving.Leading:
		r.source = &r.leader
	case serving.Following:
		r.source = &r.replica
	}
	if r.source == nil || r.tables.Len() == 0 {
		return
	}
	r.feed = r.source.Subscribe(c, r)
	for _, t := range r.tables.Values() {
		for _, w := range t.watchers {
			if !w.complete || w.confirm.Waiting() {
				w.confirm.Cancel()
				r.confirm(c, t, w)
			}
		}
	}
}

func (r *routes) watch(c *kit.Context, watch *plumbing.WatchActors) {
	key := watch.Namespace + "/" + watch.Service
	t, found := r.tables.Get(key)
	if watch.Cancel || c.Sender() == nil {
		if found {
			r.cancel(t, c.Sender())
		}
		return
	}
	if !found {
		t = &table{key: key, namespace: watch.Namespace, name: watch.Service}
		if failure := checkNames(watch); failure != nil {
			c.Respond(t.failed(failure))
			return
		}
		r.tables.Set(key, t)
	}
	at := t.indexOf(c.Sender())
	if at < 0 {
		at = len(t.watchers)
		t.watchers = append(t.watchers, &watcher{pid: c.Sender()})
		c.Watch(c.Sender())
	}
	if r.source != nil && !t.watchers[at].confirm.Waiting() {
		r.confirm(c, t, t.watchers[at])
	}
}

func checkNames(watch *plumbing.WatchActors) *messages.Failure {
	err := validate.Name(watch.Service)
	if err == nil && watch.Namespace != "" {
		err = validate.Name(watch.Namespace)
	}
	if err != nil {
		return messages.Failf(messages.FailureCode_FAILURE_CODE_INVALID, "the name of a service of actors: %v", err)
	}
	return nil
}

// confirm sends a watcher complete routes once the registry is known to be current. If that fails, the watcher
// asks again.
func (r *routes) confirm(c *kit.Context, t *table, w *watcher) {
	if r.feed == nil {
		r.feed = r.source.Subscribe(c, r)
	}
	source := r.source
	w.confirm = source.Submit(c, &plumbing.Operation{}, func(outcome *plumbing.Outcome) {
		if outcome.Failure != nil {
			return
		}
		snapshot := source.Snapshot()
		service, failure := t.find(snapshot)
		if failure != nil {
			c.Send(w.pid, t.failed(failure))
			r.cancel(t, w.pid)
			return
		}
		r.reload(c, snapshot, t, service)
		w.complete = true
		c.Send(w.pid, t.all())
	})
}

func (r *routes) cancel(t *table, pid *actor.PID) {
	at := t.indexOf(pid)
	if at < 0 {
		return
	}
	t.watchers[at].confirm.Cancel()
	t.watchers = slices.Delete(t.watchers, at, at+1)
	if len(t.watchers) == 0 {
		r.tables.Delete(t.key)
	}
}

// Rebuild implements registrar.Subscriber.
func (r *routes) Rebuild(c *kit.Context, snapshot *registry.Snapshot) {
	clear(r.nodes)
	for _, t := range r.tables.Values() {
		if service := r.review(c, snapshot, t); service != nil {
			r.reload(c, snapshot, t, service)
		}
	}
}

// Update implements registrar.Subscriber.
func (r *routes) Update(c *kit.Context, changes *plumbing.Changes) {
	if r.tables.Len() == 0 {
		clear(r.nodes)
		return
	}
	snapshot := r.source.Snapshot()
	services, slots := r.changed(snapshot, changes.Effects)
	for _, t := range r.tables.Values() {
		if services[t.service] {
			service := r.review(c, snapshot, t)
			if service != nil && !t.matches(snapshot, service) {
				r.reload(c, snapshot, t, service)
			}
		}
		if len(slots[t.service]) > 0 {
			t.publish(c, r.refresh(snapshot, t, slots[t.service]))
		}
	}
}

// changed returns the services that a commit has changed, and by service the slots whose routes it may have.
func (r *routes) changed(
	snapshot *registry.Snapshot, effects *plumbing.Effects,
) (services map[uint64]bool, slots map[uint64][]uint64) {
	watched := make(map[uint64]bool, r.tables.Len())
	for _, t := range r.tables.Values() {
		watched[t.service] = true
	}
	services, slots = make(map[uint64]bool), make(map[uint64][]uint64)
	mark := func(task *messages.Task) {
		if watched[task.Service] {
			slots[task.Service] = append(slots[task.Service], task.Slot)
		}
	}
	for _, objects := range []*plumbing.Objects{effects.GetPut(), effects.GetDeleted()} {
		for _, service := range objects.GetServices() {
			services[service.Id] = true
		}
		for _, task := range objects.GetTasks() {
			mark(task)
		}
		for _, node := range objects.GetProviders() {
			was, seen := r.nodes[node.Id]
			if seen && was != viewOf(snapshot, node.Id) {
				delete(r.nodes, node.Id)
				for task := range snapshot.TasksOn(node.Id) {
					mark(task)
				}
			}
		}
	}
	return services, slots
}

// review returns the service of a table that has been loaded. If that is gone, it ends the watches that have had
// routes.
func (r *routes) review(c *kit.Context, snapshot *registry.Snapshot, t *table) *plumbing.Service {
	if t.service == 0 {
		return nil
	}
	service, failure := t.find(snapshot)
	if failure == nil {
		return service
	}
	t.publish(c, t.failed(failure))
	t.service, t.routes = 0, nil
	for _, w := range slices.Clone(t.watchers) {
		if w.complete {
			r.cancel(t, w.pid)
		}
	}
	return nil
}
