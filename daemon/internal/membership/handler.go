// Package membership is the servers' side of joining a cluster and leaving it. The client is internal/join.
//
// Every request can be repeated. A server enters the registry before it enters etcd, and leaves etcd before it leaves
// the registry. So whatever is cut short leaves a record, by which it can be finished or removed.
package membership

import (
	"context"
	"errors"
	"net/http"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/join"
	"github.com/troupe/troupe/internal/join/joinpb"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage/etcd"
)

// Etcd changes the members of an embedded etcd.
type Etcd interface {
	Members(ctx context.Context) ([]etcd.Member, error)
	AddLearner(ctx context.Context, address string) (*etcd.Admission, error)
	RemoveMember(ctx context.Context, id uint64) error
}

// Handler lets servers and agents into a cluster, and servers out of it.
type Handler struct {
	Gateway   guard.Gateway
	Authority *pki.Authority
	// SecretsKey goes to servers that join, with the authority.
	SecretsKey []byte
	// Self is this server.
	Self *pki.Member
	// Embedded is set for a cluster on its own etcd, and Prefix for one on an outside etcd. With
	// neither, no server can join.
	Embedded Etcd
	Prefix   string
	// HandOver, if set, is called with the key of a server that is about to be removed. It can refuse.
	HandOver func(ctx context.Context, key string) error
	Refusals *guard.RefusalLog

	// removing is held for reading while a removal is under way.
	removing sync.RWMutex
}

// ServeHTTP answers a joinpb.Request.
func (h *Handler) ServeHTTP(writer http.ResponseWriter, request *http.Request) {
	ctx, cancel := context.WithTimeout(request.Context(), join.RequestTimeout)
	defer cancel()
	serve := h.serveWithToken
	if request.TLS != nil && len(request.TLS.PeerCertificates) > 0 {
		serve = h.serveWithCertificate
	}
	response, err := serve(request.WithContext(ctx))
	if err != nil {
		response = &joinpb.Response{Failure: messages.AsFailure(err)}
	}
	body, err := proto.Marshal(response)
	if err != nil {
		http.Error(writer, err.Error(), http.StatusInternalServerError)
		return
	}
	writer.Header().Set("Content-Type", "application/proto")
	_, _ = writer.Write(body) // It fails only if the caller has gone.
}

func (h *Handler) serveWithToken(post *http.Request) (*joinpb.Response, error) {
	caller, err := h.Refusals.Authenticate(h.Gateway, post)
	if err != nil {
		return nil, err
	}
	request := &joinpb.Request{}
	if err := join.ReadMessage(post.Body, request); err != nil {
		return nil, invalid(err)
	}
	switch kind := request.Kind.(type) {
	case *joinpb.Request_JoinAgent:
		if caller.Role != messages.Role_ROLE_AGENT {
			return nil, caller.Forbid("join as an agent", messages.Role_ROLE_AGENT)
		}
		response, err := h.joinAgent(post.Context(), kind.JoinAgent)
		return response, logRefusal(caller, err)
	case *joinpb.Request_JoinServer:
		if caller.Role != messages.Role_ROLE_SERVER {
			return nil, caller.Forbid("join as a server", messages.Role_ROLE_SERVER)
		}
		response, err := h.joinServer(post.Context(), kind.JoinServer)
		return response, logRefusal(caller, err)
	}
	return nil, caller.Refuse(messages.FailureCode_FAILURE_CODE_FORBIDDEN, "a token is good only for joining")
}

func (h *Handler) serveWithCertificate(post *http.Request) (*joinpb.Response, error) {
	ctx := post.Context()
	caller := h.Refusals.Anonymous(post)
	who, err := pki.PeerIdentity(post.TLS)
	if err != nil {
		return nil, caller.Refuse(messages.FailureCode_FAILURE_CODE_UNAUTHENTICATED, err.Error())
	}
	check := &plumbing.CheckPeerRequest{Role: who.Role, Key: who.Key(), Node: who.Node}
	if _, err := h.Gateway.Call(ctx, check); err != nil {
		return nil, logRefusal(caller, err)
	}
	request := &joinpb.Request{}
	if err := join.ReadMessage(post.Body, request); err != nil {
		return nil, invalid(err)
	}
	switch {
	case request.GetRenew() != nil && who.Role == messages.Role_ROLE_AGENT:
		chain, err := h.Authority.Issue(who)
		return &joinpb.Response{Certificate: chain}, err
	case request.GetRemoveServer() != nil && who.Role == messages.Role_ROLE_SERVER:
		return &joinpb.Response{}, h.RemoveServer(ctx, request.GetRemoveServer())
	}
	return nil, caller.Refuse(messages.FailureCode_FAILURE_CODE_FORBIDDEN,
		"the holder of this certificate may not ask for that")
}

// logRefusal logs an error if it is a refusal, and not a failure that is worth a retry.
func logRefusal(caller guard.Caller, err error) error {
	if failure, ok := errors.AsType[*messages.Failure](err); ok && !failure.Retryable() {
		return caller.Refuse(failure.Code, failure.Message)
	}
	return err
}

func (h *Handler) joinAgent(ctx context.Context, request *joinpb.JoinAgent) (*joinpb.Response, error) {
	who, err := pki.ParseCertificateRequest(request.CertificateRequest)
	if err != nil {
		return nil, invalid(err)
	}
	chain, err := h.AdmitAgent(ctx, who, request.Name)
	if err != nil {
		return nil, err
	}
	addresses, err := h.Addresses(ctx)
	return &joinpb.Response{Certificate: chain, Servers: addresses}, err
}

// AdmitAgent makes a node for the holder of a key, and returns its certificate.
func (h *Handler) AdmitAgent(ctx context.Context, who pki.Identity, name string) ([]byte, error) {
	request := &plumbing.AdmitNodeRequest{Name: name, Key: who.Key()}
	admitted, err := guard.Call[*plumbing.AdmitNodeResponse](ctx, h.Gateway, request)
	if err != nil {
		return nil, err
	}
	return h.Authority.Issue(who.AsAgent(admitted.Node))
}

// Addresses returns those of the servers that have finished joining.
func (h *Handler) Addresses(ctx context.Context) ([]string, error) {
	servers, err := h.servers(ctx)
	return voterAddresses(servers, nil), err
}

func (h *Handler) servers(ctx context.Context) ([]*messages.ServerInfo, error) {
	list, err := guard.Call[*messages.ListServersResponse](ctx, h.Gateway, &messages.ListServersRequest{})
	return list.GetServers(), err
}

func voterAddresses(servers []*messages.ServerInfo, except *messages.ServerInfo) (addresses []string) {
	for _, server := range servers {
		if server.Voter && server != except {
			addresses = append(addresses, server.Address)
		}
	}
	return addresses
}

func invalid(err error) error {
	return messages.Failf(messages.FailureCode_FAILURE_CODE_INVALID, "%v", err)
}
