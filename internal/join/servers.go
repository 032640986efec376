package join

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/join/joinpb"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage/etcd"
)

func (d *Handler) joinServer(ctx context.Context, request *joinpb.JoinServer) (*joinpb.Response, error) {
	who, err := pki.ParseCertificateRequest(request.CertificateRequest)
	if err != nil {
		return nil, invalid(err)
	}
	if err := d.checkStorage(request); err != nil {
		return nil, err
	}
	record := &plumbing.Server{Key: who.Key(), Name: request.Name, Address: request.Address, PeerAddress: request.PeerAddress}
	if err := d.makeWay(ctx, record); err != nil {
		return nil, err
	}
	register := &plumbing.RegisterServerRequest{Server: record}
	if _, err := d.Gateway.Call(ctx, register); err != nil {
		return nil, err
	}
	response := &joinpb.Response{Authority: d.Authority.KeyPairPEM(), SecretsKey: d.SecretsKey}
	if d.Embedded == nil {
		return response, nil
	}
	admission, err := d.Embedded.AddLearner(ctx, record.PeerAddress)
	if err != nil {
		return nil, fromEtcd(err)
	}
	response.Member = admission.Member
	for _, m := range admission.Members {
		response.Members = append(response.Members, &joinpb.Member{Id: m.ID, Name: m.Name, Address: m.Address, Learner: m.Learner})
	}
	// The registry may have kept the first record.
	register = proto.CloneOf(register)
	register.Server.Member = admission.Member
	_, err = d.Gateway.Call(ctx, register)
	return response, err
}

// checkStorage refuses a server that would keep its registry elsewhere than the cluster does.
func (d *Handler) checkStorage(request *joinpb.JoinServer) error {
	switch {
	case d.Embedded == nil && d.Prefix == "":
		return conflict("no server can join `troupe dev`, though agents can: start the first one with `troupe server`")
	case d.Embedded != nil && request.PeerAddress == "":
		return conflict("this cluster runs its own etcd: leave out --etcd")
	case d.Embedded == nil && request.EtcdPrefix == "":
		return conflict("this cluster is on an outside etcd: give --etcd, as its other servers do")
	case request.EtcdPrefix != d.Prefix:
		return conflict("this cluster is under another prefix of its etcd: give --etcd-prefix %s", d.Prefix)
	}
	return nil
}

// makeWay refuses a peer address that is taken, and withdraws one that the joiner asked for before.
func (d *Handler) makeWay(ctx context.Context, joiner *plumbing.Server) error {
	servers, err := d.servers(ctx)
	if err != nil {
		return err
	}
	for _, other := range servers {
		if other.Key != joiner.Key && other.PeerAddress == joiner.PeerAddress && joiner.PeerAddress != "" {
			return conflict("the server %s has the peer address %s: use another, or first run `troupe server rm %[1]s`", other.Name, other.PeerAddress)
		}
	}
	for _, earlier := range servers {
		switch {
		case earlier.Key != joiner.Key:
		case earlier.Voter:
			return conflict("this server has joined before, as %s, and lost its data: run `troupe server rm %[1]s`, and join again", earlier.Name)
		case earlier.PeerAddress != joiner.PeerAddress:
			return d.leaveEtcd(ctx, earlier)
		}
	}
	return nil
}

// RemoveServer takes a server out of etcd and then out of the registry. It can be repeated.
func (d *Handler) RemoveServer(ctx context.Context, request *messages.RemoveServerRequest) error {
	d.leaving.RLock()
	defer d.leaving.RUnlock()
	// A caller that goes away must not leave the work half done.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), workTime)
	defer cancel()
	// It may be sent more than once from here too.
	request = proto.CloneOf(request)
	request.Retry = true
	servers, err := d.servers(ctx)
	if err != nil {
		return err
	}
	// Of a name that is not there, the gateway knows whether this very request removed it.
	if i := slices.IndexFunc(servers, func(s *messages.ServerInfo) bool { return s.Name == request.Name }); i >= 0 {
		others := addressesOf(servers, servers[i])
		switch {
		case len(others) == 0:
			return d.settle(ctx, request, conflict("%s is the cluster's last server: join another before you remove it", request.Name))
		case servers[i].Key == d.Self.Identity().Key():
			_, err := AsMember(d.Self, others).call(ctx, &joinpb.Request{Kind: &joinpb.Request_RemoveServer{RemoveServer: request}})
			return err
		}
		if open, err := d.unanswered(ctx, request); !open {
			return err
		}
		if err := d.leaveEtcdOnce(ctx, request.RequestId, servers[i]); err != nil {
			return d.settle(ctx, request, err)
		}
		if err := d.dropRecord(ctx, request); err == nil || messages.AsFailure(err).Retryable() {
			return err
		}
		// Another copy was refused meanwhile, with a warning of this. The record must go all the same.
		request.RequestId = rand.Text()
	}
	return d.dropRecord(ctx, request)
}

// dropRecord persists, since the server that has just left etcd may have been the leader.
func (d *Handler) dropRecord(ctx context.Context, request *messages.RemoveServerRequest) error {
	return retry.Do(ctx, nil, func() error {
		_, err := d.Gateway.Call(ctx, request)
		return err
	})
}

// unanswered reports whether no other copy of a removal has been answered, and otherwise gives that
// answer. etcd knows nothing of request IDs, so this comes before it is told.
func (d *Handler) unanswered(ctx context.Context, request *messages.RemoveServerRequest) (bool, error) {
	none := messages.Failf(messages.FailureCode_FAILURE_CODE_NOT_FOUND, "the request has no receipt")
	_, err := d.Gateway.Call(ctx, &plumbing.RefuseRequest{RequestId: request.RequestId, Refusal: none})
	if err != nil && proto.Equal(messages.AsFailure(err), none) {
		return true, nil
	}
	return false, err
}

// settle has the registry remember a refusal that is final, unless another copy of the removal has been answered.
func (d *Handler) settle(ctx context.Context, request *messages.RemoveServerRequest, err error) error {
	if refusal := messages.AsFailure(err); !refusal.Retryable() {
		_, err = d.Gateway.Call(ctx, &plumbing.RefuseRequest{RequestId: request.RequestId, Retry: true, Refusal: refusal})
	}
	return err
}

// AwaitRemovals returns when those under way have ended, one of which may be this server's own.
func (d *Handler) AwaitRemovals() {
	d.leaving.Lock()
	defer d.leaving.Unlock()
}

func (d *Handler) leaveEtcd(ctx context.Context, server *messages.ServerInfo) error {
	if d.Embedded == nil {
		return nil
	}
	if server.Member != 0 {
		return fromEtcd(d.Embedded.RemoveMember(ctx, server.Member))
	}
	// A join that was cut short may have added a learner without recording it.
	members, err := d.Embedded.Members(ctx)
	if i := slices.IndexFunc(members, func(m etcd.Member) bool { return m.Learner && m.Address == server.PeerAddress }); i >= 0 {
		err = d.Embedded.RemoveMember(ctx, members[i].ID)
	}
	return fromEtcd(err)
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
