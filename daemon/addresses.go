package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/troupe/troupe/internal/machine"
)

// DefaultListen is where the API is served unless another address is given.
const DefaultListen = "127.0.0.1:4848"

const loopback = "127.0.0.1"

var errNoAddress = errors.New("this server listens on every address, and has none yet that others might reach it by: " +
	"wait for the network, or give --advertise")

// Addresses are as the user gave them. An agent has only Advertise.
type Addresses struct {
	// Listen is the API's. PeerListen is etcd's, by default at the next port.
	Listen     string `json:"listen,omitempty"`
	PeerListen string `json:"peer_listen,omitempty"`
	// Advertise is how other machines reach this one: a host, with the API's port if that differs.
	Advertise string `json:"advertise,omitempty"`
}

// ParseAdvertise checks a HOST or HOST:PORT that other machines are to dial.
func ParseAdvertise(text string) (string, error) {
	host := hostOf(text)
	if _, port, err := net.SplitHostPort(text); err == nil {
		if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
			return "", errors.New("its port must be from 1 to 65535")
		}
	}
	if _, err := netip.ParseAddr(host); isUnspecified(host) || err != nil && host != machine.ValidName(host) {
		return "", errors.New("it must be a name or an address by which other machines reach this one")
	}
	return text, nil
}

// advertised returns the address of the API for other machines, given this machine's own addresses.
func advertised(given Addresses, port int, own []string) (string, error) {
	if _, _, err := net.SplitHostPort(given.Advertise); err == nil {
		return given.Advertise, nil
	}
	host := cmp.Or(hostOf(given.Advertise), hostOf(given.Listen))
	switch {
	case !isUnspecified(host):
		return joinPort(host, port), nil
	case len(own) == 1:
		return joinPort(own[0], port), nil
	case len(own) == 0:
		return "", errNoAddress
	}
	return "", fmt.Errorf("this server listens on every address, and has %d that others might reach it by %v: "+
		"give --advertise", len(own), own)
}

// agentAddress returns the host by which others reach an agent's tasks, or nothing if that is not clear.
func agentAddress(advertise string, servers, own []string) string {
	isRemote := func(server string) bool { return !net.ParseIP(hostOf(server)).IsLoopback() }
	switch {
	case advertise != "":
		return hostOf(advertise)
	case !slices.ContainsFunc(servers, isRemote):
		return loopback
	case len(own) == 1:
		return own[0]
	}
	return ""
}

// ownAddresses lists this machine's IPv4 addresses, or failing that its IPv6 ones, without loopback.
func ownAddresses() []string {
	var four, six []string
	interfaces, _ := net.Interfaces() // Without any, the user is asked.
	for _, each := range interfaces {
		addresses, _ := each.Addrs()
		for _, address := range addresses {
			network, ok := address.(*net.IPNet)
			switch {
			case !ok || each.Flags&net.FlagRunning == 0 || !network.IP.IsGlobalUnicast():
			case network.IP.To4() != nil:
				four = append(four, network.IP.String())
			default:
				six = append(six, network.IP.String())
			}
		}
	}
	if len(four) > 0 {
		return four
	}
	return six
}

func isUnspecified(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }

// hostOf takes an address with or without a port.
func hostOf(address string) string {
	if host, _, err := net.SplitHostPort(address); err == nil {
		return host
	}
	return strings.Trim(address, "[]")
}

func joinPort(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }

// ports are those that a server last had.
type ports struct {
	API  int `json:"api"`
	Peer int `json:"peer,omitempty"`
}

// listen takes a server's ports, and works out the addresses by which others know them.
func (s *server) listen(before ports) (err error) {
	given := s.config.Addresses
	given.Listen = cmp.Or(given.Listen, DefaultListen)
	if s.listener, err = bind("--listen", given.Listen, before.API); err != nil {
		return err
	}
	s.onClose(func() error {
		_ = s.listener.Close() // The HTTP server has closed it already, if it got that far.
		s.releasePeerPort()
		return nil
	})
	s.address, err = advertised(given, portOf(s.listener), ownAddresses())
	if s.config.Role == Dev {
		if err != nil {
			s.address = joinPort(loopback, portOf(s.listener))
		}
		return nil
	}
	if err != nil || s.config.Etcd.outside() {
		return err
	}
	return s.listenForPeers(given, before.Peer)
}

// listenForPeers takes the port of the embedded etcd, which by default follows the API's.
func (s *server) listenForPeers(given Addresses, known int) (err error) {
	host, port, _ := net.SplitHostPort(given.Listen)
	next := 0
	if port != "0" {
		next = portOf(s.listener) + 1
	}
	given.PeerListen = cmp.Or(given.PeerListen, joinPort(host, next))
	if s.peerListener, err = bind("--peer-listen", given.PeerListen, known); err != nil {
		return err
	}
	peerHost := hostOf(given.PeerListen)
	s.peerListen = joinPort(peerHost, portOf(s.peerListener))
	if isUnspecified(peerHost) || peerHost == host {
		peerHost = hostOf(s.address)
	}
	s.peerAddress = joinPort(peerHost, portOf(s.peerListener))
	return nil
}

func (s *server) ports() ports {
	bound := ports{API: portOf(s.listener)}
	if s.peerListener != nil {
		bound.Peer = portOf(s.peerListener)
	}
	return bound
}

// releasePeerPort frees the port that was held for etcd.
func (s *server) releasePeerPort() {
	if s.peerListener != nil {
		_ = s.peerListener.Close()
	}
}

// localAddress is where a client on this machine finds the API.
func (s *server) localAddress() string {
	if address := s.listener.Addr().String(); !isUnspecified(hostOf(address)) {
		return address
	}
	return joinPort(loopback, portOf(s.listener))
}

// bind listens at the address that a flag gave. If any port will do, it prefers the one that others already know.
func bind(flag, address string, known int) (net.Listener, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, fmt.Errorf("%s takes HOST:PORT, such as %s, not %q", flag, DefaultListen, address)
	}
	if port == "0" && known != 0 {
		if listener, err := net.Listen("tcp", joinPort(host, known)); err == nil {
			return listener, nil
		}
	}
	listener, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("the address %s is in use: stop what listens there, or give %s another", address, flag)
	}
	if errors.Is(err, syscall.EADDRNOTAVAIL) {
		return nil, fmt.Errorf("this machine lacks the address of %s: wait for the network, or give another: %w",
			flag, err)
	}
	return listener, err
}

func portOf(listener net.Listener) int { return listener.Addr().(*net.TCPAddr).Port }
