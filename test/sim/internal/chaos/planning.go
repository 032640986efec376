package chaos

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"
)

// A turn takes no time here, so nothing could be committed between a planner's look at the registry and
// its answer. On real threads that is the longest such gap, and the one in which a wake-up can be lost.

// ponder holds back the answers that planners give at once. An answer reaches its mailbox through the
// system's root, and is the only thing that does in such a turn.
func (c *cluster) ponder(send actor.SenderFunc) actor.SenderFunc {
	return func(from actor.SenderContext, to *actor.PID, envelope *actor.MessageEnvelope) {
		p := c.planning
		c.planning = nil
		if p == nil || p.sluggish == 0 && !c.oneIn(4) {
			send(from, to, envelope)
			return
		}
		limit := 20 * time.Millisecond
		if p.sluggish > 0 {
			limit *= 20
		}
		c.world.AfterFunc(c.upTo(limit), func() { send(from, to, envelope) })
	}
}
