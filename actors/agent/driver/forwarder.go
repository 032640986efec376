package driver

import (
	"context"
	"net/netip"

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

	// SetReady says whether a task of this node is ready for connections. The first call makes it known.
	SetReady(task *messages.Task, ready bool)
	// Drain refuses new connections to a known task, whatever SetReady says later, and returns when the
	// open ones have closed or ctx ends. It leaves them open.
	Drain(ctx context.Context, task uint64)
	// Forget makes a task unknown again.
	Forget(task uint64)
}

// Network is the node's forwarder and DNS, as a driver whose tasks have networks of their own sees
// them. It is safe for concurrent use.
type Network interface {
	// Attach serves a bridge from now on: DNS on port 53 of its gateway, and every published port on
	// the same address. The gateway must be an address of this machine by then. Attaching a bridge again
	// changes nothing, and costs little. It fails only if DNS cannot be served, and the ports are
	// served even so.
	Attach(bridge Bridge) error
	// Detach stops serving the bridge with this gateway.
	Detach(gateway netip.Addr)
}

// Bridge is a private network between a node and its containers of one namespace.
type Bridge struct {
	Namespace string
	// Gateway is the node's address on it.
	Gateway netip.Addr
	// Subnet holds the addresses of the containers. No other is answered.
	Subnet netip.Prefix
}
