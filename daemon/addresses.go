package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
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

// ports are those that a server last had.
type ports struct {
	API  int `json:"api"`
	Peer int `json:"peer,omitempty"`
}

// listen takes a server's ports, and works out the addresses by which others know them.
func (d *Daemon) listen(before ports) (s *server, err error) {
	s = &server{Daemon: d}
	given := d.config.Addresses
	given.Listen = cmp.Or(given.Listen, DefaultListen)
	if s.listener, err = bind("--listen", given.Listen, before.API); err != nil {
		return nil, err
	}
	d.onClose(func() error {
		// The HTTP server has closed it already, if it got that far.
		_ = s.listener.Close()
		s.releasePeerPort()
		return nil
	})
	s.address, err = advertised(given, portOf(s.listener), ownAddresses())
	if d.config.Role == Dev && err != nil {
		s.address, err = joinPort(loopback, portOf(s.listener)), nil
	}
	if err != nil || d.config.Role == Dev || d.config.Etcd.outside() {
		return s, err
	}

	host, port, _ := net.SplitHostPort(given.Listen)
	next := 0
	if port != "0" {
		next = portOf(s.listener) + 1
	}
	given.PeerListen = cmp.Or(given.PeerListen, joinPort(host, next))
	if s.peerListener, err = bind("--peer-listen", given.PeerListen, before.Peer); err != nil {
		return nil, err
	}
	peerHost := hostOf(given.PeerListen)
	s.peerListen = joinPort(peerHost, portOf(s.peerListener))
	if everywhere(peerHost) || peerHost == host {
		peerHost = hostOf(s.address)
	}
	s.peerAddress = joinPort(peerHost, portOf(s.peerListener))
	return s, nil
}

func (s *server) ports() ports {
	taken := ports{API: portOf(s.listener)}
	if s.peerListener != nil {
		taken.Peer = portOf(s.peerListener)
	}
	return taken
}

// releasePeerPort frees the port that was held for etcd.
func (s *server) releasePeerPort() {
	if s.peerListener != nil {
		_ = s.peerListener.Close()
	}
}

// bind prefers, when any port will do, the one that others already know.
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
		return nil, fmt.Errorf("this machine lacks the address of %s: wait for the network, or give another: %w", flag, err)
	}
	return listener, err
}

// advertised returns the address of the API for other machines. Own are this machine's addresses.
func advertised(given Addresses, port int, own []string) (string, error) {
	if _, _, err := net.SplitHostPort(given.Advertise); err == nil {
		return given.Advertise, nil
	}
	host := cmp.Or(hostOf(given.Advertise), hostOf(given.Listen))
	switch {
	case !everywhere(host):
		return joinPort(host, port), nil
	case len(own) == 1:
		return joinPort(own[0], port), nil
	case len(own) == 0:
		return "", errNoAddress
	}
	return "", fmt.Errorf("this server listens on every address, and has %d that others might reach it by %v: give --advertise", len(own), own)
}

// ParseAdvertise checks a HOST or HOST:PORT that other machines are to dial.
func ParseAdvertise(text string) (string, error) {
	host := hostOf(text)
	if _, port, err := net.SplitHostPort(text); err == nil {
		if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
			return "", errors.New("its port must be from 1 to 65535")
		}
	}
	if _, err := netip.ParseAddr(host); everywhere(host) || err != nil && host != machine.ValidName(host) {
		return "", errors.New("it must be a name or an address by which other machines reach this one")
	}
	return text, nil
}

// ownAddresses lists this machine's IPv4 addresses, or failing that its IPv6 ones, without loopback.
func ownAddresses() []string {
	var four, six []string
	interfaces, _ := net.Interfaces() // Without any, the user is asked.
	for _, each := range interfaces {
		addresses, _ := each.Addrs()
		for _, address := range addresses {
			switch network, ok := address.(*net.IPNet); {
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

// hosts are the names by which another server, or a client such as curl, may call this one.
func (s *server) hosts() []string {
	hosts := []string{s.address, s.peerAddress, s.listener.Addr().String()}
	own, _ := os.Hostname()
	for _, host := range []string{hostOf(s.config.Listen), own} {
		// A certificate cannot hold a name that is not ASCII.
		if host != "" && host == machine.ValidName(host) {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

// localAddress is where a client on this machine finds the API.
func (s *server) localAddress() string {
	if address := s.listener.Addr().String(); !everywhere(hostOf(address)) {
		return address
	}
	return joinPort(loopback, portOf(s.listener))
}

// othersAmong leaves this server's own addresses out of a token's, where they are if it replaces a
// server at the same address. Its port is bound, but answers nothing until it has joined.
func (s *server) othersAmong(addresses []string) ([]string, error) {
	others := slices.DeleteFunc(slices.Clone(addresses), func(address string) bool {
		return address == s.address || address == s.localAddress()
	})
	if len(others) == 0 && len(addresses) > 0 {
		return nil, fmt.Errorf("the token names no other server, only this one's own address %s: make a new one with "+
			"`troupe token create --role server`, or if no server is left, use `troupe restore`", addresses[0])
	}
	return others, nil
}

func everywhere(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }

// hostOf takes an address with or without a port.
func hostOf(address string) string {
	if host, _, err := net.SplitHostPort(address); err == nil {
		return host
	}
	return strings.Trim(address, "[]")
}

func portOf(listener net.Listener) int { return listener.Addr().(*net.TCPAddr).Port }

func joinPort(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }
