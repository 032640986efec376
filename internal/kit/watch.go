package kit

import "github.com/asynkron/protoactor-go/actor"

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
