package gateway

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/tidwall/btree"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	maxSubscriptions = 1024
	maxNames         = 1000
	// maxUntold is how many changed tasks a subscriber may be behind by, before it must resync.
	maxUntold = 4096
	// subscriberPatience is how long a notification may lie in a mailbox.
	subscriberPatience = 10 * time.Minute
)

// subscription remembers which objects have changed, and reads their state when it is their turn.
type subscription struct {
	*messages.SubscribeRequest
	pid *actor.PID
	// version is that of the last changes taken in.
	version uint64
	// resync is set until the subscriber has been told to. The backlog then has the services whose
	// tasks are still to be told, each with the next slot.
	resync  bool
	backlog btree.Map[uint64, uint64]
	// told holds the services that the subscriber knows of, since a deleted one is only its ID. It is
	// false once the deletion has been taken in, and with it those of all the service's tasks.
	told     map[uint64]bool
	services btree.Set[uint64]
	tasks    btree.Map[uint64, taskKey]
	// busy is set from the making of a notification until the subscriber has had it.
	busy  bool
	touch *kit.Pending
}

type taskKey struct{ service, slot uint64 }

func keyOf(pid *actor.PID) string { return pid.GetAddress() + "/" + pid.GetId() }

func (g *gateway) subscribe(c *kit.Context, request *messages.SubscribeRequest) {
	g.unsubscribe(c.Sender())
	switch {
	case c.Sender() == nil:
	case !g.leading && !g.following:
		c.Respond(notServing())
	case len(request.Names) > maxNames || len(request.Names) > 0 && request.AllNamespaces:
		c.Respond(messages.Failf(invalid, "a subscription names at most %d services, all of one namespace", maxNames))
	case g.subscriptions.Len() >= maxSubscriptions:
		c.Respond(messages.Failf(messages.FailureCode_FAILURE_CODE_OVERLOADED, "the server has %d subscriptions", maxSubscriptions))
	default:
		s := &subscription{SubscribeRequest: request, pid: c.Sender(), resync: true}
		g.subscriptions.Set(keyOf(s.pid), s)
		c.Watch(s.pid)
		g.tell(c, s)
	}
}

func (g *gateway) unsubscribe(pid *actor.PID) {
	if s, ok := g.subscriptions.Delete(keyOf(pid)); ok {
		s.touch.Cancel()
	}
}

// endSubscriptions sends subscribers to a server that knows what is going on.
func (g *gateway) endSubscriptions(c *kit.Context, why string) {
	for _, s := range g.subscriptions.Values() {
		g.unsubscribe(s.pid)
		c.Send(s.pid, messages.Failf(unavailable, "the subscription has ended, because %s: subscribe again", why))
	}
}

func (g *gateway) Stop(c *kit.Context) { g.endSubscriptions(c, "the gateway has stopped") }

func (g *gateway) publish(c *kit.Context, changes *plumbing.Changes) {
	if g.subscriptions.Len() == 0 {
		return
	}
	snapshot := g.Registry.Snapshot()
	for _, s := range g.subscriptions.Values() {
		switch {
		case s.resync || changes.To <= s.version:
		case changes.From > s.version:
			s.forget()
		default:
			s.version = changes.To
			s.note(snapshot, changes.Effects)
			if s.tasks.Len() > maxUntold {
				s.forget()
			}
		}
		g.tell(c, s)
	}
}

func (s *subscription) forget() {
	s.resync = true
	s.services.Clear()
	s.tasks.Clear()
	s.backlog.Clear()
}

func (s *subscription) covers(service *plumbing.Service) bool {
	inScope := s.AllNamespaces || service.GetNamespace() == cmp.Or(s.Namespace, messages.DefaultNamespace)
	return service != nil && inScope && (len(s.Names) == 0 || slices.Contains(s.Names, service.Name))
}

func (s *subscription) note(snapshot *registry.Snapshot, effects *plumbing.Effects) {
	concerned := func(service uint64) bool {
		if !s.told[service] && !s.covers(snapshot.Service(service)) {
			return false
		}
		s.services.Insert(service)
		return true
	}
	for _, objects := range []*plumbing.Objects{effects.GetPut(), effects.GetDeleted()} {
		for _, service := range objects.GetServices() {
			concerned(service.Id)
		}
		for service, tasks := range messages.ByService(objects.GetTasks()) {
			if concerned(service) && s.Tasks {
				for _, task := range tasks {
					s.tasks.Set(task.Id, taskKey{service, task.Slot})
				}
			}
		}
	}
	for _, service := range effects.GetDeleted().GetServices() {
		if s.told[service.Id] {
			s.told[service.Id] = false
		}
	}
}

// tell sends the next notification, if there is news and the subscriber has had the last.
func (g *gateway) tell(c *kit.Context, s *subscription) {
	if s.busy || !s.resync && !s.untold() {
		return
	}
	s.busy = true
	snapshot := g.Registry.Snapshot()
	page := s.nextPage(snapshot)
	g.explain(call{Context: c, gateway: g}, page.concerned(snapshot), func(explanations map[uint64]*plumbing.Explanation) {
		if current, _ := g.subscriptions.Get(keyOf(s.pid)); current != s {
			return
		}
		c.Send(s.pid, page.fill(snapshot, explanations, c.Now()))
		s.touch = kit.Ask(c, s.pid, &actor.Touch{}, subscriberPatience, func(_ *actor.Touched, err error) {
			s.busy = false
			if err == nil {
				g.tell(c, s)
				return
			}
			g.unsubscribe(s.pid)
			if !errors.Is(err, kit.ErrGone) {
				c.Send(s.pid, messages.Failf(unavailable, "the subscription has ended, because a notification was not taken (%v): subscribe again", err))
			}
		})
	})
}

func (s *subscription) untold() bool { return s.services.Len()+s.tasks.Len()+s.backlog.Len() > 0 }
