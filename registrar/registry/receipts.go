package registry

import (
	"strings"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

const (
	maxReceipts = 100_000
	receiptLife = 10 * time.Minute
	// maxRefusalBytes bounds a stored refusal, which may quote its request.
	maxRefusalBytes = 1 << 10
)

// request is a user's write, of which several copies may arrive in any order.
type request interface {
	GetRequestId() string
	GetRetry() bool
}

// once applies a user's write unless its request ID has a receipt, and then gives the same answer.
//
// A write that is refused or changes nothing stores nothing, unless it is a retry. An earlier try may
// then be lying in a frozen server, and without a receipt would apply after its sender had been told no.
func (w *Writer) once(request request, outcome *plumbing.Outcome, write func() *messages.Failure) *messages.Failure {
	id := request.GetRequestId()
	if receipt := w.live.receipts.get(name{text: id}); receipt != nil {
		outcome.Changes, outcome.Exec = receipt.Changes, receipt.Exec
		return receipt.Failure
	}
	failure := write()
	switch applied := failure == nil && w.size != w.keptSize; {
	case id == "" || !applied && !request.GetRetry():
	case failure == nil:
		w.putReceipt(&plumbing.Receipt{RequestId: id, At: w.now, Changes: outcome.Changes, Exec: outcome.Exec})
	default:
		w.undo()
		// Text that is not UTF-8 would fail the whole batch, and a part of a long one would keep all of it in memory.
		text := units.Truncate(failure.Message, maxRefusalBytes)
		failure = &messages.Failure{Code: failure.Code, Message: strings.Clone(text)}
		w.putReceipt(&plumbing.Receipt{RequestId: id, At: w.now, Failure: failure})
		w.keep()
	}
	return failure
}

func (w *Writer) putReceipt(receipt *plumbing.Receipt) {
	w.receipts.put(receipt)

	// A few at a time outruns the one added, and keeps this write small.
	const sweep = 8
	for range sweep {
		oldest := w.live.receiptAges.first()
		if w.live.receipts.len() <= maxReceipts && w.now-oldest.At < int64(receiptLife) {
			break
		}
		w.receipts.delete(oldest)
	}
}
