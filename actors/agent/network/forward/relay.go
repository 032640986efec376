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
	"slices"
	"strconv"
	"sync"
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

	// greetingTime covers the handshake, the request and the answer.
	greetingTime = dialTimeout + time.Second
	// doubtTime is how long a node that did not answer is tried only after the others.
	doubtTime    = 10 * time.Second
	keptSessions = 256
)

type relayRequest struct {
	Task     uint64
	Port     uint16
	Protocol uint8
}

// peers is what this node remembers of the others' relays.
type peers struct {
	mutex    sync.Mutex
	doubts   map[uint64]time.Time
	sessions tls.ClientSessionCache
}

func (p *peers) doubted(node uint64) bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return time.Now().Before(p.doubts[node])
}

// note records whether a node answered, and reports whether its failure is news.
func (p *peers) note(node uint64, answered bool) (news bool) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if answered {
		delete(p.doubts, node)
		return false
	}
	now := time.Now()
	maps.DeleteFunc(p.doubts, func(_ uint64, until time.Time) bool { return now.Sub(until) > time.Minute })
	if p.doubts == nil {
		p.doubts = make(map[uint64]time.Time)
	}
	_, known := p.doubts[node]
	p.doubts[node] = now.Add(doubtTime)
	return !known
}

func (p *peers) sessionCache() tls.ClientSessionCache {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.sessions == nil {
		p.sessions = tls.NewLRUClientSessionCache(keptSessions)
	}
	return p.sessions
}

func (f *Forwarder) relayTLS(accept func(node uint64) error) *tls.Config {
	config := pki.NodeTLS(func() (*pki.Member, error) { return f.self.Member(f.table.Load().node) }, accept)
	config.NextProtos = []string{relayProtocol}
	return config
}

// dialRelay connects to a task of another node.
func (f *Forwarder) dialRelay(to *plumbing.Endpoint, port socket) (*path, error) {
	address := net.JoinHostPort(to.Host, strconv.Itoa(int(cmp.Or(to.RelayPort, DefaultRelayPort))))
	conn, err := f.greet(to, address, relayRequest{Task: to.Task, Port: port.number, Protocol: uint8(port.protocol)})
	if f.life.Err() == nil && f.peers.note(to.Node, err == nil || errors.Is(err, errShut)) {
		f.log.Warn("cannot reach another node's relay, and tries the others first", "address", address, "reason", err)
	}
	if err != nil {
		return nil, fmt.Errorf("the relay at %s: %w", address, err)
	}
	return &path{Conn: conn, task: to.Task}, nil
}

func (f *Forwarder) greet(to *plumbing.Endpoint, address string, request relayRequest) (net.Conn, error) {
	if to.Host == "" {
		return nil, errors.New("its node has no address: start its agent with --advertise")
	}
	raw, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(f.life, "tcp", address)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(f.life, func() { reset(raw) })()
	config := f.relayTLS(func(node uint64) error {
		if node != to.Node {
			return errors.New("another node answers there")
		}
		return nil
	})
	// The name is only the key of the session.
	config.ServerName, config.ClientSessionCache = "node-"+strconv.FormatUint(to.Node, 10), f.peers.sessionCache()
	conn, answer := tls.Client(raw, config), []byte{refused}
	_ = conn.SetDeadline(time.Now().Add(greetingTime))
	if err = binary.Write(conn, binary.BigEndian, request); err == nil {
		_, err = io.ReadFull(conn, answer)
	}
	if err == nil && answer[0] != taken {
		err = errShut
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
		if f.table.Load().strangers.Has(node) {
			return errors.New("its node was removed")
		}
		return nil
	})
	f.accept(listener, &f.relayed, func(raw net.Conn) {
		conn, request := tls.Server(raw, config), relayRequest{}
		_ = conn.SetDeadline(time.Now().Add(greetingTime))
		if err := binary.Read(conn, binary.BigEndian, &request); err != nil {
			f.log.Debug("refused a connection to the relay", "from", raw.RemoteAddr().String(), "reason", err)
			return
		}
		p, err := f.openRequested(request)
		if err != nil {
			_, _ = conn.Write([]byte{refused})
			return
		}
		_ = conn.SetDeadline(time.Time{})
		switch _, err := conn.Write([]byte{taken}); {
		case err != nil:
			p.Close()
		case request.Protocol == uint8(udp):
			joinDatagrams(&path{Conn: conn}, p)
		default:
			f.join(conn, p)
		}
	})
}

// openRequested opens only what is published. Another port of the task may be meant for its node alone.
func (f *Forwarder) openRequested(request relayRequest) (*path, error) {
	to, port := f.gates.find(request.Task), socket{request.Port, messages.Protocol(request.Protocol)}
	if to == nil {
		return nil, errShut
	}
	s := f.table.Load().services[to.service]
	if s == nil || !slices.ContainsFunc(s.Published, func(p *messages.PublishedPort) bool {
		return p.Protocol == port.protocol && messages.PortNamed(to.ports, p.Name) == uint32(port.number)
	}) {
		return nil, errWithdrawn
	}
	return f.dialTask(f.life, to, port)
}
