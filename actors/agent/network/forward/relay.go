package forward

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// A relayed connection is one TLS stream. The caller sends a request, and the relay answers with one
// byte once it has connected to the task, or will not. Then come the connection's bytes, or for UDP its
// datagrams, each after two bytes of length.
const (
	relayProtocol = "troupe-relay/1"
	taken         = 1
	refused       = 0

	// handshakeTimeout covers the TLS handshake, the request and the answer.
	handshakeTimeout = dialTimeout + time.Second
	// avoidTime is how long a node that did not answer is tried only after the others. Its next failure is logged only
	// if the last is forgetTime ago.
	avoidTime, forgetTime = 10 * time.Second, 70 * time.Second
	keptSessions          = 256
)

type relayRequest struct {
	Task     uint64
	Port     uint16
	Protocol uint8
}

// peers is what this node remembers of the others' relays.
type peers struct {
	sessions tls.ClientSessionCache
	mutex    sync.Mutex
	failedAt map[uint64]time.Time
}

func (p *peers) failedLately(node uint64) bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return time.Since(p.failedAt[node]) < avoidTime
}

// record notes whether a node answered, and reports whether this is a failure to log.
func (p *peers) record(node uint64, answered bool) (firstFailure bool) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if answered {
		delete(p.failedAt, node)
		return false
	}
	maps.DeleteFunc(p.failedAt, func(_ uint64, at time.Time) bool { return time.Since(at) > forgetTime })
	_, known := p.failedAt[node]
	p.failedAt[node] = time.Now()
	return !known
}

func (f *Forwarder) relayTLS(accept func(node uint64) error) *tls.Config {
	config := pki.NodeTLS(func() (*pki.Member, error) { return f.self.Member(f.table.Load().node) }, accept)
	config.NextProtos = []string{relayProtocol}
	return config
}

// dialRelay connects to a task of another node.
func (f *Forwarder) dialRelay(to *plumbing.Endpoint, port socket) (*taskConn, error) {
	address := net.JoinHostPort(to.Host, strconv.Itoa(int(cmp.Or(to.RelayPort, DefaultRelayPort))))
	conn, err := f.handshake(to, address, relayRequest{to.Task, port.number, uint8(port.protocol)})
	firstFailure := f.peers.record(to.Node, err == nil || errors.Is(err, errNotReady))
	if firstFailure && f.ctx.Err() == nil {
		f.log.Warn("cannot reach another node's relay, and tries the others first", "address", address, "reason", err)
	}
	if err != nil {
		return nil, fmt.Errorf("the relay at %s: %w", address, err)
	}
	return &taskConn{Conn: conn, id: to.Task}, nil
}

