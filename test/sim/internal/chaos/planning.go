package chaos

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"
)

// A turn takes no simulated time, so nothing could be committed between a planner's read of the registry and its
// answer. On real threads that is the longest such gap, and the one in which a wake-up can be lost.

// delayPlans is sender middleware that delays the planners' answers, to open that gap. An answer reaches its mailbox
// through the system's root context, and nothing else does during a planner's turn.
func (c *cluster) delayPlans(send actor.SenderFunc) actor.SenderFunc {
	return func(from actor.SenderContext, to *actor.PID, envelope *actor.MessageEnvelope) {
		p := c.planning
		c.planning = nil
		if p == nil || p.slow == 0 && !c.oneIn(4) {
			send(from, to, envelope)
			return
		}
		limit := 20 * time.Millisecond
		if p.slow > 0 {
			limit *= 20
		}
		c.world.AfterFunc(c.upTo(limit), func() { send(from, to, envelope) })
	}
}
