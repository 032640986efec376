package forward

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/net/netutil"

	"github.com/troupe/troupe/internal/plumbing"
)

const (
	zone = "troupe."
	// forwarderTTL is for an answer that does not depend on tasks. Those that do may not be kept at all.
	forwarderTTL = 30
	// Each socket has so many connections, and so many questions out with the host's resolvers.
	dnsConns, dnsRelayed = 64, 256
	resolverTimeout      = 2 * time.Second
	largestUDPAnswer     = 1232
)

// nameServer answers on one socket.
type nameServer struct {
	*Forwarder
	binding
	relaying chan struct{}
}

// serveDNS answers on whichever of the two is given, until that is closed.
func (f *Forwarder) serveDNS(b binding, conn net.PacketConn, listener net.Listener) {
	server := &dns.Server{PacketConn: conn, UDPSize: dns.DefaultMsgSize, Handler: nameServer{f, b, make(chan struct{}, dnsRelayed)}}
	server.DecorateReader = func(reader dns.Reader) dns.Reader { return choosyReader{reader, b.from} }
	if listener != nil {
		server.Listener = netutil.LimitListener(listener, dnsConns)
	}
	// It ends when its socket is closed and its clients have gone, which Close need not wait for.
	go func() { _ = server.ActivateAndServe() }()
}

// choosyReader drops the datagrams of strangers, who get not even a refusal.
type choosyReader struct {
	dns.Reader
	from audience
}

func (c choosyReader) ReadUDP(conn *net.UDPConn, timeout time.Duration) ([]byte, *dns.SessionUDP, error) {
	for {
		question, session, err := c.Reader.ReadUDP(conn, timeout)
		if err != nil || c.from.has(session.RemoteAddr()) {
			return question, session, err
		}
	}
}

// ServeDNS resolves other names than the cluster's only for containers, which have no other resolver.
func (n nameServer) ServeDNS(writer dns.ResponseWriter, request *dns.Msg) {
	reply := new(dns.Msg).SetRcode(request, dns.RcodeRefused)
	switch {
	case len(request.Question) != 1 || request.Opcode != dns.OpcodeQuery:
	case dns.IsSubDomain(zone, request.Question[0].Name):
		reply.Authoritative, reply.RecursionAvailable = true, n.bridged()
		n.answer(reply, request.Question[0])
		if request.IsEdns0() != nil {
			reply.SetEdns0(largestUDPAnswer, false)
		}
	case n.bridged():
		reply = n.relay(request)
	}
	size := dns.MaxMsgSize
	if n.protocol == udp {
		size = dns.MinMsgSize
		if request.IsEdns0() != nil {
			size = min(int(request.IsEdns0().UDPSize()), largestUDPAnswer)
		}
	}
	reply.Truncate(size)
	_ = writer.WriteMsg(reply)
}

func (n nameServer) answer(reply *dns.Msg, question dns.Question) {
	// The library puts a backslash before an @, which a service's name may have.
	name := strings.TrimSuffix(strings.ReplaceAll(strings.ToLower(question.Name), `\@`, "@"), "."+zone)
	t := n.table.Load()
	s, port := t.names[name], ""
	if labels := strings.SplitN(name, "._", 2); s == nil && len(labels) == 2 && strings.HasPrefix(name, "_") {
		if protocol, service, _ := strings.Cut(labels[1], "."); protocol == "tcp" || protocol == "udp" {
			s, port = t.names[service], labels[0][1:]
		}
	}
	header := dns.RR_Header{Name: question.Name, Rrtype: question.Qtype, Class: dns.ClassINET}
	reply.Rcode = dns.RcodeSuccess
	switch host := t.hostNamed(name); {
	case question.Qclass != dns.ClassINET:
		reply.Rcode = dns.RcodeRefused
	case s != nil && question.Qtype == dns.TypeSRV:
		n.answerTasks(reply, header, t, s, port)
	case s != nil && port == "" && len(s.Published) > 0:
		header.Ttl = forwarderTTL
		reply.Answer = addressRecords(header, n.address.String())
	case s != nil && port == "":
		// It has no forwarder, so a client can only go to its tasks.
		var hosts []string
		for _, endpoint := range n.endpoints(t, s) {
			hosts = append(hosts, endpoint.Host)
		}
		reply.Answer = addressRecords(header, hosts...)
	case host != "":
		reply.Answer = addressRecords(header, host)
	case s == nil && !t.hasNamesUnder(name):
		reply.Rcode = dns.RcodeNameError
	}
}

