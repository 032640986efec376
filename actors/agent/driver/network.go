package driver

import "net/netip"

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
