// Package forward is a node's forwarder and DNS.
//
// A connection to a published port goes to a task of this node if one is fit, and otherwise through the
// relay of another node, over mutual TLS. The node that runs a task has the last word on it: it takes or
// refuses a connection before any of its bytes are sent, so stale routes cost only another try.
//
// Until a route or a bridge calls for a socket, the forwarder has none, and no goroutine.
package forward

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// The ports of a node that is told no others.
const (
	DefaultRelayPort = 4850
	DefaultDNSPort   = 4853
)

const (
	tcp = messages.Protocol_PROTOCOL_TCP
	udp = messages.Protocol_PROTOCOL_UDP
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// Config holds the user's choices, all of which are optional.
type Config struct {
	// Address takes the place of all addresses for public ports. If it is a loopback address, it takes
	// the place of 127.0.0.1 too.
	Address netip.Addr
	// RelayPort is by default DefaultRelayPort, or if that is taken, any.
	RelayPort uint16
	DNSPort   uint16
}

// Identity says how a node is known to the others.
type Identity struct {
	// Host is the node's address. If it is empty, the forwarder takes the one that leads to Servers.
	Host    string
	Servers []string
	// Member returns the key and the certificate of the node with that ID, which is this one.
	Member func(node uint64) (*pki.Member, error)
}

// Forwarder is a driver.Forwarder and a driver.Network.
type Forwarder struct {
	config Config
	log    hclog.Logger
	self   Identity
	table  atomic.Pointer[table]

	life    context.Context
	end     context.CancelFunc
	workers sync.WaitGroup

	gates   gates
	sockets sockets
	peers   peers
	// Each has room of its own, so that strangers cannot shut out the cluster.
	public, cluster, relayed room

	// resolvers returns the host's, as host:port. bridgeDNSPort is 53, outside tests.
	resolvers     func() ([]string, error)
	bridgeDNSPort uint16
	patience      time.Duration
}

// New returns a forwarder that knows no routes.
func New(config Config, log hclog.Logger) *Forwarder {
	f := &Forwarder{config: config, log: log, resolvers: hostResolvers, bridgeDNSPort: 53, patience: patience}
	f.life, f.end = context.WithCancel(context.Background())
	f.table.Store(&table{replaced: make(chan struct{})})
	return f
}

var _ interface {
	driver.Forwarder
	driver.Network
} = (*Forwarder)(nil)

// SetIdentity says who the node is. It must come before the first Route.
func (f *Forwarder) SetIdentity(self Identity) { f.self = self }

// Close closes every socket, and every connection that is being forwarded.
func (f *Forwarder) Close() error {
	f.end()
	f.Listen(f.life)
	f.workers.Wait()
	return nil
}

// local is where this machine reaches published ports and DNS.
func (f *Forwarder) local() netip.Addr {
	if f.config.Address.IsLoopback() {
		return f.config.Address
	}
	return loopback
}

// table is the routes at one moment. It is never changed.
type table struct {
	node      uint64
	strangers *plumbing.RemovedNodes
	services  map[uint64]*service
	ports     map[socket]destination
	// names is by NAME.NAMESPACE, in lower case.
	names map[string]*service
	// replaced is closed once there is a newer table.
	replaced chan struct{}
}

type service struct {
	*plumbing.Route
	// emptySince is when it was last seen to have an endpoint, or was new, if it has none now.
	emptySince time.Time
}

// socket is a port number of one protocol.
type socket struct {
	number   uint16
	protocol messages.Protocol
}

// destination is where a published port leads.
type destination struct {
	*service
	port *messages.PublishedPort
}

var errWithdrawn = errors.New("the port is published no more")

// SetRoutes replaces the routes.
func (f *Forwarder) SetRoutes(node uint64, routes *plumbing.Routes) {
	old := f.table.Load()
	next := &table{
		node: node, strangers: routes.RemovedNodes, replaced: make(chan struct{}), ports: make(map[socket]destination, len(old.ports)),
		services: make(map[uint64]*service, len(routes.Routes)), names: make(map[string]*service, len(routes.Routes)),
	}
	for _, route := range routes.Routes {
		s := &service{Route: route}
		if len(route.Endpoints) == 0 {
			s.emptySince = time.Now()
			if was := old.services[route.Service]; was != nil && len(was.Endpoints) == 0 {
				s.emptySince = was.emptySince
			}
		}
		next.services[route.Service] = s
		// Names may have dots and capitals, so two can come to the same. The older service has it.
		if name := strings.ToLower(route.Name + "." + route.Namespace); next.names[name] == nil {
			next.names[name] = s
		}
		for _, port := range route.Published {
			next.ports[socket{uint16(port.Number), port.Protocol}] = destination{s, port}
		}
	}
	close(f.table.Swap(next).replaced)
}
