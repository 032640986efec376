//go:build linux

package forward

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	limit     = 30 * time.Second
	published = 8080
	web       = 1
)

// cluster is some forwarders of one cluster, each on a loopback address of its own, and one service.
type cluster struct {
	*testing.T
	authority *pki.Authority
	nodes     []*node
	removed   *plumbing.RemovedNodes
	public    bool
}

type node struct {
	*Forwarder
	id uint64
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newCluster(t *testing.T) *cluster {
	t.Parallel()
	return &cluster{T: t, authority: must(pki.LoadOrCreateAuthority(t.TempDir()))}
}

func ownLoopback() netip.Addr {
	return netip.AddrFrom4([4]byte{127, byte(1 + rand.IntN(250)), byte(rand.IntN(250)), byte(2 + rand.IntN(250))})
}

func (m *cluster) member(authority *pki.Authority, role messages.Role, id uint64) *pki.Member {
	self := must(pki.OpenMember(m.TempDir(), "member"))
	who := self.Identity()
	who.Role, who.Node = role, id
	if err := self.Install(must(authority.Issue(who))); err != nil {
		m.Fatal(err)
	}
	return self
}

func (m *cluster) node() *node {
	address := ownLoopback()
	n := &node{New(Config{Address: address}, hclog.NewNullLogger()), uint64(len(m.nodes) + 1)}
	self := m.member(m.authority, messages.Role_ROLE_AGENT, n.id)
	n.SetIdentity(Identity{Host: address.String(), Member: func(uint64) (*pki.Member, error) { return self, nil }})
	n.resolvers = func() ([]string, error) { return nil, nil }
	m.nodes = append(m.nodes, n)
	m.Cleanup(func() { n.Close() })
	return n
}

func (n *node) address() string { return netip.AddrPortFrom(n.local(), published).String() }

// task answers every datagram with its ID. On a connection it sends its ID and then echoes.
type task struct {
	*plumbing.Endpoint
	listener  net.Listener
	datagrams net.PacketConn
}

func (m *cluster) task(id uint64, on *node) *task {
	t := &task{}
	for tries := 0; t.datagrams == nil && tries < 100; tries++ {
		t.listener = must(net.Listen("tcp", "127.0.0.1:0"))
		t.datagrams, _ = net.ListenPacket("udp", t.listener.Addr().String())
		if t.datagrams == nil {
			t.listener.Close()
		}
	}
	m.Cleanup(t.die)
	ports := []*messages.Port{{Name: "echo", Number: uint32(t.listener.Addr().(*net.TCPAddr).Port)}}
	t.Endpoint = &plumbing.Endpoint{Task: id, Node: on.id, Host: on.local().String(), Ports: ports}
	go func() {
		for conn, err := t.listener.Accept(); err == nil; conn, err = t.listener.Accept() {
			go func(conn net.Conn) {
				defer conn.Close()
				_, _ = conn.Write([]byte{byte(id)})
				_, _ = io.Copy(conn, conn)
			}(conn)
		}
	}()
	go func() {
		buffer := append([]byte{byte(id)}, make([]byte, 1<<16)...)
		for n, from, err := t.datagrams.ReadFrom(buffer[1:]); err == nil; n, from, err = t.datagrams.ReadFrom(
			buffer[1:]) {
			_, _ = t.datagrams.WriteTo(buffer[:1+n], from)
		}
	}()
	on.setReady(t, true)
	return t
}

func (t *task) die() {
	t.listener.Close()
	t.datagrams.Close()
}

func (n *node) setReady(t *task, ready bool) {
	n.SetReady(&messages.Task{Service: web, Id: t.Task, Ports: t.Ports}, ready)
}

func (m *cluster) routes(tasks ...*task) *plumbing.Routes {
	route := &plumbing.Route{Service: web, Namespace: "shop", Name: "Web@1", Published: []*messages.PublishedPort{
		{Name: "echo", Number: published, Protocol: tcp, Public: m.public},
		{Name: "echo", Number: published, Protocol: udp, Public: m.public},
	}}
	for _, t := range tasks {
		route.Endpoints = append(route.Endpoints, t.Endpoint)
	}
	return &plumbing.Routes{Routes: []*plumbing.Route{route}, RemovedNodes: m.removed}
}

// route tells every node that these are the endpoints.
func (m *cluster) route(tasks ...*task) {
	m.Helper()
	for _, n := range m.nodes {
		n.SetRoutes(n.id, m.routes(tasks...))
		if report := n.Listen(m.Context()); len(report.Problems) > 0 {
			m.Fatal(report)
		}
	}
}

func (m *cluster) dial(network, address string, from netip.Addr) net.Conn {
	var dialer net.Dialer
	if from.IsValid() {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(from, 0))
		if network == "udp" {
			dialer.LocalAddr = net.UDPAddrFromAddrPort(netip.AddrPortFrom(from, 0))
		}
	}
	conn, err := dialer.Dial(network, address)
	if err != nil {
		// A reset can overtake the end of the dial. The first read is to find that out either way.
		conn, _ = net.Pipe()
		conn.Close()
	}
	_ = conn.SetDeadline(time.Now().Add(limit))
	m.Cleanup(func() { conn.Close() })
	return conn
}

func (m *cluster) connect(network string, through *node) net.Conn {
	return m.dial(network, through.address(), netip.Addr{})
}

// who returns the task that answers on a connection, or zero if it is closed instead.
func (m *cluster) who(conn net.Conn) uint64 {
	m.Helper()
	if _, datagrams := conn.(*net.UDPConn); datagrams {
		must(conn.Write([]byte("?")))
	}
	answer := make([]byte, 1)
	if _, err := conn.Read(answer); isTimeout(err) {
		m.Fatal("there was neither an answer nor a refusal")
	}
	return uint64(answer[0])
}

func isTimeout(err error) bool {
	failure, ok := err.(net.Error) //nolint:errorlint // A connection's errors are not wrapped.
	return ok && failure.Timeout()
}

// spread says how many of twelve new clients each task answers.
func (m *cluster) spread(network string, through *node) string {
	m.Helper()
	counts := map[uint64]int{}
	for range 12 {
		conn := m.connect(network, through)
		counts[m.who(conn)]++
		if network == "tcp" {
			conn.Close()
		}
	}
	return fmt.Sprint(counts)
}

func expect[T comparable](m *cluster, what string, got, want T) {
	m.Helper()
	if got != want {
		m.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (m *cluster) await(what string, done func() bool) {
	m.Helper()
	for end := time.Now().Add(limit); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			m.Fatal("timed out waiting for " + what)
		}
	}
}
