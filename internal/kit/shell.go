package kit

import (
	"fmt"
	"runtime/debug"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"
)

// shell adapts an Actor to Proto.Actor, for one incarnation.
type shell struct {
	Context
	produce func() Actor
}

// failure is a panic that an actor raised on purpose, and so needs no stack.
type failure struct{ error }

// Fail ends this incarnation, and has its supervisor restart it. It does not return.
func (c *Context) Fail(err error) { panic(failure{err}) }

func (t *Tree) props(produce func() Actor) *actor.Props {
	return actor.PropsFromProducer(
		func() actor.Actor { return &shell{Context: Context{tree: t}, produce: produce} },
		actor.WithDispatcher(t.runtime))
}

// Receive implements actor.Actor.
func (s *shell) Receive(raw actor.Context) {
	if s.over {
		// Proto.Actor goes on delivering while the children stop.
		return
	}
	defer s.logPanic()
	c := &s.Context
	switch message := raw.Message().(type) {
	case *actor.Started:
		c.raw, c.self = raw, raw.Self()
		c.actor = s.produce()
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
		if ended, ok := message.(*actor.Terminated); ok {
			c.forgetChild(ended.Who)
		}
		c.observe("message", message)
		c.actor.Receive(c, message)
	}
}

func (c *Context) observe(label string, message proto.Message) {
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
		c.Log().Error("panic", "reason", fmt.Sprint(reason), "stack", string(debug.Stack()))
	}
	if !c.over {
		panic(reason)
	}
}

func (c *Context) end() {
	c.over = true
	for p := range c.pending {
		p.Cancel()
	}
	if stopper, ok := c.actor.(Stopper); ok {
		stopper.Stop(c)
	}
}
