// Package locator finds the actors of a service, from a cache in the caller's process that follows
// the cluster's changes. It needs only an actor system from which a gateway can be reached.
package locator

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

// answerTimeout is how long a gateway gets to answer a subscription. Proto.Actor's remote may lose it.
const answerTimeout = 5 * time.Second

var retryBackoff = backoff.Policy{First: 20 * time.Millisecond, Cap: 2 * time.Second}

// Locator knows the PIDs of a service's actors. It is safe for concurrent use, and no lookup blocks.
//
// It is a moment behind the cluster, and the cluster is up to a node timeout behind a process that has
// died. So a PID may lead nowhere, and a caller who gets no answer looks again. A PID belongs to one
// task, and never leads to another.
type Locator struct {
	tree *kit.Tree

	mu      sync.RWMutex
	view    *view
	changed chan struct{}
}

// Follow returns a locator for a service, which need not exist yet. An empty namespace is the default
// one. Given several gateways of a cluster, it moves on to the next when one fails.
func Follow(system *actor.ActorSystem, namespace, service string, gateways ...*actor.PID) (*Locator, error) {
	if err := validate.Name(service); err != nil {
		return nil, err
	}
	var own []*actor.PID
	for _, gateway := range gateways {
		if gateway != nil {
			// A PID remembers the process that it led to in whichever system used it first.
			own = append(own, actor.NewPID(gateway.Address, gateway.Id))
		}
	}
	if system == nil || len(own) == 0 {
		return nil, errors.New("a locator needs an actor system and a gateway")
	}
	l := &Locator{view: newView(), changed: make(chan struct{})}
	request := &messages.SubscribeRequest{Namespace: namespace, Names: []string{service}, Tasks: true}
	l.tree = kit.StartTree(system, nil, nil, "locator", func() kit.Actor {
		return &subscriberParent{locator: l, request: request, gateways: own}
	})
	return l, nil
}

// Slot returns the PID of a slot's actor, or nil if it has none that is running, healthy and not told to stop.
func (l *Locator) Slot(slot uint64) *actor.PID {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.view.slots.newest(slot)
}

// Item is like Slot, for the slot of an item.
func (l *Locator) Item(item string) *actor.PID {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.view.items.newest(item)
}

// Changed returns a channel that is closed at the next change. Take it before the lookup that found nothing.
func (l *Locator) Changed() <-chan struct{} {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.changed
}

// Stop ends the subscription, and waits for the locator's actors. Lookups then give what was last known.
func (l *Locator) Stop(ctx context.Context) error {
	l.tree.Stop()
	return l.tree.Wait(ctx)
}

// subscriberParent keeps one subscriber going, with each gateway in turn.
type subscriberParent struct {
	locator  *Locator
	request  *messages.SubscribeRequest
	gateways []*actor.PID
	attempts int
	failures int
}

func (f *subscriberParent) Start(c *kit.Context) {
	// Each try is an actor of its own, so that what an earlier gateway sends late is not mistaken for the next one's.
	gateway := f.gateways[f.attempts%len(f.gateways)]
	f.attempts++
	c.Spawn("subscriber-"+strconv.Itoa(f.attempts), func() kit.Actor {
		return &subscriber{locator: f.locator, request: f.request, gateway: gateway}
	})
}

func (f *subscriberParent) Receive(c *kit.Context, message proto.Message) {
	switch message.(type) {
	case *messages.Notification:
		f.failures = 0
	case *plumbing.Disconnect:
		c.StopChild(c.Sender())
	case *actor.Terminated:
		c.After(retryBackoff.Delay(f.failures, c.Random()), func() { f.Start(c) })
		f.failures++
	}
}

type subscriber struct {
	locator *Locator
	request *messages.SubscribeRequest
	gateway *actor.PID
	// next collects a resync, while lookups still use the view from before it.
	next  *view
	timer *kit.Pending
}

func (s *subscriber) Start(c *kit.Context) {
	c.Watch(s.gateway)
	c.SendAs(c.Self(), s.gateway, s.request)
	s.timer = c.After(answerTimeout, func() { s.giveUp(c) })
}

func (s *subscriber) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *messages.Notification:
		if message.Resync {
			s.next = newView()
			c.Send(c.Parent(), &messages.Notification{})
		}
		s.apply(message)
		s.timer.Cancel()
		s.timer = c.After(answerTimeout, func() { s.probe(c) })
	case *messages.Failure, *actor.DeadLetterResponse, *actor.Terminated:
		s.giveUp(c)
	}
}

// probe tells a quiet cluster from a gateway that is cut off from it, or from this process.
func (s *subscriber) probe(c *kit.Context) {
	request := &messages.ListServersRequest{}
	s.timer = kit.Ask(c, s.gateway, request, answerTimeout, func(_ *messages.ListServersResponse, err error) {
		if err != nil {
			s.giveUp(c)
			return
		}
		s.timer = c.After(answerTimeout, func() { s.probe(c) })
	})
}

func (s *subscriber) giveUp(c *kit.Context) { c.SendAs(c.Self(), c.Parent(), &plumbing.Disconnect{}) }

func (s *subscriber) apply(notification *messages.Notification) {
	l := s.locator
	if s.next != nil {
		s.next.apply(notification)
		if notification.More {
			return
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if s.next != nil {
		l.view, s.next = s.next, nil
	} else {
		l.view.apply(notification)
	}
	close(l.changed)
	l.changed = make(chan struct{})
}
