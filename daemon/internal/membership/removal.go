package membership

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/join"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage/etcd"
)

// RemoveServer takes a server out of etcd and then out of the registry. It can be repeated.
func (h *Handler) RemoveServer(ctx context.Context, request *messages.RemoveServerRequest) error {
	h.removing.RLock()
	defer h.removing.RUnlock()
	// A caller that goes away must not leave the work half done.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), join.RequestTimeout)
	defer cancel()
	// This server may itself send the request more than once.
	request = proto.CloneOf(request)
	request.Retry = true
	servers, err := h.servers(ctx)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(servers, func(s *messages.ServerInfo) bool { return s.Name == request.Name })
	if i < 0 {
		// The gateway knows whether an earlier copy of this request removed it.
		return h.removeFromRegistry(ctx, request)
	}
	others := voterAddresses(servers, servers[i])
	switch {
	case len(others) == 0:
		refusal := conflict("%s is the cluster's last server: join another before you remove it", request.Name)
		return h.recordRefusal(ctx, request, refusal)
	case servers[i].Key == h.Self.Identity().Key():
		// A server cannot finish its own removal.
		return join.AsMember(h.Self, others).RemoveServer(ctx, request)
	}
	if ok, err := h.isUnanswered(ctx, request); !ok {
		return err
	}
	if h.HandOver != nil {
		if err := h.HandOver(ctx, servers[i].Key); err != nil {
			return h.recordRefusal(ctx, request, err)
		}
	}
	if err := h.removeFromEtcdOnce(ctx, request.RequestId, servers[i]); err != nil {
		return h.recordRefusal(ctx, request, err)
	}
	if err := h.removeFromRegistry(ctx, request); err == nil || messages.AsFailure(err).Retryable() {
		return err
	}
	// Another copy was refused meanwhile, with a warning that this one might take effect. The record must still go.
	request.RequestId = rand.Text()
	return h.removeFromRegistry(ctx, request)
}

// removeFromRegistry retries, since the server that has just left etcd may have been the leader.
func (h *Handler) removeFromRegistry(ctx context.Context, request *messages.RemoveServerRequest) error {
	return retry.Do(ctx, nil, func() error {
		_, err := h.Gateway.Call(ctx, request)
		return err
	})
}

// isUnanswered reports whether no other copy of a removal has been answered, and otherwise gives that
// answer. etcd knows nothing of request IDs, so this comes before it is told.
func (h *Handler) isUnanswered(ctx context.Context, request *messages.RemoveServerRequest) (bool, error) {
	none := messages.Failf(messages.FailureCode_FAILURE_CODE_NOT_FOUND, "the request has no receipt")
	_, err := h.Gateway.Call(ctx, &plumbing.RefuseRequest{RequestId: request.RequestId, Refusal: none})
	if err != nil && proto.Equal(messages.AsFailure(err), none) {
		return true, nil
	}
	return false, err
}

// recordRefusal stores a refusal that is final, unless another copy of the removal has been answered.
func (h *Handler) recordRefusal(ctx context.Context, request *messages.RemoveServerRequest, err error) error {
	if refusal := messages.AsFailure(err); !refusal.Retryable() {
		_, err = h.Gateway.Call(ctx, &plumbing.RefuseRequest{
			RequestId: request.RequestId, Retry: true, Refusal: refusal,
		})
	}
	return err
}

// AwaitRemovals returns when the removals under way have ended. One of them may be this server's own.
func (h *Handler) AwaitRemovals() {
	h.removing.Lock()
	defer h.removing.Unlock()
}

func (h *Handler) removeFromEtcd(ctx context.Context, server *messages.ServerInfo) error {
	if h.Embedded == nil {
		return nil
	}
	if server.Member != 0 {
		return fromEtcd(h.Embedded.RemoveMember(ctx, server.Member))
	}
	// A join that was cut short may have added a learner without recording it.
	members, err := h.Embedded.Members(ctx)
	i := slices.IndexFunc(members, func(m etcd.Member) bool { return m.Learner && m.Address == server.PeerAddress })
	if i >= 0 {
		err = h.Embedded.RemoveMember(ctx, members[i].ID)
	}
	return fromEtcd(err)
}

// severalCopies is the agreed outcome of a removal when more than one copy of its request has gone on to etcd.
const severalCopies = "several copies"

// removeFromEtcdOnce is removeFromEtcd for a request of which other copies may be under way, as in a frozen server.
// etcd knows nothing of request IDs, so the copies agree through the registry. A refusal comes without a warning only
// if no other copy has gone on to etcd, and then none ever will.
func (h *Handler) removeFromEtcdOnce(ctx context.Context, requestID string, server *messages.ServerInfo) error {
	if h.Embedded == nil || requestID == "" {
		return h.removeFromEtcd(ctx, server)
	}
	self := rand.Text()
	first, err := h.agree(ctx, requestID, "first copy", self)
	if err != nil {
		return err
	}
	if first != self {
		outcome, err := h.agree(ctx, requestID, "outcome", severalCopies)
		if err != nil {
			return err
		}
		if outcome != severalCopies {
			return conflict("%s", outcome)
		}
	}
	refusal := h.removeFromEtcd(ctx, server)
	if refusal == nil || messages.AsFailure(refusal).Retryable() {
		return refusal
	}
	outcome, err := h.agree(ctx, requestID, "outcome", refusal.Error())
	switch {
	case err != nil:
		return err
	case outcome == severalCopies:
		return conflict("%v; another try at this removal may still take effect, so look at `troupe servers`", refusal)
	}
	return refusal
}

// agree returns the first answer that any copy of a request has proposed to a question. The registry stores it as
// the receipt of a refusal, under an ID that is derived from the request's.
func (h *Handler) agree(ctx context.Context, requestID, question, proposal string) (string, error) {
	const code = messages.FailureCode_FAILURE_CODE_CONFLICT
	id := fmt.Sprintf("%.16x", sha256.Sum256([]byte(question+"\x00"+requestID)))
	refusal := messages.Failf(code, "%s", proposal)
	_, err := h.Gateway.Call(ctx, &plumbing.RefuseRequest{RequestId: id, Retry: true, Refusal: refusal})
	if agreed := messages.AsFailure(err); agreed.Code == code {
		return agreed.Message, nil
	}
	return "", err
}
