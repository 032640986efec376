//go:build linux

package forward

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"syscall"
	"testing"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

func TestConnectionsGoToReadyTasksAndLocalOnesFirst(t *testing.T) {
	for _, network := range []string{"tcp", "udp"} {
		t.Run(network, func(t *testing.T) {
			m := newCluster(t)
			a, b, c := m.node(), m.node(), m.node()
			one, two, three := m.task(1, a), m.task(2, a), m.task(3, b)
			m.route(one, two, three)
			expect(m, "through a", m.spread(network, a), "map[1:6 2:6]")
			expect(m, "through c", m.spread(network, c), "map[1:4 2:4 3:4]")

			// The routes still list them.
			a.setReady(one, false)
			expect(m, "through a, with one unready", m.spread(network, a), "map[2:12]")
			a.Forget(two.Task)
			expect(m, "through a, with none of its own", m.spread(network, a), "map[3:12]")
			expect(m, "through c, by stale routes", m.spread(network, c), "map[3:12]")
			a.setReady(one, true)
			expect(m, "through a, with one ready again", m.spread(network, a), "map[1:12]")
		})
	}
}

func TestADialThatFailsGoesToTheNextEndpoint(t *testing.T) {
	m := newCluster(t)
	a, b, c, d := m.node(), m.node(), m.node(), m.node()
	dead, deadElsewhere, cutOff, alive := m.task(1, a), m.task(2, b), m.task(3, c), m.task(4, d)
	m.route(dead, deadElsewhere, cutOff, alive)
	dead.die()
	deadElsewhere.die()
	c.Close()
	expect(m, "the tasks that answer", m.spread("tcp", a), "map[4:12]")
	expect(m, "the node that is down is avoided", a.peers.failedLately(c.id), true)
	expect(m, "the node that refused is avoided", a.peers.failedLately(b.id), false)
}

func TestAConnectionWaitsAMomentForAnEndpoint(t *testing.T) {
	m := newCluster(t)
	a, b, impatient := m.node(), m.node(), m.node()
	impatient.endpointWait = 0
	m.route()
	expect(m, "once the moment has passed", m.who(m.connect("tcp", impatient)), 0)
	conn := m.connect("tcp", a)
	m.await("the connection to be waiting", func() bool { return a.cluster.open.Load() == 1 })
	m.route(m.task(1, b))
	expect(m, "the task that came", m.who(conn), 1)
}

func TestEveryByteAndTheEndArrive(t *testing.T) {
	m := newCluster(t)
	a, b := m.node(), m.node()
	m.route(m.task(1, a))
	sent := make([]byte, 3<<20)
	rand.Read(sent)
	for _, through := range []*node{a, b} {
		conn := m.connect("tcp", through)
		go func() {
			_, _ = conn.Write(sent)
			_ = conn.(*net.TCPConn).CloseWrite()
		}()
		if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, append([]byte{1}, sent...)) {
			t.Errorf("through node %d came %d of %d bytes, and %v", through.id, len(got), 1+len(sent), err)
		}

		flow, got := m.connect("udp", through), make([]byte, 1<<16)
		for _, size := range []int{0, 1, 60000} {
			must(flow.Write(sent[:size]))
			if n := must(flow.Read(got)); !bytes.Equal(got[1:n], sent[:size]) {
				t.Errorf("through node %d a datagram of %d bytes came back with %d", through.id, size, n-1)
			}
		}
	}
}

func TestAResetIsNotPassedOnAsACleanEnd(t *testing.T) {
	m := newCluster(t)
	a, b := m.node(), m.node()
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	crasher := &task{Endpoint: &plumbing.Endpoint{
		Task: 1, Node: a.id, Host: a.local().String(),
		Ports: []*messages.Port{{Name: "echo", Number: uint32(listener.Addr().(*net.TCPAddr).Port)}},
	}}
	a.setReady(crasher, true)
	m.route(crasher)
	for _, through := range []*node{a, b} {
		client, served := m.connect("tcp", through), must(listener.Accept())
		must(served.Write([]byte{1}))
		expect(m, "the first byte", m.who(client), 1)
		reset(served)
		if _, err := io.ReadAll(client); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("through node %d the client saw %v", through.id, err)
		}
	}
}

func TestDrainRefusesNewConnectionsAndWaitsForOpenOnes(t *testing.T) {
	m := newCluster(t)
	a, b := m.node(), m.node()
	old := m.task(1, a)
	m.route(old)
	conns, flows := []net.Conn{m.connect("tcp", a), m.connect("tcp", b)}, []net.Conn{
		m.connect("udp", a), m.connect("udp", b),
	}
	for _, conn := range append(conns, flows...) {
		expect(m, "at first", m.who(conn), 1)
	}
	next := m.task(2, a)
	m.route(next)

	over, cancel := context.WithCancel(t.Context())
	cancel()
	a.Drain(over, old.Task)
	a.setReady(old, true)
	for _, flow := range flows {
		expect(m, "a flow moves to", m.who(flow), 2)
	}
	m.route(old, next)
	expect(m, "by stale routes", m.spread("tcp", b), "map[2:12]")

	drained := a.backends.drain(old.Task)
	for _, conn := range conns {
		must(conn.Write([]byte{7}))
		expect(m, "an open connection echoes", m.who(conn), 7)
		select {
		case <-drained:
			t.Fatal("it has drained with a connection open")
		default:
		}
		conn.Close()
	}
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	defer cancel()
	a.Drain(ctx, old.Task)
	expect(m, "the end of the wait", ctx.Err(), nil)
}

