package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	maxSubscriptions = 1024
	maxNames         = 1000
	// maxPendingTasks is how many changed tasks a subscriber may be behind by, before it must resync.
	maxPendingTasks = 4096
	// subscriberTimeout is how long a notification may wait in a mailbox.
	subscriberTimeout = 10 * time.Minute
)

// subscription remembers which objects have changed, and reads their state only when it sends a notification. So
// changes to one object merge, and a slow subscriber costs a bounded amount.
type subscription struct {
	*messages.SubscribeRequest
	pid *actor.PID
	// relayed is set if pid stands in for a subscriber on a node, and answers each notification once that has taken it.
	relayed bool
	// version is that of the last changes that were recorded.
	version uint64
	// resync is set if the next notification is to begin again with everything. The backlog then has the services
	// whose tasks have yet to be sent, each with its next slot.
	resync  bool
	backlog btree.Map[uint64, uint64]
	// known holds the services that the subscriber has been sent, since the name of a deleted one cannot be matched
	// any more. The value turns false once the deletion is recorded, and with it those of the service's tasks.
	known map[uint64]bool
	// services and tasks have changed since they were last sent.
	services btree.Set[uint64]
	tasks    btree.Map[uint64, taskKey]
	// busy is set from the making of a notification until the subscriber has handled it, which touch waits for.
	busy  bool
	touch *kit.Pending
}

type taskKey struct{ service, slot uint64 }

func keyOf(pid *actor.PID) string { return pid.GetAddress() + "/" + pid.GetId() }

func (g *gateway) subscribe(c *kit.Context, request *messages.SubscribeRequest, relayed bool) {
	g.unsubscribe(c.Sender())
	switch {
	case c.Sender() == nil:
	case !g.leading && !g.following:
		c.Respond(notServing())
	case len(request.Names) > maxNames || len(request.Names) > 0 && request.AllNamespaces:
		c.Respond(messages.Failf(invalid, "a subscription names at most %d services, all of one namespace", maxNames))
	case g.subscriptions.Len() >= maxSubscriptions:
		c.Respond(messages.Failf(overloaded, "the server has %d subscriptions", maxSubscriptions))
	default:
		s := &subscription{SubscribeRequest: request, pid: c.Sender(), relayed: relayed, resync: true}
		g.subscriptions.Set(keyOf(s.pid), s)
		c.Watch(s.pid)
		g.notify(c, s)
	}
}

func (g *gateway) unsubscribe(pid *actor.PID) {
	if s, ok := g.subscriptions.Delete(keyOf(pid)); ok {
		s.touch.Cancel()
	}
}

// endSubscription tells a subscriber to subscribe again, which it may do with another server.
func (g *gateway) endSubscription(c *kit.Context, s *subscription, why string) {
	g.unsubscribe(s.pid)
	c.Send(s.pid, messages.Failf(unavailable, "the subscription has ended, because %s: subscribe again", why))
}

func (g *gateway) Stop(c *kit.Context) {
	for _, s := range g.subscriptions.Values() {
		g.endSubscription(c, s, "the gateway has stopped")
	}
}

func (g *gateway) publish(c *kit.Context, changes *plumbing.Changes) {
	if g.subscriptions.Len() == 0 {
		return
	}
	snapshot := g.Registry.Snapshot()
	for _, s := range g.subscriptions.Values() {
		switch {
		case s.resync || changes.To <= s.version:
		case changes.From > s.version:
			s.reset()
		default:
			s.version = changes.To
			s.record(snapshot, changes.Effects)
			if s.tasks.Len() > maxPendingTasks {
				s.reset()
			}
		}
		g.notify(c, s)
	}
}

// reset has the subscriber begin again, since some changes were missed or too many are pending.
func (s *subscription) reset() {
	s.resync = true
	s.services.Clear()
	s.tasks.Clear()
	s.backlog.Clear()
}

func (s *subscription) covers(service *plumbing.Service) bool {
	inScope := s.AllNamespaces || service.GetNamespace() == cmp.Or(s.Namespace, messages.DefaultNamespace)
	return service != nil && inScope && (len(s.Names) == 0 || slices.Contains(s.Names, service.Name))
}

// record notes which of the subscriber's services and tasks some changes have touched.
func (s *subscription) record(snapshot *registry.Snapshot, effects *plumbing.Effects) {
	markChanged := func(service uint64) bool {
		if !s.known[service] && !s.covers(snapshot.Service(service)) {
			return false
		}
		s.services.Insert(service)
		return true
	}
	for _, objects := range []*plumbing.Objects{effects.GetPut(), effects.GetDeleted()} {
		for _, service := range objects.GetServices() {
			markChanged(service.Id)
		}
		for service, tasks := range messages.ByService(objects.GetTasks()) {
			subscribed := markChanged(service)
			if subscribed && s.Tasks {
				for _, task := range tasks {
					s.tasks.Set(task.Id, taskKey{service, task.Slot})
				}
			}
		}
	}
	for _, service := range effects.GetDeleted().GetServices() {
		if s.known[service.Id] {
			s.known[service.Id] = false
		}
	}
}

// notify sends the next notification, if anything is pending and the subscriber has handled the last one.
func (g *gateway) notify(c *kit.Context, s *subscription) {
	if s.busy || !s.resync && !s.hasPending() {
		return
	}
	s.busy = true
	snapshot := g.Registry.Snapshot()
	page := s.nextPage(snapshot)
	services := page.servicesMentioned(snapshot)
	g.explain(call{Context: c, gateway: g}, services, func(explanations map[uint64]*plumbing.Explanation) {
		current, _ := g.subscriptions.Get(keyOf(s.pid))
		if current != s {
			return
		}
		var question proto.Message = page.fill(snapshot, explanations, c.Now())
		if !s.relayed {
			c.Send(s.pid, question)
			question = &actor.Touch{}
		}
		s.touch = kit.Ask(c, s.pid, question, subscriberTimeout, func(_ proto.Message, err error) {
			s.busy = false
			switch {
			case err == nil:
				g.notify(c, s)
			case errors.Is(err, kit.ErrGone):
				g.unsubscribe(s.pid)
			default:
				g.endSubscription(c, s, fmt.Sprintf("a notification was not taken (%v)", err))
			}
		})
	})
}

func (s *subscription) hasPending() bool { return s.services.Len()+s.tasks.Len()+s.backlog.Len() > 0 }
