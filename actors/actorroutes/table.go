package actorroutes

import (
	"maps"
	"slices"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// table has the routes of one service, as its watchers were last told them.
type table struct {
	key, namespace, name string
	watchers             []*watcher
	// service is zero until the table is loaded.
	service uint64
	shards  uint32
	routes  map[uint64]*plumbing.ActorRoute
}

func (t *table) indexOf(pid *actor.PID) int {
	return slices.IndexFunc(t.watchers, func(w *watcher) bool { return w.pid.Equal(pid) })
}

// find returns the service that has the table's name now, if its tasks are actors.
func (t *table) find(snapshot *registry.Snapshot) (*plumbing.Service, *messages.Failure) {
	service, failure := snapshot.FindService(t.namespace, t.name)
	if failure != nil {
		return nil, failure
	}
	if service.Spec.GetTemplate().GetActor() == nil {
		return nil, messages.Failf(messages.FailureCode_FAILURE_CODE_INVALID, "the tasks of %s are not actors", t.name)
	}
	return service.Service, nil
}

func shardsOf(spec *messages.ServiceSpec) uint32 {
	if spec.GetTemplate().GetActor().GetOnDemand() {
		return spec.GetCount()
	}
	return 0
}

// matches reports whether the table is that of the service, so that a difference can bring it up to date.
func (t *table) matches(snapshot *registry.Snapshot, service *plumbing.Service) bool {
	return t.service == service.Id && t.shards == shardsOf(snapshot.Spec(service))
}

func (t *table) message() *plumbing.ActorRoutes {
	return &plumbing.ActorRoutes{Namespace: t.namespace, Service: t.name, Shards: t.shards}
}

func (t *table) failed(failure *messages.Failure) *plumbing.ActorRoutes {
	return &plumbing.ActorRoutes{Namespace: t.namespace, Service: t.name, Complete: true, Failure: failure}
}

func (t *table) all() *plumbing.ActorRoutes {
	all := t.message()
	all.Complete = true
	for _, slot := range slices.Sorted(maps.Keys(t.routes)) {
		all.Routes = append(all.Routes, t.routes[slot])
	}
	return all
}

// publish sends a message to the watchers that have had complete routes, unless it is an empty difference.
func (t *table) publish(c *kit.Context, message *plumbing.ActorRoutes) {
	if !message.Complete && len(message.Routes)+len(message.Gone) == 0 {
		return
	}
	for _, w := range t.watchers {
		if w.complete {
			c.Send(w.pid, message)
		}
	}
}

// reload looks at every slot, and tells the watchers what has changed.
func (r *routes) reload(c *kit.Context, snapshot *registry.Snapshot, t *table, service *plumbing.Service) {
	same := t.matches(snapshot, service)
	if !same {
		t.service, t.shards = service.Id, shardsOf(snapshot.Spec(service))
		t.routes = make(map[uint64]*plumbing.ActorRoute)
	}
	slots := slices.Collect(maps.Keys(t.routes))
	for task := range snapshot.Tasks(service.Id, 0) {
		if task.Serving() && t.routes[task.Slot] == nil {
			slots = append(slots, task.Slot)
		}
	}
	difference := r.refresh(snapshot, t, slots)
	if same {
		t.publish(c, difference)
	} else {
		t.publish(c, t.all())
	}
}

// refresh brings some slots up to date, and returns the difference. It sorts the slots.
func (r *routes) refresh(snapshot *registry.Snapshot, t *table, slots []uint64) *plumbing.ActorRoutes {
	difference := t.message()
	slices.Sort(slots)
	for _, slot := range slices.Compact(slots) {
		was, now := t.routes[slot], r.routeOf(snapshot, t, slot)
		switch {
		case was.GetTask() == now.GetTask() && was.GetAddress() == now.GetAddress():
		case now == nil:
			delete(t.routes, slot)
			difference.Gone = append(difference.Gone, slot)
		default:
			t.routes[slot] = now
			difference.Routes = append(difference.Routes, now)
		}
	}
	return difference
}

// routeOf returns the route to the newest task of a slot that takes calls, or nil.
func (r *routes) routeOf(snapshot *registry.Snapshot, t *table, slot uint64) (route *plumbing.ActorRoute) {
	for task := range snapshot.Tasks(t.service, slot) {
		if task.Slot != slot {
			break
		}
		if !task.Serving() {
			continue
		}
		// During an update, a task may still be of a template that was called in another way.
		runs := snapshot.Revision(task.Service, task.Revision).GetSpec().GetTemplate().GetActor()
		if runs == nil || runs.OnDemand != (t.shards > 0) {
			continue
		}
		if node := r.node(snapshot, task.Node); node.reachable {
			route = &plumbing.ActorRoute{
				Slot: slot, Item: task.Item, Task: task.Id, Node: task.Node, Address: node.address,
			}
		}
	}
	return route
}

// nodeView is all that a route has of its node.
type nodeView struct {
	reachable bool
	address   string
}

// node returns a node as the tables last saw it. It changes only along with every route to that node.
func (r *routes) node(snapshot *registry.Snapshot, id uint64) nodeView {
	view, seen := r.nodes[id]
	if !seen {
		view = viewOf(snapshot, id)
		r.nodes[id] = view
	}
	return view
}

func viewOf(snapshot *registry.Snapshot, id uint64) nodeView {
	node := snapshot.NodeResources(id)
	view := nodeView{reachable: node.Reachable}
	for _, driver := range node.Provider.GetNode().GetDrivers() {
		if driver.Actors != nil {
			view.address = driver.Actors.CallAddress
		}
	}
	return view
}
