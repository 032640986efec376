package join

import (
	"context"
	"errors"
	"net/http"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/join/joinpb"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage/etcd"
)

// Membership is that of an embedded etcd.
type Membership interface {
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
	// Self is the server that keeps the door.
	Self *pki.Member
	// Embedded is set for a cluster on its own etcd, and Prefix for one on an outside etcd. With
	// neither, no server can join.
	Embedded Membership
	Prefix   string
	Refusals *guard.RefusalLog

	// leaving is held for reading while a removal is under way.
	leaving sync.RWMutex
}

// ServeHTTP answers a joinpb.Request.
func (d *Handler) ServeHTTP(writer http.ResponseWriter, request *http.Request) {
	ctx, cancel := context.WithTimeout(request.Context(), workTime)
	defer cancel()
	serve := d.serveJoiner
	if request.TLS != nil && len(request.TLS.PeerCertificates) > 0 {
		serve = d.serveMember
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

func (d *Handler) serveJoiner(post *http.Request) (*joinpb.Response, error) {
	caller, err := d.Refusals.Authenticate(d.Gateway, post)
	if err != nil {
		return nil, err
	}
	request := &joinpb.Request{}
	if err := decode(post.Body, request); err != nil {
		return nil, invalid(err)
	}
	switch kind := request.Kind.(type) {
	case *joinpb.Request_JoinAgent:
		if caller.Role != messages.Role_ROLE_AGENT {
			return nil, caller.Forbid("join as an agent", messages.Role_ROLE_AGENT)
		}
		response, err := d.joinAgent(post.Context(), kind.JoinAgent)
		return response, logged(caller, err)
	case *joinpb.Request_JoinServer:
		if caller.Role != messages.Role_ROLE_SERVER {
			return nil, caller.Forbid("join as a server", messages.Role_ROLE_SERVER)
		}
		response, err := d.joinServer(post.Context(), kind.JoinServer)
		return response, logged(caller, err)
	}
	return nil, caller.Refuse(messages.FailureCode_FAILURE_CODE_FORBIDDEN, "a token is good only for joining")
}

func (d *Handler) serveMember(post *http.Request) (*joinpb.Response, error) {
	ctx, caller := post.Context(), d.Refusals.Anonymous(post)
	who, err := pki.PeerIdentity(post.TLS)
	if err != nil {
		return nil, caller.Refuse(messages.FailureCode_FAILURE_CODE_UNAUTHENTICATED, err.Error())
	}
	if _, err := d.Gateway.Call(ctx, &plumbing.CheckPeerRequest{Role: who.Role, Key: who.Key(), Node: who.Node}); err != nil {
		return nil, logged(caller, err)
	}
	request := &joinpb.Request{}
	if err := decode(post.Body, request); err != nil {
		return nil, invalid(err)
	}
	switch {
	case request.GetRenew() != nil && who.Role == messages.Role_ROLE_AGENT:
		chain, err := d.Authority.Issue(who)
		return &joinpb.Response{Certificate: chain}, err
	case request.GetRemoveServer() != nil && who.Role == messages.Role_ROLE_SERVER:
		return &joinpb.Response{}, d.RemoveServer(ctx, request.GetRemoveServer())
	}
	return nil, caller.Refuse(messages.FailureCode_FAILURE_CODE_FORBIDDEN, "the holder of this certificate may not ask for that")
}

// logged logs an error if it is a refusal, and not something that may pass.
func logged(caller guard.Caller, err error) error {
	if failure, ok := errors.AsType[*messages.Failure](err); ok && !failure.Retryable() {
		return caller.Refuse(failure.Code, failure.Message)
	}
	return err
}

func (d *Handler) joinAgent(ctx context.Context, request *joinpb.JoinAgent) (*joinpb.Response, error) {
	who, err := pki.ParseCertificateRequest(request.CertificateRequest)
	if err != nil {
		return nil, invalid(err)
	}
	chain, err := d.AdmitAgent(ctx, who, request.Name)
	if err != nil {
		return nil, err
	}
	addresses, err := d.Addresses(ctx)
	return &joinpb.Response{Certificate: chain, Servers: addresses}, err
}

// AdmitAgent makes a node for the holder of a key, and returns its certificate.
func (d *Handler) AdmitAgent(ctx context.Context, who pki.Identity, name string) ([]byte, error) {
	admitted, err := guard.Call[*plumbing.AdmitNodeResponse](ctx, d.Gateway, &plumbing.AdmitNodeRequest{Name: name, Key: who.Key()})
	if err != nil {
		return nil, err
	}
	who.Role, who.Node = messages.Role_ROLE_AGENT, admitted.Node
	return d.Authority.Issue(who)
}

// Addresses returns those of the servers that have finished joining.
func (d *Handler) Addresses(ctx context.Context) ([]string, error) {
	servers, err := d.servers(ctx)
	return addressesOf(servers, nil), err
}

func (d *Handler) servers(ctx context.Context) ([]*messages.ServerInfo, error) {
	list, err := guard.Call[*messages.ListServersResponse](ctx, d.Gateway, &messages.ListServersRequest{})
	return list.GetServers(), err
}

func addressesOf(servers []*messages.ServerInfo, except *messages.ServerInfo) (addresses []string) {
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
