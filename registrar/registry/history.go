package registry

import (
	"fmt"
	"time"

	"github.com/troupe/troupe/messages"
)

const (
	maxEvents   = 10_000
	maxReceipts = 100_000
	receiptLife = 10 * time.Minute
)

func (w *Writer) event(kind, namespace, subject, format string, args ...any) {
	w.events.put(&messages.Event{
		Id: issue(&w.editMeta().LastEvent), At: w.now,
		Kind: kind, Namespace: namespace, Name: subject, Message: fmt.Sprintf(format, args...),
	})
	if w.live.events.len() > maxEvents {
		w.events.delete(w.live.events.first())
	}
}

// taskEvent records what is done to a task that has a node. The text follows "slot 1 on n1".
func (w *Writer) taskEvent(kind string, task *messages.Task, format string, args ...any) {
	service := w.live.Service(task.Service)
	w.event(kind, service.Namespace, service.Name, "%s on %s %s", slotName(task), w.live.Provider(task.Node).GetName(), fmt.Sprintf(format, args...))
}

// once applies a user's write unless one with the same request ID has been applied, and then gives
// that one's answer. A write that changes nothing leaves no receipt, so that it stores nothing.
func (w *Writer) once(requestID string, outcome *messages.Outcome, write func() *messages.Failure) *messages.Failure {
	if receipt := w.live.receipts.get(name{text: requestID}); receipt != nil {
		outcome.Changes = receipt.Changes
		return nil
	}
	before := w.size
	if failure := write(); failure != nil || w.size == before || requestID == "" {
		return failure
	}
	w.receipts.put(&messages.Receipt{RequestId: requestID, At: w.now, Changes: outcome.Changes})

	// A few at a time outruns the one added, and keeps this write small.
	const sweep = 8
	for range sweep {
		oldest := w.live.receiptAges.first()
		if w.live.receipts.len() <= maxReceipts && w.now-oldest.At < int64(receiptLife) {
			break
		}
		w.receipts.delete(oldest)
	}
	return nil
}
