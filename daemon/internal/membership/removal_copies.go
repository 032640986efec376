package membership

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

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
