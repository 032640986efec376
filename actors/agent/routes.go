package agent

import (
	"cmp"
	"context"
	"fmt"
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
	// listenRetry is the pause before a socket that could not be opened is tried again.
	listenRetry = 2 * time.Second
	// deregisterTimeout bounds the wait for the other nodes to stop routing to a task.
	deregisterTimeout = 10 * time.Second
)

// NewRoutes returns the actor that keeps a forwarder's routes, which outlast the link and the agent. It answers a
// runner's Deregistration once no node routes to the task and its connections have drained. The forwarder may be nil.
func NewRoutes(forwarder driver.Forwarder, journal registrar.Client, link *actor.PID) kit.Actor {
	return &routes{forwarder: forwarder, journal: journal, link: link}
}

type routes struct {
	forwarder driver.Forwarder
	journal   registrar.Client
	link      *actor.PID

	node         uint64
	linked       bool
	table        btree.Map[uint64, *plumbing.Route]
	removedNodes *plumbing.RemovedNodes
	saving       *kit.Pending

	// sockets is what the forwarder last said of them, and stored what the leader has of this node.
	sockets, stored *plumbing.Forwarding
	// listening is the call that is under way, and outdated is set if the routes have changed since it began.
	listening, retry *kit.Pending
	outdated         bool

	// deregistering holds the tasks that wait for the leader's answer.
	deregistering btree.Map[uint64, *deregistration]
	// stoppedByAgent holds the tasks that the leader did not stop, and so would otherwise go on routing to.
	stoppedByAgent btree.Set[uint64]
}

type deregistration struct {
	*plumbing.Deregistration
	runner  *actor.PID
	timeout *kit.Pending
}

func (r *routes) Start(c *kit.Context) {
	c.Send(r.link, &plumbing.Disconnect{Reason: "the agent needs all its routes again"})
	journal, saved := r.journal.Snapshot(), &plumbing.Routes{}
	r.node = journal.Identity().GetNode()
	if entry := journal.Entry(routesEntry); entry != nil {
		if err := proto.Unmarshal(entry.Value, saved); err == nil {
			r.apply(c, saved)
		}
	}
}

func (r *routes) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Welcome:
		r.linked = true
		r.node, r.stored = message.Node, message.Forwarding
		if !message.Routes && (r.table.Len() > 0 || r.stored != nil) {
			r.apply(c, &plumbing.Routes{Complete: true})
		}
		r.report(c)
	case *plumbing.Disconnect:
		r.linked = false
		for _, d := range r.deregistering.Values() {
			r.drain(c, d)
		}
	case *plumbing.Routes:
		r.apply(c, message)
	case *plumbing.Deregistration:
		// A runner's request has a sender, and the leader's answer has none.
		if c.Sender() != nil {
			r.deregister(c, &deregistration{Deregistration: message, runner: c.Sender()})
		} else if d, ok := r.deregistering.Get(message.Task); ok {
			r.drain(c, d)
		}
	case *plumbing.ForgetDeregistration:
		r.stoppedByAgent.Delete(message.Task)
		r.report(c)
	}
}

func (r *routes) apply(c *kit.Context, update *plumbing.Routes) {
	socketsChanged := update.Complete || len(update.Withdrawn) > 0
	if update.Complete {
		r.table.Clear()
	}
	for _, service := range update.Withdrawn {
		r.table.Delete(service)
	}
	for _, difference := range update.Routes {
		old, _ := r.table.Get(difference.Service)
		socketsChanged = socketsChanged || old == nil ||
			!proto.Equal(old.WithEndpoints(nil), difference.WithEndpoints(nil))
		r.table.Set(difference.Service, old.Patched(difference))
	}
	r.removedNodes = cmp.Or(update.RemovedNodes, r.removedNodes)
	if r.forwarder != nil {
		r.forwarder.SetRoutes(r.node, r.all())
		r.save(c)
		if socketsChanged {
			r.listen(c)
		}
	}
	if update.Batch != 0 {
		ack := &plumbing.RoutesAck{Batch: update.Batch}
		c.Send(r.link, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_RoutesAck{RoutesAck: ack}})
	}
}

func (r *routes) all() *plumbing.Routes {
	return &plumbing.Routes{Complete: true, Routes: r.table.Values(), RemovedNodes: r.removedNodes}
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
		operation := &plumbing.Operation{Kind: &plumbing.Operation_EditEntries{EditEntries: edit}}
		r.journal.Submit(c, operation, func(*plumbing.Outcome) {})
	})
}

// listen has the forwarder open and close its sockets, one call at a time.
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
			r.retry = c.After(listenRetry, func() { r.listen(c) })
		}
	})
}

// report tells the leader of the forwarder, if that has changed. Until its sockets have been tried, what was last said
// of them stands.
func (r *routes) report(c *kit.Context) {
	sockets := cmp.Or(r.sockets, r.stored)
	now := &plumbing.Forwarding{
		Host: sockets.GetHost(), RelayPort: sockets.GetRelayPort(), Problems: sockets.GetProblems(),
		Leaving: r.stoppedByAgent.Keys(),
	}
	if r.linked && proto.Size(now)+proto.Size(r.stored) > 0 && !proto.Equal(now, r.stored) {
		r.stored = now
		c.Send(r.link, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_Forwarding{Forwarding: now}})
	}
}

// deregister has every node drop a task before the task refuses connections itself, so that a node that is slow to
// hear of its successor still has somewhere to send them.
func (r *routes) deregister(c *kit.Context, d *deregistration) {
	if d.AgentInitiated {
		r.stoppedByAgent.Insert(d.Task)
		r.report(c)
	}
	if !r.linked {
		r.drain(c, d)
		return
	}
	if earlier, ok := r.deregistering.Set(d.Task, d); ok {
		earlier.timeout.Cancel()
	}
	d.timeout = c.After(deregisterTimeout, func() { r.drain(c, d) })
	request := &plumbing.Deregistration{Service: d.Service, Slot: d.Slot, Task: d.Task}
	c.Send(r.link, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_Deregistration{Deregistration: request}})
}

// drain lets a task's open connections finish, and then answers its runner.
func (r *routes) drain(c *kit.Context, d *deregistration) {
	d.timeout.Cancel()
	r.deregistering.Delete(d.Task)
	forwarder := r.forwarder
	if forwarder == nil {
		c.Send(d.runner, d.Deregistration)
		return
	}
	c.Do("drain", max(time.Duration(d.DrainNanos), time.Millisecond), func(ctx context.Context) error {
		forwarder.Drain(ctx, d.Task)
		return nil
	}, func(error) { c.Send(d.runner, d.Deregistration) })
}
