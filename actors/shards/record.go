package shards

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// A record forgets old requests by the clock, but a wrong clock cannot make one take effect twice. The record keeps the
// latest time at which any that it has forgotten was made, and does not take a repeat that is no newer.
const (
	// keepCourier is how long a courier's last request is remembered, and keepReleased another actor's once that has
	// said that it is done with it.
	keepCourier, keepReleased = 2 * named.MaxTimeout, time.Minute

	// A reply is not kept in a record that would have more than maxBytesWithReply.
	maxBytesWithReply = actorstate.MaxRecordBytes / 2
	// entryBytes is more than the fixed fields of anything that is added to a record.
	entryBytes = 96
	// maxTurnBytes is what a turn may bring a record to. The rest is for what the host adds between two turns.
	maxTurnBytes = actorstate.MaxRecordBytes - 64<<10
)

func payloadSize(payload *plumbing.Payload) int {
	return len(payload.GetType()) + len(payload.GetValue())
}

// recordOf returns the record of an entity that is loaded.
func (h *host) recordOf(e *entity) *plumbing.ActorRecord {
	w := e.busy()
	if w.record == nil {
		w.record, w.size = &plumbing.ActorRecord{}, len(e.stored)
		_ = proto.Unmarshal(e.stored, w.record) // it was checked as it was loaded
	}
	return w.record
}

func senderOf(record *plumbing.ActorRecord, courier uint64, call *plumbing.Call) *plumbing.SenderRecord {
	for _, sender := range record.Senders {
		if call.Key == nil && sender.Courier == courier || call.Key != nil && bytes.Equal(sender.Key, call.Key.Sender) {
			return sender
		}
	}
	return nil
}

// numbersOf returns a call's number and floor, as its sender counts.
func numbersOf(call *plumbing.Call) (number, floor uint64) {
	if call.Key != nil {
		return call.Key.Number, call.Key.Number
	}
	return call.Number, call.Floor
}

func findRequest(sender *plumbing.SenderRecord, number uint64) (at int, found bool) {
	byNumber := func(request *plumbing.TakenRequest, number uint64) int { return cmp.Compare(request.Number, number) }
	return slices.BinarySearchFunc(sender.GetRequests(), number, byNumber)
}

// fromOutbox reports whether a call is another actor's stored message.
func fromOutbox(call *plumbing.Call) bool { return call.Key != nil && call.Key.KeepMillis == 0 }

// recall returns the outcome of a call if the record settles it, and otherwise nil.
func (h *host) recall(e *entity, w waiter) *outcome {
	call := w.call
	if !call.Repeat && call.Key == nil {
		return nil
	}
	record := h.recordOf(e)
	sender := senderOf(record, w.client.hello.Courier, call)
	number, _ := numbersOf(call)
	if call.Key.GetRelease() {
		h.release(e, sender, call)
		return &outcome{}
	}
	at, found := findRequest(sender, number)
	forgottenUntil := max(record.ForgottenUntil, h.now.Add(-keepCourier).UnixMilli())
	switch {
	case found && call.WantsReply && sender.Requests[at].Reply == nil:
		return new(replyLost("the actor had not replied, or its reply was too large to keep"))
	case found:
		return &outcome{reply: sender.Requests[at].Reply}
	case number < sender.GetFloor() && fromOutbox(call):
		return &outcome{}
	case number < sender.GetFloor(), call.MadeAt <= forgottenUntil && (call.Key == nil || fromOutbox(call)):
		const text = "the actor no longer knows whether it has had the message: check that the nodes' clocks agree"
		return &outcome{failure: messages.Failf(unknown, text)}
	}
	return nil
}

// isOvertaken reports whether a delivery, which may be nil, repeats a call that changed nothing, while a later call of
// its courier has.
func (h *host) isOvertaken(d *delivery) bool {
	if d == nil || !d.call.GetRepeat() || fromOutbox(d.call) {
		return false
	}
	sender := senderOf(h.recordOf(d.entity), d.courier, withoutKey(d.call))
	at, _ := findRequest(sender, d.call.Number)
	return at < len(sender.GetRequests())
}

// withoutKey is a call as its courier counts it.
func withoutKey(call *plumbing.Call) *plumbing.Call {
	return &plumbing.Call{Number: call.Number, Floor: call.Floor, MadeAt: call.MadeAt}
}

// withDoubt is the failure for a message that may have taken effect all the same.
func withDoubt(cause *messages.Failure) *messages.Failure {
	return messages.Failf(unknown, "%s; the message may have taken effect", cause.Message)
}

func replyLost(why string) outcome {
	const format = "the actor has handled the message, but there is no reply: %s"
	return outcome{failure: messages.Failf(unknown, format, why)}
}

// release lets an entity forget another actor, which may be nil, a little later.
func (h *host) release(e *entity, sender *plumbing.SenderRecord, call *plumbing.Call) {
	if sender == nil || sender.Floor > call.Key.Number {
		return
	}
	sender.Floor, sender.Requests = call.Key.Number+1, nil
	sender.MadeAt = max(sender.MadeAt, call.MadeAt)
	sender.ExpiresAt = h.now.Add(keepReleased).UnixMilli()
	h.markDirty(e)
}

