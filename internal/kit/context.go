package kit

import (
	"strings"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"
)

// Actor is a state machine with a mailbox. A restart makes a new one.
type Actor interface {
	// Start runs before any message, and rebuilds whatever the actor keeps.
	Start(c *Context)
	Receive(c *Context, message proto.Message)
}

// Stopper is an Actor with something to do as it stops or is restarted. After a panic its state may
// be in any condition, so nothing may depend on Stop for safety.
type Stopper interface {
	Stop(c *Context)
}

// Context is one incarnation's view of the world. Only Post may be used from outside the actor.
type Context struct {
	tree    *Tree
	raw     actor.Context
	self    *actor.PID
	mailbox *mailbox
	actor   Actor
	log     hclog.Logger
	pending map[*Pending]struct{}
	// crashed is set from a panic on, and ended from the restart or stop that ends the incarnation.
	crashed, ended bool
	children       map[string]*child
	watchProxy     *actor.PID
}

// Self returns the actor's own address.
func (c *Context) Self() *actor.PID { return c.self }

// Parent returns the address of the actor's supervisor.
func (c *Context) Parent() *actor.PID { return c.raw.Parent() }

// Descendant returns the address of a descendant by its path, whether or not it exists yet.
func (c *Context) Descendant(path string) *actor.PID {
	return actor.NewPID(c.self.Address, c.self.Id+"/"+path)
}

// Sender returns where an answer to the message in hand goes, or nil.
func (c *Context) Sender() *actor.PID { return c.raw.Sender() }

// Send sends a message that needs no answer. Sending to nil does nothing.
func (c *Context) Send(to *actor.PID, message proto.Message) {
	if to != nil {
		c.raw.Send(to, message)
	}
}

// SendAs sends a message whose answer goes to the given sender.
func (c *Context) SendAs(sender, to *actor.PID, message proto.Message) {
	c.raw.RequestWithCustomSender(to, message, sender)
}

// Respond answers the message in hand.
func (c *Context) Respond(message proto.Message) { c.Send(c.Sender(), message) }

// Now returns the runtime's time.
func (c *Context) Now() time.Time { return c.tree.runtime.Now() }

// Random returns the runtime's next random number. It is not for secrets.
func (c *Context) Random() uint64 { return c.tree.runtime.Random() }

// Log returns a logger named after the actor.
func (c *Context) Log() hclog.Logger {
	if c.log == nil {
		c.log = c.tree.log.Named(c.path())
	}
	return c.log
}

// path is the actor's place in its tree, such as "server/leader/broker".
func (c *Context) path() string {
	_, path, _ := strings.Cut(c.self.Id, "/")
	return path
}

// Watch has *actor.Terminated delivered when the other actor ends.
func (c *Context) Watch(other *actor.PID) {
	registry := c.tree.system.ProcessRegistry
	if other.Address != c.self.Address {
		c.raw.Watch(other)
		return
	}
	if c.watchProxy == nil {
		// A PID caches the process that it first finds. So after one send, the proxy needs no entry in the registry.
		c.watchProxy, _ = registry.Add(watchProxy{registry, c.self}, c.self.Id+"#watch")
		c.tree.system.Root.Send(c.watchProxy, nil)
		registry.Remove(c.watchProxy)
	}
	watched, _ := registry.Get(other)
	watched.SendSystemMessage(other, &actor.Watch{Watcher: c.watchProxy})
}

// watchProxy watches on an actor's behalf, and drops the news if that actor has itself stopped. Otherwise the news
// would be a dead letter in the host's log, each time that a tree stops.
type watchProxy struct {
	registry *actor.ProcessRegistryValue
	owner    *actor.PID
}

func (l watchProxy) SendSystemMessage(_ *actor.PID, terminated any) {
	if owner, alive := l.registry.GetLocal(l.owner.Id); alive {
		owner.SendSystemMessage(l.owner, terminated)
	}
}

func (watchProxy) SendUserMessage(*actor.PID, any) {}
func (watchProxy) Stop(*actor.PID)                 {}
