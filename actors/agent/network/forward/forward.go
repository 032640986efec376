// Package forward is a node's forwarder: it leads connections to published ports on to tasks.
//
// A connection goes to a task of this node if one is ready, and otherwise through the relay of another node, over
// mutual TLS. The node that runs a task takes or refuses a connection before any of its bytes are sent, so stale routes
// cost only another try. Until a route or a bridge calls for a socket, the forwarder has none, and no goroutine.
//
// sockets.go opens the sockets, those of the name server too. A connection then goes from tcp.go or udp.go through
// connect.go, which chooses a task, to backends.go or relay.go.
package forward

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/network/nameserver"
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

	// ctx ends with Close, which waits for the workers.
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	backends backends
	sockets  sockets
	peers    peers
	// Each kind of connection has its own limit, so that the public cannot shut out the cluster.
	public, cluster, relayed *connLimit

	// Tests change these.
	resolvers     func() ([]string, error)
	bridgeDNSPort uint16
	endpointWait  time.Duration
}

// New returns a forwarder that knows no routes.
func New(config Config, log hclog.Logger) *Forwarder {
	f := &Forwarder{
		config: config, log: log, public: newConnLimit(log), cluster: newConnLimit(log), relayed: newConnLimit(log),
		backends:  backends{byTask: map[uint64]*backend{}, byService: map[uint64][]*backend{}},
		sockets:   sockets{bridges: map[netip.Addr]driver.Bridge{}, open: map[binding]io.Closer{}},
		peers:     peers{failedAt: map[uint64]time.Time{}, sessions: tls.NewLRUClientSessionCache(keptSessions)},
		resolvers: nameserver.HostResolvers, bridgeDNSPort: 53, endpointWait: endpointWait,
	}
	f.ctx, f.cancel = context.WithCancel(context.Background())
	f.table.Store(&table{zone: &nameserver.Zone{}, replaced: make(chan struct{})})
	return f
}

var _ interface {
	driver.Forwarder
	driver.Network
} = (*Forwarder)(nil)

// SetIdentity says who the node is. It must come before the first SetRoutes.
func (f *Forwarder) SetIdentity(self Identity) { f.self = self }

// Close closes every socket, and every connection that is being forwarded.
func (f *Forwarder) Close() error {
	f.cancel()
	f.Listen(f.ctx)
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
	node         uint64
	removedNodes *plumbing.RemovedNodes
	services     map[uint64]*service
	ports        map[socket]destination
	zone         *nameserver.Zone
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

// among returns the port of a task that the published one leads to. Its number is zero if the task has none.
func (d destination) among(ports []*messages.Port) socket {
	return socket{uint16(messages.PortNamed(ports, d.port.Name)), d.port.Protocol}
}

var errWithdrawn = errors.New("the port is published no more")

// SetRoutes implements [driver.Forwarder].
func (f *Forwarder) SetRoutes(node uint64, routes *plumbing.Routes) {
	old := f.table.Load()
	unready := func(e *plumbing.Endpoint) bool { return e.Node == node && f.backends.findReady(e.Task) == nil }
	next := &table{
		node: node, removedNodes: routes.RemovedNodes, zone: nameserver.NewZone(routes.Routes, unready),
		services: make(map[uint64]*service, len(routes.Routes)), ports: make(map[socket]destination, len(old.ports)),
		replaced: make(chan struct{}),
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
		for _, port := range route.Published {
			next.ports[socket{uint16(port.Number), port.Protocol}] = destination{s, port}
		}
	}
	close(f.table.Swap(next).replaced)
}