// answerTasks gives a record for each port of each task, or for the one port that is named.
func (n nameServer) answerTasks(reply *dns.Msg, header dns.RR_Header, t *table, s *service, named string) {
	given := make(map[uint64]bool)
	for _, endpoint := range n.endpoints(t, s) {
		target := dns.Fqdn(endpoint.Host)
		address, err := netip.ParseAddr(endpoint.Host)
		if err == nil {
			target = "node-" + strconv.FormatUint(endpoint.Node, 10) + "." + zone
		}
		for _, port := range endpoint.Ports {
			if endpoint.Host == "" || !strings.EqualFold(cmp.Or(named, port.Name), port.Name) {
				continue
			}
			reply.Answer = append(reply.Answer, &dns.SRV{Hdr: header, Weight: 1, Port: uint16(port.Number), Target: target})
			if err == nil && !given[endpoint.Node] {
				given[endpoint.Node] = true
				extra := dns.RR_Header{Name: target, Rrtype: typeOf(address), Class: dns.ClassINET}
				reply.Extra = append(reply.Extra, addressRecords(extra, endpoint.Host)...)
			}
		}
	}
}

// endpoints leaves out the tasks that this node knows better of, and shuffles the rest.
func (n nameServer) endpoints(t *table, s *service) []*plumbing.Endpoint {
	endpoints := slices.DeleteFunc(slices.Clone(s.Endpoints), func(e *plumbing.Endpoint) bool {
		return e.Node == t.node && n.gates.find(e.Task) == nil
	})
	rand.Shuffle(len(endpoints), func(i, j int) { endpoints[i], endpoints[j] = endpoints[j], endpoints[i] })
	return endpoints
}

func typeOf(address netip.Addr) uint16 {
	if address.Is4() {
		return dns.TypeA
	}
	return dns.TypeAAAA
}

// addressRecords gives one record for each host that is an address of the header's type.
func addressRecords(header dns.RR_Header, hosts ...string) (records []dns.RR) {
	for i, host := range hosts {
		switch address, err := netip.ParseAddr(host); {
		case err != nil || typeOf(address) != header.Rrtype || slices.Contains(hosts[:i], host):
		case address.Is4():
			records = append(records, &dns.A{Hdr: header, A: address.AsSlice()})
		default:
			records = append(records, &dns.AAAA{Hdr: header, AAAA: address.AsSlice()})
		}
	}
	return records
}

// hostNamed returns the address behind the target of an SRV record, or nothing.
func (t *table) hostNamed(name string) string {
	text, ok := strings.CutPrefix(name, "node-")
	if node, err := strconv.ParseUint(text, 10, 64); ok && err == nil {
		for _, s := range t.services {
			if at := slices.IndexFunc(s.Endpoints, func(e *plumbing.Endpoint) bool { return e.Node == node }); at >= 0 {
				return s.Endpoints[at].Host
			}
		}
	}
	return ""
}

// hasNamesUnder keeps a namespace from being denied, which a resolver may take to deny all that is in it.
func (t *table) hasNamesUnder(parent string) bool {
	for name := range t.names {
		if strings.HasSuffix(name, "."+parent) || parent == "_tcp."+name || parent == "_udp."+name {
			return true
		}
	}
	return parent == zone
}

// relay asks each of the host's resolvers in turn.
func (n nameServer) relay(request *dns.Msg) *dns.Msg {
	failure := new(dns.Msg).SetRcode(request, dns.RcodeServerFailure)
	select {
	case n.relaying <- struct{}{}:
		defer func() { <-n.relaying }()
	default:
		return failure
	}
	resolvers, err := n.resolvers()
	client := dns.Client{Net: n.protocol.Word(), Timeout: resolverTimeout}
	for _, resolver := range resolvers {
		var reply *dns.Msg
		if reply, _, err = client.ExchangeContext(n.life, request, resolver); err == nil {
			failure = reply
			if reply.Rcode != dns.RcodeServerFailure && reply.Rcode != dns.RcodeRefused {
				break
			}
		}
	}
	if err != nil && !errors.Is(err, context.Canceled) {
		n.log.Debug("the host's resolvers did not answer", "reason", err)
	}
	return failure
}

// hostResolvers reads the file each time, since it changes with the machine's networks.
func hostResolvers() (addresses []string, err error) {
	config, err := dns.ClientConfigFromFile("/etc/resolv.conf")
	if err != nil {
		return nil, err
	}
	for _, server := range config.Servers {
		addresses = append(addresses, net.JoinHostPort(server, config.Port))
	}
	return addresses, nil
}
