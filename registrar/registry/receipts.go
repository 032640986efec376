package registry

import (
	"hash/crc32"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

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

// userRequest is a user's write, of which several copies may arrive in any order.
type userRequest interface {
	GetRequestId() string
	GetRetry() bool
}

var operationKind = (&plumbing.Operation{}).ProtoReflect().Descriptor().Oneofs().ByName("kind")

// userRequestOf returns the body of an operation if that is a user's write, and otherwise nil.
func userRequestOf(op *plumbing.Operation) userRequest {
	field := op.ProtoReflect().WhichOneof(operationKind)
	if field == nil || field.Message() == nil {
		return nil
	}
	request, _ := op.ProtoReflect().Get(field).Message().Interface().(userRequest)
	return request
}

// checksumOf sums up what an Apply or an Act asks for. It is zero for the other writes, of which the servers
// may make up a part afresh for each try.
func checksumOf(request userRequest) uint32 {
	var content proto.Message
	switch request := request.(type) {
	case *messages.ApplyRequest:
		content = &messages.ApplyRequest{Pools: request.Pools, Services: request.Services}
	case *messages.ActRequest:
		content = &messages.ActRequest{Actions: request.Actions}
	default:
		return 0
	}
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(content)
	if err != nil {
		return 0
	}
	return crc32.ChecksumIEEE(encoded)
}

// applyOnce applies an operation, unless it is a user's write whose request ID has a receipt. That gets the same
// answer as before, or is refused if it asks for something else.
//
// A write that is refused or changes nothing stores no receipt, unless it is a retry. An earlier try may
// then be lying in a frozen server, and without a receipt would apply after its sender had been told no.
func (w *Writer) applyOnce(op *plumbing.Operation, outcome *plumbing.Outcome) *messages.Failure {
	request := userRequestOf(op)
	if request == nil || request.GetRequestId() == "" {
		return w.dispatch(op, outcome)
	}
	id := request.GetRequestId()
	checksum := checksumOf(request)
	if receipt := receiptTable.Get(w.live.db, name{text: id}); receipt != nil {
		// A refusal stands for a write whose content it does not carry.
		_, standsIn := request.(*plumbing.RefuseRequest)
		if !standsIn && receipt.Checksum != 0 && receipt.Checksum != checksum {
			return messages.Failf(invalid, "the request ID %q was used for another write: give each write its own", id)
		}
		outcome.Changes, outcome.Exec = receipt.Changes, receipt.Exec
		return receipt.Failure
	}
	failure := w.dispatch(op, outcome)
	switch {
	case failure == nil && (w.tx.Changed() || request.GetRetry()):
		w.putReceipt(&plumbing.Receipt{
			RequestId: id, At: w.now, Checksum: checksum, Changes: outcome.Changes, Exec: outcome.Exec,
		})
	case request.GetRetry():
		w.undo()
		// Text that is not UTF-8 would fail the whole batch, and a part of a long one would keep all of it in memory.
		text := units.Truncate(failure.Message, maxRefusalBytes)
		failure = &messages.Failure{Code: failure.Code, Message: strings.Clone(text)}
		w.putReceipt(&plumbing.Receipt{RequestId: id, At: w.now, Checksum: checksum, Failure: failure})
		w.tx.Keep()
	}
	return failure
}

func (w *Writer) putReceipt(receipt *plumbing.Receipt) {
	receiptTable.Put(w.tx, receipt)

	// A few at a time outruns the one added, and keeps this write small.
	const sweep = 8
	for range sweep {
		oldest := receiptsByAge.First(w.live.db)
		if receiptTable.Len(w.live.db) <= maxReceipts && w.now-oldest.At < int64(receiptLife) {
			break
		}
		receiptTable.Delete(w.tx, oldest)
	}
}
