// Package tlslink carries links over the network, by mutual TLS 1.3 on the API's port.
//
// The dialler asks for Protocol by ALPN. Each frame is then its length, in four bytes with the most
// significant first, and at most 64 MiB of data. A frame of no length says nothing, and is skipped.
//
// It also carries calls to actors between members: see calls.go.
package tlslink

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"

	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/internal/connlimit"
	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/pki"
)

// Protocol is the name of the link in a TLS handshake.
const Protocol = "troupe-link/1"

// Dialer is a link.Dialer that proves who it is with a member's certificate.
type Dialer struct{ Member *pki.Member }

// Dial opens a link; ctx bounds only that. A server that refuses the certificate closes the link
// afterwards, since that is the order of a TLS 1.3 handshake.
func (d Dialer) Dial(ctx context.Context, address string) (link.Conn, error) {
	config := d.Member.TLS()
	config.NextProtos = []string{Protocol}
	dialled, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("connect to the server at %s: %w", address, err)
	}
	socket := dialled.(*tls.Conn)
	if socket.ConnectionState().NegotiatedProtocol != Protocol {
		_ = socket.NetConn().Close()
		return nil, fmt.Errorf("the server at %s takes no links", address)
	}
	c := newConn(socket, maxFrameBytes)
	go c.run()
	return c, nil
}

// Serve has an HTTP server pass links to accept, once open is closed. Its TLS settings must be from
// Authority.ServerTLS, with Protocol, and its listener a connlimit.Listener.
func Serve(server *http.Server, refusals *guard.RefusalLog, open <-chan struct{}, accept func(link.Conn, link.Peer)) {
	limit := newThrottle(open)
	limit.install(server.TLSConfig)
	// Any entry in TLSNextProto turns HTTP/2 off, unless that is asked for.
	server.Protocols = &http.Protocols{}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){
		Protocol: func(_ *http.Server, socket *tls.Conn, _ http.Handler) {
			state := socket.ConnectionState()
			who, err := pki.PeerIdentity(&state)
			if err == nil {
				err = connlimit.Of(socket).Admit(connlimit.Link)
			}
			if err != nil {
				refusals.Warn("refused a link", "from", socket.RemoteAddr().String(), "reason", err)
				return
			}
			c := newConn(socket, maxFrameBytes)
			c.answered = limit.countUnanswered()
			accept(c, link.Peer{Role: who.Role, Key: who.Key(), Node: who.Node})
			c.run()
		},
	}
}
