package membership

import (
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/join/joinpb"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage/etcd"
)

func (h *Handler) joinServer(ctx context.Context, request *joinpb.JoinServer) (*joinpb.Response, error) {
	who, err := pki.ParseCertificateRequest(request.CertificateRequest)
	if err != nil {
		return nil, invalid(err)
	}
	if err := h.checkStorage(request); err != nil {
		return nil, err
	}
	record := &plumbing.Server{
		Key: who.Key(), Name: request.Name, Address: request.Address, PeerAddress: request.PeerAddress,
		Level: request.Level, ActorDatabase: request.ActorDatabase,
	}
	if err := h.checkPeerAddress(ctx, record); err != nil {
		return nil, err
	}
	register := &plumbing.RegisterServerRequest{Server: record}
	if _, err := h.Gateway.Call(ctx, register); err != nil {
		return nil, err
	}
	response := &joinpb.Response{Authority: h.Authority.KeyPairPEM(), SecretsKey: h.SecretsKey}
	if h.Embedded == nil {
		return response, nil
	}
	admission, err := h.Embedded.AddLearner(ctx, record.PeerAddress)
	if err != nil {
		return nil, fromEtcd(err)
	}
	response.Member = admission.Member
	for _, m := range admission.Members {
		member := &joinpb.Member{Id: m.ID, Name: m.Name, Address: m.Address, Learner: m.Learner}
		response.Members = append(response.Members, member)
	}
	// The first request is copied, because the registry may have kept its record.
	register = proto.CloneOf(register)
	register.Server.Member = admission.Member
	_, err = h.Gateway.Call(ctx, register)
	return response, err
}

// AdmissionOf returns what a server that has joined needs to start its etcd. It is nil on an outside etcd.
func AdmissionOf(response *joinpb.Response) *etcd.Admission {
	if response.Member == 0 {
		return nil
	}
	admission := &etcd.Admission{Member: response.Member}
	for _, m := range response.Members {
		member := etcd.Member{ID: m.Id, Name: m.Name, Address: m.Address, Learner: m.Learner}
		admission.Members = append(admission.Members, member)
	}
	return admission
}

// checkStorage refuses a server that would keep its registry elsewhere than the cluster does.
func (h *Handler) checkStorage(request *joinpb.JoinServer) error {
	switch {
	case h.Embedded == nil && h.Prefix == "":
		return conflict("no server can join `troupe dev`, though agents can: start the first one with `troupe server`")
	case h.Embedded != nil && request.PeerAddress == "":
		return conflict("this cluster runs its own etcd: leave out --etcd")
	case h.Embedded == nil && request.EtcdPrefix == "":
		return conflict("this cluster is on an outside etcd: give --etcd, as its other servers do")
	case request.EtcdPrefix != h.Prefix:
		return conflict("this cluster is under another prefix of its etcd: give --etcd-prefix %s", h.Prefix)
	}
	return nil
}

// checkPeerAddress refuses a peer address that is taken. If the joining server asked for another before, that
// one is removed from etcd.
func (h *Handler) checkPeerAddress(ctx context.Context, joiner *plumbing.Server) error {
	servers, err := h.servers(ctx)
	if err != nil {
		return err
	}
	for _, other := range servers {
		if other.Key != joiner.Key && other.PeerAddress == joiner.PeerAddress && joiner.PeerAddress != "" {
			return conflict("the server %s has the peer address %s: use another, or first run `troupe server rm %[1]s`",
				other.Name, other.PeerAddress)
		}
	}
	for _, earlier := range servers {
		switch {
		case earlier.Key != joiner.Key:
		case earlier.Voter:
			return conflict("this server has joined before, as %s, and lost its data: "+
				"run `troupe server rm %[1]s`, and join again", earlier.Name)
		case earlier.PeerAddress != joiner.PeerAddress:
			return h.removeFromEtcd(ctx, earlier)
		}
	}
	return nil
}

func fromEtcd(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled), errors.Is(err, etcd.ErrRemoved):
		return messages.Failf(messages.FailureCode_FAILURE_CODE_UNAVAILABLE, "%v", err)
	}
	return conflict("%v", err)
}

func conflict(format string, args ...any) error {
	return messages.Failf(messages.FailureCode_FAILURE_CODE_CONFLICT, format, args...)
}
