package kit

import (
	"fmt"
	"runtime/debug"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"
)

// adapter runs one incarnation of an Actor as a Proto.Actor actor.
type adapter struct {
	Context
	produce func() Actor
}

// failure is a panic that an actor raised on purpose, and so needs no stack.
type failure struct{ error }

// Fail ends this incarnation, and has its supervisor restart it. It does not return.
func (c *Context) Fail(err error) { panic(failure{err}) }

func (t *Tree) props(box *mailbox, produce func() Actor) *actor.Props {
	return actor.PropsFromProducer(
		func() actor.Actor { return &adapter{Context: Context{tree: t, mailbox: box}, produce: produce} },
		actor.WithDispatcher(t.runtime), actor.WithMailbox(func() actor.Mailbox { return box }))
}

// Receive implements actor.Actor.
func (a *adapter) Receive(raw actor.Context) {
	if a.ended {
		if _, stopped := raw.Message().(*actor.Stopped); stopped {
			a.mailbox.removeFromParent()
		}
		// Proto.Actor goes on delivering while the children stop.
		return
	}
	defer a.logPanic()
	c := &a.Context
	switch message := raw.Message().(type) {
	case *actor.Started:
		c.raw, c.self = raw, raw.Self()
		c.tree.countRestart(c.mailbox)
		c.actor = a.produce()
		c.observe("start", nil)
		c.actor.Start(c)
	case *actor.Stopping, *actor.Restarting:
		c.end()
	case *callback:
		if message.owner == c {
			c.observe(message.label, message.reply)
			message.run()
		}
	case proto.Message:
		if terminated, ok := message.(*actor.Terminated); ok {
			c.forgetChild(terminated.Who)
		}
		// Terminated gets through even to a mailbox that a panic has suspended.
		if !c.crashed {
			c.observe("message", message)
			c.actor.Receive(c, message)
		}
	}
}

func (c *Context) observe(label string, message proto.Message) {
	c.mailbox.handled.Add(1)
	c.tree.runtime.Observe(c.path(), label, message)
}

// logPanic adds the stack, which Proto.Actor drops. A panic while stopping goes no further, because
// it would restart the actor.
func (c *Context) logPanic() {
	reason := recover()
	switch reason := reason.(type) {
	case nil:
		return
	case failure:
		c.Log().Warn("restarting", "error", reason.error)
	default:
		logStack(c.Log(), reason)
	}
	if !c.ended {
		c.crash(reason)
	}
}

func (c *Context) crash(reason any) {
	c.crashed = true
	c.mailbox.restarting.Store(true)
	panic(reason)
}

// failOnPanic turns a panic in work outside the actor into a failure of the actor, so that it does not end the process.
func (c *Context) failOnPanic(label string) {
	if reason := recover(); reason != nil {
		logStack(c.tree.log.Named(c.path()), reason)
		c.Post(label, func() { c.Fail(fmt.Errorf("%s panicked: %v", label, reason)) })
	}
}

func logStack(log hclog.Logger, reason any) {
	log.Error("panic", "reason", fmt.Sprint(reason), "stack", string(debug.Stack()))
}

func (c *Context) end() {
	c.ended = true
	for p := range c.pending {
		p.Cancel()
	}
	if stopper, ok := c.actor.(Stopper); ok {
		stopper.Stop(c)
	}
}