func TestTheRelayIsOnlyForNodesOfTheClusterAndPublishedPorts(t *testing.T) {
	m := newCluster(t)
	a, caller := m.node(), m.node()
	served, private := m.task(1, a), m.task(2, a)
	served.Ports = append(served.Ports, &messages.Port{Name: "admin", Number: private.Ports[0].Number})
	a.Forget(served.Task)
	a.setReady(served, true)
	m.route(served)
	reaches := func(from *node, to *plumbing.Endpoint, port int) bool {
		p, err := from.dialRelay(to, socket{uint16(to.Ports[port].Number), tcp})
		if err == nil {
			p.Close()
		}
		return err == nil
	}
	expect(m, "a node reaches it", reaches(caller, served.Endpoint, 0), true)
	expect(m, "it reaches a port that is not published", reaches(caller, served.Endpoint, 1), false)
	expect(m, "it takes one node for another",
		reaches(caller, &plumbing.Endpoint{Task: 1, Node: 9, Host: served.Host, Ports: served.Ports}, 0), false)

	// The caller has a session to resume by now.
	m.removed = &plumbing.RemovedNodes{Bounds: []uint64{caller.id, caller.id}}
	m.route(served)
	expect(m, "a removed node reaches it", reaches(caller, served.Endpoint, 0), false)

	for name, member := range map[string]*pki.Member{
		"a server": m.member(m.authority, messages.Role_ROLE_SERVER, 0),
		"a node of another cluster": m.member(must(pki.LoadOrCreateAuthority(t.TempDir())),
			messages.Role_ROLE_AGENT, 7),
	} {
		// It checks nothing itself, so only the relay can refuse.
		config := pki.NodeTLS(func() (*pki.Member, error) { return member, nil }, nil)
		config.VerifyConnection = nil
		conn := tls.Client(m.dial("tcp", netip.AddrPortFrom(a.local(), DefaultRelayPort).String(), netip.Addr{}),
			config)
		_ = binary.Write(conn, binary.BigEndian, relayRequest{
			Task: 1, Port: uint16(served.Ports[0].Number), Protocol: uint8(tcp),
		})
		expect(m, "the answer to "+name, m.who(conn), refused)
	}
}

func TestABridgeIsServedToItsSubnetAlone(t *testing.T) {
	m := newCluster(t)
	a, gateway := m.node(), ownLoopback()
	a.bridgeDNSPort = 5353
	m.route(m.task(1, a))
	subnet := netip.PrefixFrom(gateway, 24).Masked()
	expect(m, "attaching", a.Attach(driver.Bridge{Gateway: gateway, Subnet: subnet}), nil)
	address := netip.AddrPortFrom(gateway, published).String()
	expect(m, "an outsider is answered by", m.who(m.dial("tcp", address, loopback)), 0)
	must(m.dial("udp", address, loopback).Write([]byte("?")))
	for _, network := range []string{"tcp", "udp"} {
		expect(m, "a container is answered by", m.who(m.dial(network, address, subnet.Addr().Next())), 1)
	}
	expect(m, "connections and flows", a.cluster.open.Load(), 2)

	a.Detach(gateway)
	expect(m, "once detached", m.who(m.dial("tcp", address, subnet.Addr().Next())), 0)
}

func TestSocketsFollowTheRoutesAndSayWhatIsInTheirWay(t *testing.T) {
	m := newCluster(t)
	a := m.node()
	expect(m, "the report of an idle node", a.Listen(t.Context()).String(), "")
	expect(m, "its sockets", len(a.sockets.open), 0)

	squatter := must(net.Listen("tcp", a.address()))
	neighbour := must(net.Listen("tcp", netip.AddrPortFrom(a.local(), DefaultRelayPort).String()))
	defer neighbour.Close()
	served := m.task(1, a)
	a.SetRoutes(a.id, m.routes(served))
	report := a.Listen(t.Context())
	if len(report.Problems) != 1 || report.Problems[0].Number != published || report.RelayPort == 0 ||
		report.Problems[0].Reason != "cannot forward "+a.address()+"/tcp: another program listens there" {
		t.Fatalf("the report is %v", report)
	}
	squatter.Close()
	b := m.node()
	served.RelayPort = report.RelayPort
	m.route(served)
	expect(m, "through the relay's other port", m.who(m.connect("tcp", b)), 1)

	open := m.connect("tcp", a)
	expect(m, "once the port is free", m.who(open), 1)
	m.public = true
	m.route(served)
	must(open.Write([]byte{7}))
	expect(m, "a connection outlasts a change of scope", m.who(open), 7)

	a.SetRoutes(a.id, &plumbing.Routes{})
	a.Listen(t.Context())
	expect(m, "sockets are left", len(a.sockets.open) > 0 || a.sockets.relay != nil, false)
}

func TestConnectionsBeyondTheBoundAreRefused(t *testing.T) {
	m := newCluster(t)
	a := m.node()
	a.cluster.max = 1
	m.route(m.task(1, a))
	first := m.connect("tcp", a)
	expect(m, "the first", m.who(first), 1)
	expect(m, "the second", m.who(m.connect("tcp", a)), 0)
	first.Close()
	m.await("the first to be released", func() bool { return a.cluster.open.Load() == 0 })
	expect(m, "the third", m.who(m.connect("tcp", a)), 1)
}
