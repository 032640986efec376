package agent

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
)

const (
	routesEntry = "routes"
	// The routes are journaled after saveDelay, and as long again for each saveBytes that they take.
	saveDelay = 250 * time.Millisecond
	saveBytes = 16 << 10
	// relisten is the pause before a socket that could not be opened is tried again.
	relisten = 2 * time.Second
	// departureTimeout bounds the wait for the other nodes to drop a task.
	departureTimeout = 10 * time.Second
)

// NewRoutes returns the actor that keeps a forwarder's routes, which outlast the link and the agent. It
// answers a runner's Departure once the task has left them and its connections have drained. The
// forwarder may be nil.
func NewRoutes(forwarder driver.Forwarder, journal registrar.Client, link *actor.PID) kit.Actor {
	return &routes{forwarder: forwarder, journal: journal, link: link}
}

type routes struct {
	forwarder driver.Forwarder
	journal   registrar.Client
	link      *actor.PID

	node      uint64
	linked    bool
	table     btree.Map[uint64, *plumbing.Route]
	strangers *plumbing.RemovedNodes
	saving    *kit.Pending

	// sockets is what the forwarder last said of them, and stored what the leader has of this node.
	sockets, stored *plumbing.Forwarding
	// listening is the call that is under way, and outdated is set if the routes have changed since it began.
	listening, retry *kit.Pending
	outdated         bool

	// leaving holds the tasks that wait for the leader's word, and unbidden those that it did not stop.
	leaving  btree.Map[uint64, *leaver]
	unbidden btree.Set[uint64]
}

type leaver struct {
	request *plumbing.Deregistration
	runner  *actor.PID
	timeout *kit.Pending
}

func (r *routes) Start(c *kit.Context) {
	c.Send(r.link, &plumbing.Disconnect{Reason: "the agent needs all its routes again"})
	journal, saved := r.journal.Snapshot(), &plumbing.Routes{}
	r.node = journal.Identity().GetNode()
	if entry := journal.Entry(routesEntry); entry != nil && proto.Unmarshal(entry.Value, saved) == nil {
		r.apply(c, saved)
	}
}

func (r *routes) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Welcome:
		r.node, r.linked, r.stored = message.Node, true, message.Forwarding
		if !message.Routes && (r.table.Len() > 0 || r.stored != nil) {
			r.apply(c, &plumbing.Routes{Complete: true})
		}
		r.report(c)
	case *plumbing.Disconnect:
		r.linked = false
		for _, l := range r.leaving.Values() {
			r.drain(c, l)
		}
	case *plumbing.Routes:
		r.apply(c, message)
	case *plumbing.Deregistration:
		if c.Sender() != nil {
			r.depart(c, &leaver{request: message, runner: c.Sender()})
		} else if l, ok := r.leaving.Get(message.Task); ok {
			r.drain(c, l)
		}
	case *messages.TaskRef:
		// The task has been forgotten, or runs again.
		r.unbidden.Delete(message.Id)
		r.report(c)
	}
}

func (r *routes) apply(c *kit.Context, news *plumbing.Routes) {
	sockets := news.Complete || len(news.Withdrawn) > 0
	if news.Complete {
		r.table.Clear()
	}
	for _, service := range news.Withdrawn {
		r.table.Delete(service)
	}
	for _, difference := range news.Routes {
		old, _ := r.table.Get(difference.Service)
		sockets = sockets || old == nil || !proto.Equal(old.With(nil), difference.With(nil))
		r.table.Set(difference.Service, old.After(difference))
	}
	if news.RemovedNodes != nil {
		r.strangers = news.RemovedNodes
	}
	if r.forwarder != nil {
		r.forwarder.SetRoutes(r.node, r.all())
		r.save(c)
		if sockets {
			r.listen(c)
		}
	}
	if news.Batch != 0 {
		c.Send(r.link, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_RoutesAck{RoutesAck: &plumbing.RoutesAck{Batch: news.Batch}}})
	}
}

