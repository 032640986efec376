package forward

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/network/nameserver"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// sockets keeps the open sockets as the routes and the bridges would have them.
type sockets struct {
	mutex   sync.Mutex
	bridges map[netip.Addr]driver.Bridge
	open    map[binding]io.Closer
	failed  map[binding]string
	// relay is open while any port is published. It stays at the port that it first had.
	relay              net.Listener
	host, relayProblem string
	relayPort          uint16
	// own holds the sockets at which 127.0.0.1 leads to this forwarder.
	own atomic.Pointer[map[socket]bool]
}

// binding is one socket, and what is served there to whom.
type binding struct {
	socket
	// address is not valid for all of the machine's.
	address netip.Addr
	from    clientRange
	dns     bool
}

// clientRange is the addresses that a socket answers. The zero value is everyone.
//
// Binding to a bridge's address is not enough, since Linux takes a packet for any of its addresses on
// any interface.
type clientRange struct{ netip.Prefix }

var thisMachine = clientRange{netip.MustParsePrefix("127.0.0.0/8")}

func (a clientRange) has(client net.Addr) bool {
	from, ok := client.(interface{ AddrPort() netip.AddrPort })
	return !a.IsValid() || ok && a.Contains(from.AddrPort().Addr().Unmap())
}

func (b binding) bridged() bool { return b.from.IsValid() && b.from != thisMachine }

func (b binding) String() string {
	if !b.address.IsValid() {
		return ":" + strconv.Itoa(int(b.number))
	}
	return netip.AddrPortFrom(b.address, b.number).String()
}

func (b binding) compare(o binding) int {
	return cmp.Or(cmp.Compare(b.number, o.number), cmp.Compare(b.protocol, o.protocol), b.address.Compare(o.address))
}

func (s *sockets) onLoopback(port socket) bool {
	own := s.own.Load()
	return own != nil && (*own)[port]
}

// Attach serves DNS and every published port on a bridge. It fails only if DNS cannot be served.
func (f *Forwarder) Attach(bridge driver.Bridge) error {
	if !bridge.Subnet.Contains(bridge.Gateway) {
		return fmt.Errorf("the gateway %s is not in the subnet %s", bridge.Gateway, bridge.Subnet)
	}
	s := &f.sockets
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.bridges[bridge.Gateway] != bridge || len(s.failed) > 0 {
		s.bridges[bridge.Gateway] = bridge
		f.converge()
	}
	var failures []error
	for _, b := range slices.SortedFunc(maps.Keys(s.failed), binding.compare) {
		if b.dns && b.address == bridge.Gateway {
			failures = append(failures, errors.New("this node "+s.failed[b]))
		}
	}
	return errors.Join(failures...)
}

// Detach stops serving a bridge.
func (f *Forwarder) Detach(gateway netip.Addr) {
	f.sockets.mutex.Lock()
	defer f.sockets.mutex.Unlock()
	delete(f.sockets.bridges, gateway)
	f.converge()
}

// Listen opens and closes sockets as the routes call for, and says what is unusual.
func (f *Forwarder) Listen(ctx context.Context) *plumbing.Forwarding {
	s := &f.sockets
	s.mutex.Lock()
	defer s.mutex.Unlock()
	f.converge()
	f.convergeRelay(ctx)

	report := &plumbing.Forwarding{Host: s.host}
	if s.relay != nil && s.relayPort != DefaultRelayPort {
		report.RelayPort = uint32(s.relayPort)
	}
	if s.relayProblem != "" {
		report.Problems = append(report.Problems, &plumbing.PortProblem{Reason: s.relayProblem})
	}
	for _, b := range slices.SortedFunc(maps.Keys(s.failed), binding.compare) {
		problem := &plumbing.PortProblem{Reason: s.failed[b]}
		if !b.dns {
			problem.Number, problem.Protocol = uint32(b.number), b.protocol
		}
		same := func(p *plumbing.PortProblem) bool { return p.Reason == problem.Reason }
		if !slices.ContainsFunc(report.Problems, same) {
			report.Problems = append(report.Problems, problem)
		}
	}
	return report
}

