// Package nameserver answers DNS questions about the cluster's services, from a node's routes.
//
// It opens no socket: the forwarder passes it those that it has opened. For containers, which have no other resolver,
// it passes questions about other domains on to the host's resolvers.
package nameserver

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/miekg/dns"
	"golang.org/x/net/netutil"
)

const (
	// Each socket has so many connections, and so many questions out with the host's resolvers.
	maxConns, maxUpstream = 64, 256
	upstreamTimeout       = 2 * time.Second
	largestUDPAnswer      = 1232
)

// Server answers on one socket.
type Server struct {
	// Zone returns the present one.
	Zone func() *Zone
	// Forwarder is where the socket's clients reach published ports.
	Forwarder netip.Addr
	// Resolvers lists those for other domains, as host:port. If it is nil, such questions are refused.
	Resolvers func() ([]string, error)
	Log       hclog.Logger

	upstream atomic.Int64
}

// ServeUDP answers until the socket is closed. A client that is not allowed gets not even a refusal.
func (s *Server) ServeUDP(ctx context.Context, conn net.PacketConn, allowed func(net.Addr) bool) {
	filter := func(reader dns.Reader) dns.Reader { return filteredReader{reader, allowed} }
	s.serve(ctx, "udp", &dns.Server{PacketConn: conn, UDPSize: dns.DefaultMsgSize, DecorateReader: filter})
}

// ServeTCP answers until the listener is closed and its clients have gone.
func (s *Server) ServeTCP(ctx context.Context, listener net.Listener) {
	s.serve(ctx, "tcp", &dns.Server{Listener: netutil.LimitListener(listener, maxConns)})
}

func (s *Server) serve(ctx context.Context, network string, server *dns.Server) {
	server.Handler = dns.HandlerFunc(func(writer dns.ResponseWriter, request *dns.Msg) {
		reply, size := s.reply(ctx, network, request), dns.MinMsgSize
		if network == "tcp" {
			size = dns.MaxMsgSize
		} else if options := request.IsEdns0(); options != nil {
			size = min(int(options.UDPSize()), largestUDPAnswer)
		}
		reply.Truncate(size)
		_ = writer.WriteMsg(reply)
	})
	_ = server.ActivateAndServe()
}

type filteredReader struct {
	dns.Reader
	allowed func(net.Addr) bool
}

func (f filteredReader) ReadUDP(conn *net.UDPConn, timeout time.Duration) ([]byte, *dns.SessionUDP, error) {
	for {
		question, session, err := f.Reader.ReadUDP(conn, timeout)
		if err != nil || f.allowed(session.RemoteAddr()) {
			return question, session, err
		}
	}
}

func (s *Server) reply(ctx context.Context, network string, request *dns.Msg) *dns.Msg {
	reply := new(dns.Msg).SetRcode(request, dns.RcodeRefused)
	switch {
	case len(request.Question) != 1 || request.Opcode != dns.OpcodeQuery:
	case dns.IsSubDomain(domain, request.Question[0].Name):
		reply.Authoritative = true
		reply.RecursionAvailable = s.Resolvers != nil
		s.Zone().answer(reply, request.Question[0], s.Forwarder)
		if request.IsEdns0() != nil {
			reply.SetEdns0(largestUDPAnswer, false)
		}
	case s.Resolvers != nil:
		return s.askUpstream(ctx, network, request)
	}
	return reply
}

// askUpstream asks each of the host's resolvers in turn, and returns the first real answer or else the last.
func (s *Server) askUpstream(ctx context.Context, network string, request *dns.Msg) *dns.Msg {
	last := new(dns.Msg).SetRcode(request, dns.RcodeServerFailure)
	asking := s.upstream.Add(1)
	defer s.upstream.Add(-1)
	if asking > maxUpstream {
		return last
	}
	resolvers, err := s.Resolvers()
	client := dns.Client{Net: network, Timeout: upstreamTimeout}
	for _, resolver := range resolvers {
		var reply *dns.Msg
		reply, _, err = client.ExchangeContext(ctx, request, resolver)
		if err != nil {
			continue
		}
		if reply.Rcode != dns.RcodeServerFailure && reply.Rcode != dns.RcodeRefused {
			return reply
		}
		last = reply
	}
	if err != nil && !errors.Is(err, context.Canceled) {
		s.Log.Debug("the host's resolvers did not answer", "reason", err)
	}
	return last
}

// HostResolvers reads resolv.conf each time, since it changes with the machine's networks.
func HostResolvers() (addresses []string, err error) {
	config, err := dns.ClientConfigFromFile("/etc/resolv.conf")
	if err != nil {
		return nil, err
	}
	for _, server := range config.Servers {
		addresses = append(addresses, net.JoinHostPort(server, config.Port))
	}
	return addresses, nil
}
