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
	"github.com/troupe/troupe/registrar/storage/etcd"
)

const (
	// Path is where a Door is served.
	Path            = "/troupe.join.v1"
	maxMessageBytes = 64 << 10
	connectTime     = 3 * time.Second
	// workTime bounds what a server does for one request, and a caller waits a little longer.
	workTime = 15 * time.Second
)

// Client calls the doors of a cluster. Each call tries each server once. It fails with a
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

// Keys are what every server of a cluster holds.
type Keys struct {
	Authority *pki.Authority
	Secrets   []byte
}

// JoinServer has a server admitted. The admission is nil on an outside etcd, whose prefix is then given.
func (c Client) JoinServer(ctx context.Context, member *pki.Member, self *plumbing.Server, prefix string) (Keys, *etcd.Admission, error) {
	proof, err := member.CertificateRequest()
	if err != nil {
		return Keys{}, nil, err
	}
	response, err := c.call(ctx, &joinpb.Request{Kind: &joinpb.Request_JoinServer{JoinServer: &joinpb.JoinServer{
		CertificateRequest: proof, Name: self.Name, Address: self.Address, PeerAddress: self.PeerAddress, EtcdPrefix: prefix,
	}}})
	if err != nil {
		return Keys{}, nil, err
	}
	authority, err := pki.ParseAuthority(response.Authority)
	keys := Keys{authority, response.SecretsKey}
	if err != nil || response.Member == 0 {
		return keys, nil, err
	}
	admission := &etcd.Admission{Member: response.Member}
	for _, m := range response.Members {
		admission.Members = append(admission.Members, etcd.Member{ID: m.Id, Name: m.Name, Address: m.Address, Learner: m.Learner})
	}
	return keys, admission, nil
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
	ctx, cancel := context.WithTimeout(ctx, workTime+connectTime)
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
	// It uses no proxy, as the link that follows could not.
	transport := &http.Transport{
		DialContext: (&net.Dialer{Timeout: connectTime}).DialContext, DisableKeepAlives: true,
		TLSClientConfig: c.tls, TLSHandshakeTimeout: connectTime,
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
	return response, decode(reply.Body, response)
}

func decode(from io.Reader, into proto.Message) error {
	data, err := io.ReadAll(io.LimitReader(from, maxMessageBytes+1))
	if err != nil {
		return err
	}
	if len(data) > maxMessageBytes {
		return fmt.Errorf("the message has more than %d bytes", maxMessageBytes)
	}
	return proto.Unmarshal(data, into)
}