// wanted lists the sockets that should be open. Those of DNS come first, so that no published port takes their place.
func (f *Forwarder) wanted() (wanted []binding) {
	if f.ctx.Err() != nil {
		return nil
	}
	t := f.table.Load()
	onBridges := func(port socket, dns bool) {
		for gateway, bridge := range f.sockets.bridges {
			wanted = append(wanted, binding{port, gateway, clientRange{bridge.Subnet}, dns})
		}
	}
	for _, protocol := range []messages.Protocol{tcp, udp} {
		if len(t.services) > 0 {
			port := socket{cmp.Or(f.config.DNSPort, DefaultDNSPort), protocol}
			wanted = append(wanted, binding{port, f.local(), thisMachine, true})
		}
		onBridges(socket{f.bridgeDNSPort, protocol}, true)
	}
	for port, to := range t.ports {
		if to.port.Public {
			wanted = append(wanted, binding{socket: port, address: f.config.Address})
			if !f.config.Address.IsValid() {
				continue
			}
		}
		if !to.port.Public || f.config.Address != f.local() {
			wanted = append(wanted, binding{socket: port, address: f.local(), from: thisMachine})
		}
		onBridges(port, false)
	}
	return wanted
}

// converge closes sockets before it opens any, since a port whose scope has changed is in its own way.
func (f *Forwarder) converge() {
	s, wanted := &f.sockets, f.wanted()
	unwanted := maps.Clone(s.open)
	for _, b := range wanted {
		delete(unwanted, b)
	}
	for b, open := range unwanted {
		_ = open.Close()
		delete(s.open, b)
	}
	failed, own := make(map[binding]string), make(map[socket]bool)
	for _, b := range wanted {
		if s.open[b] == nil {
			open, err := f.bind(b)
			if err != nil {
				failed[b] = b.describeFailure(err)
				if failed[b] != s.failed[b] {
					f.log.Warn("this node " + failed[b])
				}
				continue
			}
			s.open[b] = open
		}
		own[b.socket] = own[b.socket] || !b.address.IsValid() || b.address == loopback
	}
	s.failed = failed
	s.own.Store(&own)
}

func (b binding) describeFailure(err error) string {
	switch {
	case b.dns && b.bridged():
		return fmt.Sprintf("cannot answer its containers' DNS on %s: %s", b, reasonOf(err))
	case b.dns:
		return fmt.Sprintf("cannot answer DNS on %s: %s (see --dns-port)", b, reasonOf(err))
	}
	return fmt.Sprintf("cannot forward %s/%s: %s", b, b.protocol.Text(), reasonOf(err))
}

func reasonOf(err error) string {
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return "another program listens there"
	case errors.Is(err, syscall.EACCES):
		return "a port below 1024 needs root, or the capability CAP_NET_BIND_SERVICE"
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return "the machine has no such address"
	}
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		err = failure.Err
	}
	return err.Error()
}

func (f *Forwarder) bind(b binding) (io.Closer, error) {
	var config net.ListenConfig
	// Multipath sockets cannot be spliced everywhere, and gain nothing here.
	config.SetMultipathTCP(false)
	limit := f.cluster
	if b.bridged() {
		config.Control = onlyOnInterfaceOf(b.address)
	} else if !b.from.IsValid() {
		limit = f.public
	}

	// A name server ends once its socket is closed and its clients have gone, which Close need not wait for.
	if b.protocol == udp {
		conn, err := config.ListenPacket(f.ctx, "udp", b.String())
		switch {
		case err != nil:
			return nil, err
		case b.dns:
			go f.nameServer(b).ServeUDP(f.ctx, conn, b.from.has)
		default:
			f.workers.Go(func() { f.forwardUDP(conn.(*net.UDPConn), b, limit) })
		}
		return conn, nil
	}
	listener, err := config.Listen(f.ctx, "tcp", b.String())
	switch {
	case err != nil:
		return nil, err
	case b.dns:
		go f.nameServer(b).ServeTCP(f.ctx, filteredListener{listener, b.from})
	default:
		f.workers.Go(func() { f.forwardTCP(filteredListener{listener, b.from}, b.socket, limit) })
	}
	return listener, nil
}

func (f *Forwarder) nameServer(b binding) *nameserver.Server {
	zone := func() *nameserver.Zone { return f.table.Load().zone }
	server := &nameserver.Server{Zone: zone, Forwarder: b.address, Log: f.log}
	if b.bridged() {
		server.Resolvers = f.resolvers
	}
	return server
}

// filteredListener resets the connections that come from outside a range.
type filteredListener struct {
	net.Listener
	from clientRange
}

func (c filteredListener) Accept() (net.Conn, error) {
	for {
		conn, err := c.Listener.Accept()
		if err != nil || c.from.has(conn.RemoteAddr()) {
			return conn, err
		}
		reset(conn)
	}
}