func (f *Forwarder) handshake(to *plumbing.Endpoint, address string, request relayRequest) (net.Conn, error) {
	if to.Host == "" {
		return nil, errors.New("its node has no address: start its agent with --advertise")
	}
	raw, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(f.ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(f.ctx, func() { reset(raw) })()
	config := f.relayTLS(func(node uint64) error {
		if node != to.Node {
			return errors.New("another node answers there")
		}
		return nil
	})
	// The name is only the key of the session.
	config.ServerName = "node-" + strconv.FormatUint(to.Node, 10)
	config.ClientSessionCache = f.peers.sessions
	conn, answer := tls.Client(raw, config), []byte{refused}
	_ = conn.SetDeadline(time.Now().Add(handshakeTimeout))
	if err = binary.Write(conn, binary.BigEndian, request); err == nil {
		_, err = io.ReadFull(conn, answer)
	}
	if err == nil && answer[0] != taken {
		err = errNotReady
	}
	if err != nil {
		reset(raw)
		return nil, err
	}
	return conn, conn.SetDeadline(time.Time{})
}

// serveRelay leads other nodes' connections to this node's tasks, and never on to a third.
func (f *Forwarder) serveRelay(listener net.Listener) {
	config := f.relayTLS(func(node uint64) error {
		if f.table.Load().removedNodes.Has(node) {
			return errors.New("its node was removed")
		}
		return nil
	})
	f.accept(listener, f.relayed, func(raw net.Conn) {
		conn, request := tls.Server(raw, config), relayRequest{}
		_ = conn.SetDeadline(time.Now().Add(handshakeTimeout))
		if err := binary.Read(conn, binary.BigEndian, &request); err != nil {
			f.log.Debug("refused a connection to the relay", "from", raw.RemoteAddr().String(), "reason", err)
			return
		}
		task, err := f.openRequested(request)
		if err != nil {
			_, _ = conn.Write([]byte{refused})
			return
		}
		_ = conn.SetDeadline(time.Time{})
		_, err = conn.Write([]byte{taken})
		switch {
		case err != nil:
			task.Close()
		case request.Protocol == uint8(udp):
			joinDatagrams(&taskConn{Conn: conn}, task)
		default:
			f.join(conn, task)
		}
	})
}

// openRequested opens only what is published. Another port of the task may be meant for its node alone.
func (f *Forwarder) openRequested(request relayRequest) (*taskConn, error) {
	b, port := f.backends.findReady(request.Task), socket{request.Port, messages.Protocol(request.Protocol)}
	if b == nil {
		return nil, errNotReady
	}
	s := f.table.Load().services[b.service]
	leadsThere := func(published *messages.PublishedPort) bool {
		return destination{s, published}.among(b.ports) == port
	}
	if s == nil || !slices.ContainsFunc(s.Published, leadsThere) {
		return nil, errWithdrawn
	}
	return f.dialBackend(b, port)
}

// convergeRelay opens the relay while any port is published. The caller holds the mutex of the sockets.
func (f *Forwarder) convergeRelay(ctx context.Context) {
	s, t := &f.sockets, f.table.Load()
	if f.self.Host == "" && s.host == "" && len(t.services) > 0 {
		s.host = hostTowards(ctx, f.self.Servers)
	}
	var problem string
	switch wanted := len(t.ports) > 0 && f.ctx.Err() == nil; {
	case !wanted && s.relay != nil:
		_ = s.relay.Close()
		s.relay = nil
	case wanted && s.relay == nil:
		listener, err := f.bindRelay(cmp.Or(f.self.Host, s.host))
		if err != nil {
			problem = "cannot take other nodes' connections to its tasks: " + err.Error()
			if problem != s.relayProblem {
				f.log.Warn("this node " + problem)
			}
			break
		}
		s.relay = listener
		s.relayPort = uint16(listener.Addr().(*net.TCPAddr).Port)
		f.log.Info("taking other nodes' connections to published ports", "address", listener.Addr().String())
		f.workers.Go(func() { f.serveRelay(listener) })
	}
	s.relayProblem = problem
}

func (f *Forwarder) bindRelay(host string) (net.Listener, error) {
	if host == "" {
		return nil, errors.New("its address is not clear (see --advertise)")
	}
	// A name may mean another address here than elsewhere, and an address may be that of a NAT.
	address, _ := netip.ParseAddr(host)
	if host == "localhost" {
		address = loopback
	}
	port := socket{cmp.Or(f.config.RelayPort, f.sockets.relayPort, DefaultRelayPort), tcp}
	b := binding{socket: port, address: address}
	listener, err := net.Listen("tcp", b.String())
	if errors.Is(err, syscall.EADDRNOTAVAIL) && !address.IsLoopback() {
		b.address = netip.Addr{}
		listener, err = net.Listen("tcp", b.String())
	}
	if errors.Is(err, syscall.EADDRINUSE) && f.config.RelayPort == 0 {
		b.number = 0
		listener, err = net.Listen("tcp", b.String())
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %s (see --relay-port)", b, reasonOf(err))
	}
	return listener, nil
}

// hostTowards returns the address of this machine from which it calls a server. It sends nothing.
func hostTowards(ctx context.Context, servers []string) string {
	for _, server := range servers {
		if conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "udp", server); err == nil {
			from := conn.LocalAddr().(*net.UDPAddr).IP
			_ = conn.Close()
			if !from.IsLoopback() {
				return from.String()
			}
		}
	}
	return ""
}
