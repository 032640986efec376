package api

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"connectrpc.com/connect"
	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	unavailable = messages.FailureCode_FAILURE_CODE_UNAVAILABLE
	missing     = messages.FailureCode_FAILURE_CODE_NOT_FOUND
)

type gatewayFunc func(context.Context, proto.Message) (proto.Message, error)

func (f gatewayFunc) Call(ctx context.Context, request proto.Message) (proto.Message, error) {
	return f(ctx, request)
}

// cluster is an authority, a good token, and servers on loopback that accept it.
type cluster struct {
	t         testing.TB
	authority *pki.Authority
	token     pki.Token
	logMutex  sync.Mutex
	log       bytes.Buffer
}

func newCluster(t testing.TB) *cluster {
	authority := must(pki.LoadOrCreateAuthority(t.TempDir()))
	return &cluster{t: t, authority: authority, token: authority.NewToken("admin", nil)}
}

func (c *cluster) handler(gateway gatewayFunc) http.Handler {
	return NewHandler(c.authenticating(gateway), hclog.New(&hclog.LoggerOptions{Output: &c.log, Mutex: &c.logMutex}))
}

func (c *cluster) authenticating(gateway gatewayFunc) gatewayFunc {
	secret := c.token.Secret
	return func(ctx context.Context, request proto.Message) (proto.Message, error) {
		credential, ok := request.(*plumbing.AuthenticateRequest)
		switch {
		case !ok:
			return gateway(ctx, request)
		case credential.Id != "admin" || !bytes.Equal(credential.Secret, secret):
			return nil, messages.Failf(messages.FailureCode_FAILURE_CODE_UNAUTHENTICATED, "no")
		}
		return &plumbing.AuthenticateResponse{Role: messages.Role_ROLE_ADMIN}, nil
	}
}

// serve starts a server, and adds its address to the token.
func (c *cluster) serve(gateway gatewayFunc) *http.Server {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	server := &http.Server{
		Addr: listener.Addr().String(), Handler: c.handler(gateway), ErrorLog: log.New(io.Discard, "", 0),
	}
	secured := tls.NewListener(listener, must(c.authority.ServerTLS(nil)))
	go func() { _ = server.Serve(secured) }()
	c.t.Cleanup(func() { _ = server.Close() })
	c.token.Servers = append(c.token.Servers, server.Addr)
	return server
}

func (c *cluster) client(config ClientConfig) *Client {
	if config.Token == "" {
		config.Token = c.token.Encode()
	}
	client := must(NewClient(config))
	c.t.Cleanup(client.Close)
	return client
}

func (c *cluster) logged() string {
	c.logMutex.Lock()
	defer c.logMutex.Unlock()
	return c.log.String()
}

// deadAddress hangs up on every caller. Unlike a closed port, it cannot become another test's server.
func deadAddress(t *testing.T) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	return listener.Addr().String()
}

func oneNode(context.Context, proto.Message) (proto.Message, error) {
	return &messages.ListNodesResponse{
		Nodes: []*messages.NodeInfo{{Name: "n1", Used: &messages.Resources{CpuMillis: 5}}},
	}, nil
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !cmp.Equal(got, want, protocmp.Transform()) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func failsWith(t *testing.T, err error, code connect.Code, part string) {
	t.Helper()
	if err == nil || connect.CodeOf(err) != code || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want %v with %q", err, code, part)
	}
}
