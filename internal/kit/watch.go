package kit

import "github.com/asynkron/protoactor-go/actor"

// Watch has *actor.Terminated delivered when the other actor ends.
func (c *Context) Watch(other *actor.PID) {
	registry := c.tree.system.ProcessRegistry
	if other.Address != c.self.Address {
		c.raw.Watch(other)
		return
	}
	if c.lookout == nil {
		// A PID keeps the process that it first finds, so this one needs no name from then on.
		c.lookout, _ = registry.Add(lookout{registry, c.self}, c.self.Id+"#lookout")
		c.tree.system.Root.Send(c.lookout, nil)
		registry.Remove(c.lookout)
	}
	watched, _ := registry.Get(other)
	watched.SendSystemMessage(other, &actor.Watch{Watcher: c.lookout})
}

// lookout watches on an actor's behalf. News for one that has itself stopped would be a dead letter in
// the host's log, each time that a tree stops.
type lookout struct {
	registry *actor.ProcessRegistryValue
	owner    *actor.PID
}

func (l lookout) SendSystemMessage(_ *actor.PID, terminated any) {
	if owner, alive := l.registry.GetLocal(l.owner.Id); alive {
		owner.SendSystemMessage(l.owner, terminated)
	}
}

func (lookout) SendUserMessage(*actor.PID, any) {}
func (lookout) Stop(*actor.PID)                 {}
