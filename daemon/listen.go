package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"syscall"
)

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
		return nil, fmt.Errorf("this machine lacks the address of %s: wait for the network, or give another: "+
			"%w", flag, err)
	}
	return listener, err
}

func portOf(listener net.Listener) int { return listener.Addr().(*net.TCPAddr).Port }