// remember adds a delivery that has taken effect to its entity's record, or adds its reply.
func (h *host) remember(d *delivery, reply *plumbing.Payload) {
	h.rememberCall(d.entity, d.courier, d.call, reply)
	if d.call.Key != nil && !fromOutbox(d.call) {
		// It has a place in its courier's order too.
		h.rememberCall(d.entity, d.courier, withoutKey(d.call), nil)
	}
}

func (h *host) rememberCall(e *entity, courier uint64, call *plumbing.Call, reply *plumbing.Payload) {
	record := h.recordOf(e)
	sender := senderOf(record, courier, call)
	if sender == nil {
		sender = &plumbing.SenderRecord{Key: call.Key.GetSender()}
		if call.Key == nil {
			sender.Courier = courier
		}
		record.Senders = append(record.Senders, sender)
	}
	number, floor := numbersOf(call)
	sender.Floor = max(sender.Floor, floor)
	over, _ := findRequest(sender, sender.Floor)
	sender.Requests = sender.Requests[over:]

	switch {
	case call.Key == nil:
		sender.MadeAt = max(sender.MadeAt, call.MadeAt)
		sender.ExpiresAt = h.now.Add(keepCourier).UnixMilli()
	case fromOutbox(call):
		sender.MadeAt = max(sender.MadeAt, call.MadeAt)
		sender.ExpiresAt = 0
	default:
		keep := min(time.Duration(call.Key.KeepMillis)*time.Millisecond, named.KeepRequestID)
		sender.ExpiresAt = h.now.Add(keep).UnixMilli()
	}
	if !h.fits(e, payloadSize(reply), maxBytesWithReply) {
		reply = nil
	}
	e.work.size += entryBytes + payloadSize(reply)
	if at, found := findRequest(sender, number); found {
		sender.Requests[at].Reply = reply
	} else {
		sender.Requests = slices.Insert(sender.Requests, at, &plumbing.TakenRequest{Number: number, Reply: reply})
	}
	h.markDirty(e)
}

// fits reports whether an entity's record stays within a limit if it grows.
func (h *host) fits(e *entity, growth, limit int) bool {
	record := h.recordOf(e)
	if e.work.size+growth > limit {
		e.work.size = proto.Size(record)
	}
	return e.work.size+growth <= limit
}

// forgetOld reports whether it has changed the record.
func (h *host) forgetOld(record *plumbing.ActorRecord) bool {
	now, had := h.now.UnixMilli(), len(record.Senders)
	record.Senders = slices.DeleteFunc(record.Senders, func(sender *plumbing.SenderRecord) bool {
		old := sender.ExpiresAt != 0 && sender.ExpiresAt <= now
		if old {
			record.ForgottenUntil = max(record.ForgottenUntil, sender.MadeAt)
		}
		return old
	})
	if at := emptyAt(record); at != 0 && at <= now {
		record.Reset()
		return true
	}
	return len(record.Senders) < had
}

// emptyAt returns when a record will have nothing left to keep, or zero if that needs a turn.
func emptyAt(record *plumbing.ActorRecord) int64 {
	if record.State != nil || len(record.Reminders)+len(record.Outbox) > 0 {
		return 0
	}
	at := record.ForgottenUntil + keepCourier.Milliseconds()
	for _, sender := range record.Senders {
		if sender.ExpiresAt == 0 {
			return 0
		}
		at = max(at, sender.ExpiresAt)
	}
	return at
}

// whyNotStored returns nil if the result of a turn can go in its entity's record.
func (h *host) whyNotStored(e *entity, t *turn) *messages.Failure {
	if !e.shard.durable() || t.isRead() {
		return nil
	}
	if t.changes() && h.isOvertaken(t.delivery) {
		return messages.Failf(unavailable, "the message was delayed, and a later one from this node has taken effect")
	}
	record := h.recordOf(e)
	growth := 0
	if t.changed {
		growth = payloadSize(t.state) - payloadSize(record.State)
	}
	for _, reminder := range t.reminders {
		growth += growthBy(record, reminder)
	}
	for _, entry := range t.sends {
		growth += proto.Size(entry) + entryBytes
	}
	if growth > 0 && h.commits.full != "" {
		return messages.Failf(noRoom, "%s", h.commits.full)
	}
	// A reminder that has fired makes no entry.
	if t.delivery != nil && t.delivery.call != nil {
		growth += entryBytes
	}
	fits := growth <= 0 || h.fits(e, growth, maxTurnBytes) || h.forgetOld(record) && h.fits(e, growth, maxTurnBytes)
	if !fits {
		return messages.Failf(noRoom, "the actor's record is at its limit of %s: it has %s",
			units.Bytes(maxTurnBytes), describe(record))
	}
	e.work.size += max(growth, 0)
	return nil
}

func describe(record *plumbing.ActorRecord) string {
	return fmt.Sprintf("%s of state, %s, %s still to deliver, and the recent requests of %s",
		units.Bytes(int64(payloadSize(record.State))), units.Count(len(record.Reminders), "reminder"),
		units.Count(len(record.Outbox), "message"), units.Count(len(record.Senders), "sender"))
}

// change puts what a turn has changed in its entity's record.
func (h *host) change(e *entity, t *turn) {
	record := h.recordOf(e)
	if t.changed {
		record.State = t.state
	}
	for _, reminder := range t.reminders {
		setReminder(record, reminder)
	}
	for _, entry := range t.sends {
		h.addToOutbox(record, entry)
	}
	h.markDirty(e)
}
