package supervisor

import (
	"context"

	"github.com/troupe/troupe/internal/plumbing"
)

// Connected reports whether the agent has a link to the leader now. Its tasks run on without one.
func (a *Agent) Connected(ctx context.Context) bool {
	reply, _ := a.tree.Call(ctx, a.tree.PID("link"), &plumbing.Heartbeat{})
	_, connected := reply.(*plumbing.Heartbeat)
	return connected
}
