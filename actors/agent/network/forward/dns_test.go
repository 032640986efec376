//go:build linux

package forward

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

func (m *cluster) exchange(conn net.Conn, name string, kind uint16) *dns.Msg {
	reply, _, err := (&dns.Client{Timeout: limit}).ExchangeWithConn(new(dns.Msg).SetQuestion(name, kind),
		&dns.Conn{Conn: conn})
	if err != nil {
		m.Fatal(err)
	}
	return reply
}

// summary is the code of a reply, and then the data of its records in order.
func summary(reply *dns.Msg) string {
	var records []string
	for _, record := range slices.Concat(reply.Answer, reply.Extra) {
		records = append(records, strings.TrimPrefix(record.String(), record.Header().String()))
	}
	slices.Sort(records)
	return fmt.Sprint(dns.RcodeToString[reply.Rcode], records)
}

func (m *cluster) resolver(network string, n *node) net.Conn {
	return m.dial(network, netip.AddrPortFrom(n.local(), DefaultDNSPort).String(), netip.Addr{})
}

func TestNamesLeadToTheForwarderAndToTheTasks(t *testing.T) {
	m := newCluster(t)
	a := m.node()
	routes := m.routes()
	port := func(name string, number uint32) *messages.Port { return &messages.Port{Name: name, Number: number} }
	routes.Routes[0].Endpoints = []*plumbing.Endpoint{
		{Task: 1, Node: a.id, Host: "192.0.2.1", Ports: []*messages.Port{port("echo", 20001)}},
		{Task: 2, Node: 2, Host: "192.0.2.2", Ports: []*messages.Port{port("admin", 20002), port("echo", 20003)}},
		{Task: 3, Node: 3, Host: "three.example", Ports: []*messages.Port{port("echo", 20004)}},
	}
	routes.Routes = append(routes.Routes, &plumbing.Route{
		Service: 2, Namespace: "shop", Name: "db", Endpoints: routes.Routes[0].Endpoints[1:2],
	})
	a.SetRoutes(a.id, routes)
	a.Listen(t.Context())

	// Task 1 is listed, but its own node has not said that it is ready.
	for _, c := range []struct {
		name string
		kind uint16
		want string
	}{
		{"web@1.SHOP.troupe.", dns.TypeA, "NOERROR[" + a.local().String() + "]"},
		{"web@1.shop.troupe.", dns.TypeAAAA, "NOERROR[]"},
		{"web@1.shop.troupe.", dns.TypeSRV,
			"NOERROR[0 1 20002 node-2.troupe. 0 1 20003 node-2.troupe. 0 1 20004 three.example. 192.0.2.2]"},
		{"_admin._tcp.web@1.shop.troupe.", dns.TypeSRV, "NOERROR[0 1 20002 node-2.troupe. 192.0.2.2]"},
		{"node-2.troupe.", dns.TypeA, "NOERROR[192.0.2.2]"},
		{"db.shop.troupe.", dns.TypeA, "NOERROR[192.0.2.2]"},
		{"shop.troupe.", dns.TypeA, "NOERROR[]"},
		{"troupe.", dns.TypeA, "NOERROR[]"},
		{"db.default.troupe.", dns.TypeA, "NXDOMAIN[]"},
		{"node-9.troupe.", dns.TypeA, "NXDOMAIN[]"},
		{"example.test.", dns.TypeA, "REFUSED[]"},
	} {
		for _, network := range []string{"udp", "tcp"} {
			expect(m, fmt.Sprint(c.name, " ", dns.Type(c.kind), " over ", network),
				summary(m.exchange(m.resolver(network, a), c.name, c.kind)), c.want)
		}
	}
}

func TestALongAnswerNeedsTCP(t *testing.T) {
	m := newCluster(t)
	a, routes := m.node(), m.routes()
	for i := range uint64(100) {
		endpoint := &plumbing.Endpoint{
			Task: i, Node: 2, Host: "192.0.2.2", Ports: []*messages.Port{{Name: "echo", Number: 20000 + uint32(i)}},
		}
		routes.Routes[0].Endpoints = append(routes.Routes[0].Endpoints, endpoint)
	}
	a.SetRoutes(a.id, routes)
	a.Listen(t.Context())
	expect(m, "over UDP it is cut", m.exchange(m.resolver("udp", a), "web@1.shop.troupe.", dns.TypeSRV).Truncated, true)
	expect(m, "the records over TCP",
		len(m.exchange(m.resolver("tcp", a), "web@1.shop.troupe.", dns.TypeSRV).Answer), 100)
}

func TestOnlyContainersHaveOtherNamesResolved(t *testing.T) {
	m := newCluster(t)
	var asked atomic.Int64
	upstream := must(net.ListenPacket("udp", "127.0.0.1:0"))
	defer upstream.Close()
	go func() {
		_ = dns.ActivateAndServe(nil, upstream, dns.HandlerFunc(func(writer dns.ResponseWriter, request *dns.Msg) {
			asked.Add(1)
			reply := new(dns.Msg).SetReply(request)
			reply.Answer = []dns.RR{must(dns.NewRR("example.test. A 192.0.2.9"))}
			_ = writer.WriteMsg(reply)
		}))
	}()
	a, gateway := m.node(), ownLoopback()
	a.bridgeDNSPort = 5353
	a.resolvers = func() ([]string, error) { return []string{upstream.LocalAddr().String()}, nil }
	m.route()
	bridge := driver.Bridge{Gateway: gateway, Subnet: netip.PrefixFrom(gateway, 24).Masked()}
	address := netip.AddrPortFrom(gateway, 5353).String()

	inTheWay := must(net.ListenPacket("udp", address))
	expect(m, "attaching", fmt.Sprint(a.Attach(bridge)),
		"this node cannot answer its containers' DNS on "+address+": another program listens there")
	inTheWay.Close()
	expect(m, "attaching again", a.Attach(bridge), nil)

	must(m.dial("udp", address, loopback).Write(must(new(dns.Msg).SetQuestion("example.test.", dns.TypeA).Pack())))
	expect(m, "an outsider over TCP", m.who(m.dial("tcp", address, loopback)), 0)
	expect(m, "for the host", summary(m.exchange(m.resolver("udp", a), "example.test.", dns.TypeA)), "REFUSED[]")
	container := m.dial("udp", address, bridge.Subnet.Addr().Next())
	expect(m, "a service", summary(m.exchange(container, "web@1.shop.troupe.", dns.TypeA)),
		"NOERROR["+gateway.String()+"]")
	expect(m, "another name", summary(m.exchange(container, "example.test.", dns.TypeA)), "NOERROR[192.0.2.9]")
	expect(m, "questions to the host's resolver", asked.Load(), 1)
}