func (r *routes) all() *plumbing.Routes {
	return &plumbing.Routes{Complete: true, Routes: r.table.Values(), RemovedNodes: r.strangers}
}

func (r *routes) save(c *kit.Context) {
	if r.saving.Waiting() {
		return
	}
	size := len(r.journal.Snapshot().Entry(routesEntry).GetValue())
	r.saving = c.After(saveDelay*time.Duration(1+size/saveBytes), func() {
		edit := &plumbing.EditEntries{Delete: []string{routesEntry}}
		if r.table.Len() > 0 {
			value, err := proto.MarshalOptions{Deterministic: true}.Marshal(r.all())
			if err != nil {
				c.Fail(fmt.Errorf("encode the routes: %w", err))
			}
			edit = &plumbing.EditEntries{Put: []*messages.Entry{{Key: routesEntry, Value: value}}}
		}
		// A journal that cannot be written ends the agent's actors by itself.
		r.journal.Submit(c, &plumbing.Operation{Kind: &plumbing.Operation_EditEntries{EditEntries: edit}}, func(*plumbing.Outcome) {})
	})
}

func (r *routes) listen(c *kit.Context) {
	r.outdated = r.listening.Waiting()
	if r.outdated {
		return
	}
	r.retry.Cancel()
	forwarder := r.forwarder
	work := func(ctx context.Context) (*plumbing.Forwarding, error) { return forwarder.Listen(ctx), nil }
	r.listening = kit.Go(c, "listen", driverTimeout, work, func(sockets *plumbing.Forwarding, err error) {
		if err == nil {
			r.sockets = sockets
			r.report(c)
		}
		if r.outdated {
			r.listen(c)
		} else if err != nil || len(sockets.GetProblems()) > 0 {
			r.retry = c.After(relisten, func() { r.listen(c) })
		}
	})
}

// report tells the leader of the forwarder, if that is news. Until its sockets have been tried, what was
// last said of them stands.
func (r *routes) report(c *kit.Context) {
	sockets := r.sockets
	if sockets == nil {
		sockets = r.stored
	}
	now := &plumbing.Forwarding{Host: sockets.GetHost(), RelayPort: sockets.GetRelayPort(), Problems: sockets.GetProblems(), Leaving: slices.Clone(r.unbidden.Keys())}
	if r.linked && proto.Size(now)+proto.Size(r.stored) > 0 && !proto.Equal(now, r.stored) {
		r.stored = now
		c.Send(r.link, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_Forwarding{Forwarding: now}})
	}
}

// depart has a task dropped by every node before it refuses connections itself, so that a node that
// is slow to hear of its successor still has somewhere to send them.
func (r *routes) depart(c *kit.Context, l *leaver) {
	asked := l.request
	if asked.AgentInitiated {
		r.unbidden.Insert(asked.Task)
		r.report(c)
	}
	if !r.linked {
		r.drain(c, l)
		return
	}
	if earlier, ok := r.leaving.Set(asked.Task, l); ok {
		earlier.timeout.Cancel()
	}
	l.timeout = c.After(departureTimeout, func() { r.drain(c, l) })
	departure := &plumbing.Deregistration{Service: asked.Service, Slot: asked.Slot, Task: asked.Task}
	c.Send(r.link, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_Deregistration{Deregistration: departure}})
}

func (r *routes) drain(c *kit.Context, l *leaver) {
	l.timeout.Cancel()
	r.leaving.Delete(l.request.Task)
	forwarder, task := r.forwarder, l.request.Task
	if forwarder == nil {
		c.Send(l.runner, l.request)
		return
	}
	c.Do("drain", max(time.Duration(l.request.DrainNanos), time.Millisecond), func(ctx context.Context) error {
		forwarder.Drain(ctx, task)
		return nil
	}, func(error) { c.Send(l.runner, l.request) })
}
