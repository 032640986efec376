package api

import (
	"bytes"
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

	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/plumbing/plumbingconnect"
)

const (
	// The kernel accepts connections for a frozen server, so only the TLS handshake's timeout detects one.
	connectTimeout = 2 * time.Second
	// A healthy call may be silent for a long time, so HTTP/2 pings detect a server that is frozen or cut off.
	pingAfter   = time.Second
	pingTimeout = 2 * time.Second
	idleTimeout = 90 * time.Second
)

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

// noCompression declines compressed responses. On the networks that clusters have, they would cost a server more
// than they save.
func noCompression() connect.ClientOption { return connect.WithAcceptCompression("gzip", nil, nil) }

// serverKey is the context key of the server that one attempt of a call goes to.
type serverKey struct{}

func (c *Client) serverFor(ctx context.Context) *server {
	if chosen, ok := ctx.Value(serverKey{}).(*server); ok {
		return chosen
	}
	return c.servers[c.preferred.Load()]
}

// router is the HTTP client of the generated clients. It sends each request to the server that its context names.
type router struct{ client *Client }

func (r router) Do(request *http.Request) (*http.Response, error) {
	return r.client.serverFor(request.Context()).Do(request)
}

// server is the HTTP client of one address. It turns the errors of the network into networkErrors, because Connect
// would give them the same codes as a server's refusals.
type server struct {
	address       string
	authorization string
	transport     http.RoundTripper
	writes        *writeStreams
}

func newServer(address, token string, transport http.RoundTripper) (*server, error) {
	hostPort := strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(address), "https://"), "/")
	base := (&url.URL{Scheme: "https", Host: hostPort}).String()
	host, port, splitErr := net.SplitHostPort(hostPort)
	_, portErr := strconv.ParseUint(port, 10, 16)
	_, urlErr := url.Parse(base)
	if host == "" || errors.Join(splitErr, portErr, urlErr) != nil {
		return nil, fmt.Errorf(`"%s" is not the address of a server: write host:port, such as 127.0.0.1:4848`,
			guard.Printable(address))
	}
	s := &server{address: hostPort, authorization: "Bearer " + strings.TrimSpace(token), transport: transport}
	s.writes = &writeStreams{server: s, client: plumbingconnect.NewWriteServiceClient(s, base, noCompression())}
	return s, nil
}

// Do sends a request with the credential. It follows no redirect, which could send the credential elsewhere.
func (s *server) Do(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	var connected atomic.Bool
	request = request.Clone(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	}))
	request.Host, request.URL.Host = s.address, s.address
	request.Header.Set("Authorization", s.authorization)
	if request.URL.Path == plumbingconnect.WriteServiceWriteProcedure {
		request.Body = &wholeMessages{ReadCloser: request.Body}
	}
	mark := func(err error) error { return s.lost(ctx, connected.Load(), err) }
	response, err := s.transport.RoundTrip(request)
	if err != nil {
		return nil, mark(err)
	}
	response.Body = markedBody{response.Body, mark}
	if response.StatusCode != http.StatusOK {
		return withWholeBody(response)
	}
	return response, nil
}

// withWholeBody reads a refusal to its end. If it were cut short, Connect would drop the network's error, and guess a
// code from the HTTP status.
func withWholeBody(response *http.Response) (*http.Response, error) {
	const maxRefusalBytes = 1 << 20
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxRefusalBytes))
	if err != nil {
		return nil, err
	}
	whole := *response
	whole.Body = io.NopCloser(bytes.NewReader(body))
	return &whole, nil
}

// lost returns the error of a call that the network or its context has ended.
func (s *server) lost(ctx context.Context, connected bool, cause error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	failure := &networkError{address: s.address, connected: connected, cause: cause}
	return connect.NewError(connect.CodeUnavailable, failure)
}

// markedBody passes the errors of a response body through mark.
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
