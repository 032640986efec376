package nameserver

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/miekg/dns"

	"github.com/troupe/troupe/internal/plumbing"
)

const (
	domain = "troupe."
	// forwarderTTL is for an answer that does not depend on tasks. Those that do may not be cached at all.
	forwarderTTL = 30
)

// Zone is the names that one version of the routes gives. It is never changed.
type Zone struct {
	routes []*plumbing.Route
	// services is by NAME.NAMESPACE, in lower case.
	services map[string]*plumbing.Route
	unready  func(*plumbing.Endpoint) bool
}

// NewZone takes routes in order of service. Answers leave out the endpoints that the node knows to be unready.
func NewZone(routes []*plumbing.Route, unready func(*plumbing.Endpoint) bool) *Zone {
	z := &Zone{routes: routes, services: make(map[string]*plumbing.Route, len(routes)), unready: unready}
	// Names may have dots and capitals, so two can come to the same. The older service has it.
	for _, route := range slices.Backward(routes) {
		z.services[strings.ToLower(route.Name+"."+route.Namespace)] = route
	}
	return z
}

func (z *Zone) answer(reply *dns.Msg, question dns.Question, forwarder netip.Addr) {
	// The library puts a backslash before an @, which a service's name may have.
	name := strings.TrimSuffix(strings.ReplaceAll(strings.ToLower(question.Name), `\@`, "@"), "."+domain)
	service, port := z.find(name)
	header := dns.RR_Header{Name: question.Name, Rrtype: question.Qtype, Class: dns.ClassINET}
	reply.Rcode = dns.RcodeSuccess
	switch host := z.hostNamed(name); {
	case question.Qclass != dns.ClassINET:
		reply.Rcode = dns.RcodeRefused
	case service != nil && question.Qtype == dns.TypeSRV:
		addServiceRecords(reply, header, z.endpoints(service), port)
	case service != nil && port == "" && len(service.Published) > 0:
		header.Ttl = forwarderTTL
		reply.Answer = addressRecords(header, forwarder.String())
	case service != nil && port == "":
		// It publishes no port, so a client can only go to its tasks.
		var hosts []string
		for _, endpoint := range z.endpoints(service) {
			hosts = append(hosts, endpoint.Host)
		}
		reply.Answer = addressRecords(header, hosts...)
	case host != "":
		reply.Answer = addressRecords(header, host)
	case service == nil && !z.hasNamesUnder(name):
		reply.Rcode = dns.RcodeNameError
	}
}

// find returns the service that a name is for. In a name such as _PORT._tcp.NAME.NAMESPACE it also finds the port.
func (z *Zone) find(name string) (service *plumbing.Route, port string) {
	first, rest, _ := strings.Cut(name, "._")
	protocol, owner, _ := strings.Cut(rest, ".")
	if z.services[name] == nil && strings.HasPrefix(first, "_") && (protocol == "tcp" || protocol == "udp") {
		return z.services[owner], first[1:]
	}
	return z.services[name], ""
}

// endpoints returns those of a service that are ready, in random order.
func (z *Zone) endpoints(service *plumbing.Route) []*plumbing.Endpoint {
	ready := slices.DeleteFunc(slices.Clone(service.Endpoints), z.unready)
	rand.Shuffle(len(ready), func(i, j int) { ready[i], ready[j] = ready[j], ready[i] })
	return ready
}

// addServiceRecords gives a record for each port of each task, or for the one port that is named.
func addServiceRecords(reply *dns.Msg, header dns.RR_Header, endpoints []*plumbing.Endpoint, named string) {
	given := make(map[uint64]bool)
	for _, endpoint := range endpoints {
		target := dns.Fqdn(endpoint.Host)
		address, err := netip.ParseAddr(endpoint.Host)
		if err == nil {
			target = fmt.Sprint("node-", endpoint.Node, ".", domain)
		}
		for _, port := range endpoint.Ports {
			if endpoint.Host == "" || named != "" && !strings.EqualFold(named, port.Name) {
				continue
			}
			record := &dns.SRV{Hdr: header, Weight: 1, Port: uint16(port.Number), Target: target}
			reply.Answer = append(reply.Answer, record)
			if err == nil && !given[endpoint.Node] {
				given[endpoint.Node] = true
				extra := dns.RR_Header{Name: target, Rrtype: typeOf(address), Class: dns.ClassINET}
				reply.Extra = append(reply.Extra, addressRecords(extra, endpoint.Host)...)
			}
		}
	}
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
func (z *Zone) hostNamed(name string) string {
	text, ok := strings.CutPrefix(name, "node-")
	if node, err := strconv.ParseUint(text, 10, 64); ok && err == nil {
		for _, route := range z.routes {
			for _, endpoint := range route.Endpoints {
				if endpoint.Node == node {
					return endpoint.Host
				}
			}
		}
	}
	return ""
}

// hasNamesUnder keeps a namespace from being denied, which a resolver may take to deny all that is in it.
func (z *Zone) hasNamesUnder(parent string) bool {
	for name := range z.services {
		if strings.HasSuffix(name, "."+parent) || parent == "_tcp."+name || parent == "_udp."+name {
			return true
		}
	}
	return parent == domain
}
