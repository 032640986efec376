package supervisor

import (
	"context"

	"github.com/troupe/troupe/messages"
)

// Connected reports whether the agent has a link to the leader now. Its tasks run on without one.
func (a *Agent) Connected(ctx context.Context) bool {
	reply, _ := a.tree.Call(ctx, a.tree.PID("link"), &messages.Heartbeat{})
	_, connected := reply.(*messages.Heartbeat)
	return connected
}
