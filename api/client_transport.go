package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/messages/messagesconnect"
)

const (
	// The kernel accepts connections for a frozen server, so it is the handshake that finds one out.
	connectTimeout = 2 * time.Second
	// A call may rightly be silent for long, so it is pings that find a server that is frozen or cut off.
	pingAfter   = time.Second
	pingTimeout = 2 * time.Second
	idleTimeout = 90 * time.Second
)

// stub calls one server, once.
type stub struct {
	messagesconnect.TroupeServiceClient
	messagesconnect.ClusterServiceClient
	lines *lines
}

// newTransports returns the transport of calls, and that which opens lines.
func newTransports(ca []byte) (calls, upgrades *http.Transport) {
	calls, upgrades = newTransport(ca), newTransport(ca)
	upgrades.ForceAttemptHTTP2, upgrades.HTTP2 = false, nil
	upgrades.MaxIdleConnsPerHost, upgrades.ResponseHeaderTimeout = -1, lineSilence
	return calls, upgrades
}

func newTransport(ca []byte) *http.Transport {
	return &http.Transport{
		// This never chooses a proxy for loopback.
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSClientConfig:     pki.ClientTLS(ca),
		TLSHandshakeTimeout: connectTimeout,
		ForceAttemptHTTP2:   true,
		HTTP2:               &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: pingTimeout},
		IdleConnTimeout:     idleTimeout,
		DisableCompression:  true,
	}
}

// server is the way to one address. It marks the errors of the network as such, which Connect would
// give the same codes as a server's refusals.
type server struct {
	address, base string
	authorization string
	transport     http.RoundTripper
	stub          stub
}

func newServer(address, token string, transport, upgrader http.RoundTripper) (*server, error) {
	hostPort := strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(address), "https://"), "/")
	base := (&url.URL{Scheme: "https", Host: hostPort}).String()
	host, port, splitErr := net.SplitHostPort(hostPort)
	_, portErr := strconv.ParseUint(port, 10, 16)
	_, urlErr := url.Parse(base)
	if host == "" || errors.Join(splitErr, portErr, urlErr) != nil {
		return nil, fmt.Errorf(`"%s" is not the address of a server: write host:port, such as 127.0.0.1:4848`, printable(address))
	}
	s := &server{address: hostPort, base: base, authorization: "Bearer " + strings.TrimSpace(token), transport: transport}
	options := connect.WithClientOptions(
		connect.WithSendMaxBytes(maxRequestBytes),
		// Compression would cost a server more than it saves on the networks that clusters have.
		connect.WithAcceptCompression("gzip", nil, nil),
	)
	s.stub = stub{
		TroupeServiceClient:  messagesconnect.NewTroupeServiceClient(s, base, options),
		ClusterServiceClient: messagesconnect.NewClusterServiceClient(s, base, options),
		lines:                &lines{server: s, upgrader: upgrader, keep: lineKeep},
	}
	return s, nil
}

// Do sends a request with the credential. It follows no redirect, which could lead that elsewhere.
func (s *server) Do(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	var connected atomic.Bool
	request = request.Clone(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	}))
	request.Header.Set("Authorization", s.authorization)
	mark := func(err error) error { return s.lost(ctx, connected.Load(), err) }
	response, err := s.transport.RoundTrip(request)
	if err != nil {
		return nil, mark(err)
	}
	response.Body = markedBody{response.Body, mark}
	return response, nil
}

// lost returns the error of a call that the network or its context has ended.
func (s *server) lost(ctx context.Context, connected bool, cause error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return connect.NewError(connect.CodeUnavailable, &networkError{address: s.address, connected: connected, cause: cause})
}

type markedBody struct {
	io.ReadCloser
	mark func(error) error
}

func (b markedBody) Read(buffer []byte) (int, error) {
	n, err := b.ReadCloser.Read(buffer)
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.mark(err)
	}
	return n, err
}

// networkError says that a server did not answer. It hides its cause from errors.Is, so that a dial
// that timed out is not taken for the caller's deadline, nor a cut connection for the end of a stream.
type networkError struct {
	address string
	// connected is set if the request may have arrived.
	connected bool
	cause     error
}

func (e *networkError) Error() string {
	if e.connected {
		return fmt.Sprintf("lost the connection to the server at %s: %s", e.address, e.reason())
	}
	return fmt.Sprintf("no server answered at %s: %s", e.address, e.reason())
}

// reason is the cause without the operation and the addresses that package net puts before it.
func (e *networkError) reason() string {
	if operation, ok := errors.AsType[*net.OpError](e.cause); ok && operation.Op != "proxyconnect" {
		return strings.TrimPrefix(operation.Err.Error(), "connect: ")
	}
	return e.cause.Error()
}

func (e *networkError) untrusted() bool { return errors.Is(e.cause, pki.ErrUntrusted) }
