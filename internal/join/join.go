// Package join is the client with which a daemon joins a cluster, and renews its certificate there. The servers'
// side is daemon/internal/membership.
//
// A daemon has its key before it asks to join, and is known by that key, so every request can be repeated.
package join

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/join/joinpb"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	// Path is where a server takes these requests.
	Path = "/troupe.join.v1"
	// RequestTimeout bounds what a server does for one request. A caller waits a little longer.
	RequestTimeout = 15 * time.Second

	connectTimeout  = 3 * time.Second
	maxMessageBytes = 64 << 10
)

// Client calls the servers of a cluster. Each call tries each server once. It fails with a
// *messages.Failure, which is retryable unless a server has refused or none is of this cluster.
type Client struct {
	servers []string
	token   string
	tls     *tls.Config
}

// WithToken returns a client for a daemon that is joining. It tries the token's servers, then others.
func WithToken(token pki.Token, others ...string) Client {
	return Client{servers: slices.Concat(token.Servers, others), token: token.Encode(), tls: pki.ClientTLS(token.CA)}
}

// AsMember returns a client for a daemon that has a certificate.
func AsMember(member *pki.Member, servers []string) Client {
	return Client{servers: servers, tls: member.TLS()}
}

// JoinAgent has a node admitted, installs its certificate, and returns the servers' addresses.
func (c Client) JoinAgent(ctx context.Context, member *pki.Member, name string) ([]string, error) {
	proof, err := member.CertificateRequest()
	if err != nil {
		return nil, err
	}
	response, err := c.call(ctx, &joinpb.Request{Kind: &joinpb.Request_JoinAgent{
		JoinAgent: &joinpb.JoinAgent{CertificateRequest: proof, Name: name},
	}})
	if err != nil {
		return nil, err
	}
	return response.Servers, member.Install(response.Certificate)
}

// JoinServer has a server admitted. The prefix is that of an outside etcd, if the server uses one.
func (c Client) JoinServer(
	ctx context.Context, member *pki.Member, self *plumbing.Server, prefix string,
) (*joinpb.Response, error) {
	proof, err := member.CertificateRequest()
	if err != nil {
		return nil, err
	}
	return c.call(ctx, &joinpb.Request{Kind: &joinpb.Request_JoinServer{JoinServer: &joinpb.JoinServer{
		CertificateRequest: proof, Name: self.Name, Address: self.Address, PeerAddress: self.PeerAddress,
		EtcdPrefix: prefix, Level: self.Level, ActorDatabase: self.ActorDatabase,
	}}})
}

// RemoveServer passes a removal on to another server.
func (c Client) RemoveServer(ctx context.Context, request *messages.RemoveServerRequest) error {
	_, err := c.call(ctx, &joinpb.Request{Kind: &joinpb.Request_RemoveServer{RemoveServer: request}})
	return err
}

// Renew returns a later certificate for an agent.
func (c Client) Renew(ctx context.Context) ([]byte, error) {
	response, err := c.call(ctx, &joinpb.Request{Kind: &joinpb.Request_Renew{Renew: &joinpb.Renew{}}})
	return response.GetCertificate(), err
}

func (c Client) call(ctx context.Context, request *joinpb.Request) (*joinpb.Response, error) {
	if len(c.servers) == 0 {
		return nil, messages.Failf(messages.FailureCode_FAILURE_CODE_INVALID, "there is no address of a server to ask")
	}
	var outcomes []string
	untrusted := 0
	for _, address := range c.servers {
		response, err := c.post(ctx, address, request)
		switch {
		case err == nil && response.Failure == nil:
			return response, nil
		case err == nil && !response.Failure.Retryable():
			return nil, response.Failure
		case err == nil:
			err = response.Failure
		case errors.Is(err, pki.ErrUntrusted):
			untrusted++
		}
		outcomes = append(outcomes, fmt.Sprintf("%s: %v", address, err))
	}
	if untrusted == len(c.servers) {
		return nil, messages.Failf(messages.FailureCode_FAILURE_CODE_UNAUTHENTICATED,
			"%s; check that the token is of the cluster at that address", strings.Join(outcomes, "; "))
	}
	return nil, messages.Failf(messages.FailureCode_FAILURE_CODE_UNAVAILABLE, "%s", strings.Join(outcomes, "; "))
}

func (c Client) post(ctx context.Context, address string, request *joinpb.Request) (*joinpb.Response, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout+connectTimeout)
	defer cancel()
	body, err := proto.Marshal(request)
	if err != nil {
		return nil, err
	}
	target := url.URL{Scheme: "https", Host: address, Path: Path}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if c.token != "" {
		post.Header.Set("Authorization", "Bearer "+c.token)
	}
	// This uses no HTTP proxy, because the link that follows a join could not use one either.
	transport := &http.Transport{
		DialContext: (&net.Dialer{Timeout: connectTimeout}).DialContext, DisableKeepAlives: true,
		TLSClientConfig: c.tls, TLSHandshakeTimeout: connectTimeout,
	}
	reply, err := transport.RoundTrip(post)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("it answered %s", reply.Status)
	}
	response := &joinpb.Response{}
	return response, ReadMessage(reply.Body, response)
}

// ReadMessage reads a request or a response, of a bounded size.
func ReadMessage(from io.Reader, into proto.Message) error {
	data, err := io.ReadAll(io.LimitReader(from, maxMessageBytes+1))
	if err != nil {
		return err
	}
	if len(data) > maxMessageBytes {
		return fmt.Errorf("the message has more than %d bytes", maxMessageBytes)
	}
	return proto.Unmarshal(data, into)
}
