package driver

import (
	"context"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// Forwarder leads connections to the published ports of a node on to tasks, and answers for the names
// of services. It is safe for concurrent use, and only the methods that take a context block.
type Forwarder interface {
	// SetRoutes replaces what is known of the cluster's services. The routes are complete, and must not be
	// changed. Node is the ID of this one.
	SetRoutes(node uint64, routes *plumbing.Routes)
	// Listen opens the sockets that the routes call for, closes the others, and says what is unusual.
	// It is called again for as long as it reports problems.
	Listen(ctx context.Context) *plumbing.Forwarding

	// SetReady says whether a task of this node is fit for connections. The first call makes it known.
	SetReady(task *messages.Task, fit bool)
	// Drain refuses new connections to a known task, whatever is offered later, and returns when the
	// open ones have closed or ctx ends. It leaves them open.
	Drain(ctx context.Context, task uint64)
	// Forget makes a task unknown again.
	Forget(task uint64)
}
