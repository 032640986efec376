package shards

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/plumbing"
)

// An entity's messages to one actor go one at a time, each until that has stored it. The receiver remembers the sender
// for as long as it takes, and so is told after the last that it may forget. Each try follows a commit, so an entity
// that has moved makes none from its old node.

var sendBackoff = backoff.Policy{First: 100 * time.Millisecond, Cap: 30 * time.Second}

// try is the state of an entry of the outbox that has been sent.
type try struct {
	underWay bool
	failures int
	pause    *kit.Pending
}

func targetOf(entry *plumbing.OutboxEntry) named.Target {
	return named.Target{Namespace: entry.Namespace, Service: entry.Service, Name: entry.Name}
}

func (h *host) addToOutbox(record *plumbing.ActorRecord, entry *plumbing.OutboxEntry) {
	if record.SenderId == nil {
		record.SenderId = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, h.c.Random()), h.c.Random())
	}
	record.Sent++
	entry.Number = record.Sent
	record.Outbox = append(record.Outbox, entry)
}

// readyToSend returns the first entry for each receiver, unless that is being tried or has just failed.
func (h *host) readyToSend(e *entity) (ready []*plumbing.OutboxEntry) {
	outbox := h.recordOf(e).Outbox
	if len(outbox) == 0 || e.shard.stopping {
		return nil
	}
	seen := map[named.Target]bool{}
	for _, entry := range outbox {
		sending := e.work.tries[entry.Number]
		if !seen[targetOf(entry)] && (sending == nil || !sending.underWay && !sending.pause.Waiting()) {
			ready = append(ready, entry)
		}
		seen[targetOf(entry)] = true
	}
	return ready
}

// prepareSends is called as a record is about to be stored.
func (h *host) prepareSends(e *entity) []*plumbing.OutboxEntry {
	ready := h.readyToSend(e)
	if len(ready) > 0 {
		record := h.recordOf(e)
		record.TriedAt = max(record.TriedAt, h.now.UnixMilli())
	}
	return ready
}

// send tries the entries that a commit has made ready.
func (h *host) send(e *entity, stored *written) {
	w := e.work
	for _, entry := range stored.sends {
		if w.tries == nil {
			w.tries = map[uint64]*try{}
		}
		if w.tries[entry.Number] == nil {
			w.tries[entry.Number] = &try{}
		}
		w.tries[entry.Number].underWay = true
		call := named.Call{
			Target: targetOf(entry), Message: entry.Message, MadeAt: time.UnixMilli(stored.triedAt),
			Key: &plumbing.RequestKey{Sender: w.record.SenderId, Number: entry.Number, Release: entry.Message == nil},
		}
		h.Courier.Submit(call, func(result named.Result) {
			h.post(func(current *host) {
				if current == h && !e.shard.ended {
					h.sent(e, entry, result)
				}
			})
		})
	}
}

func (h *host) sent(e *entity, entry *plumbing.OutboxEntry, result named.Result) {
	w := e.work
	if failure := result.Failure; failure != nil {
		sending := w.tries[entry.Number]
		sending.underWay = false
		delay := sendBackoff.Delay(sending.failures, h.c.Random())
		sending.pause = h.after(delay, func() { h.markDirty(e) })
		sending.failures++
		// It is said less and less often.
		if sending.failures&(sending.failures-1) == 0 && entry.Message != nil {
			const format = "the actor %q will try again to deliver its %s to %v: %s"
			name := e.shard.nameOf(e.identity)
			h.print(e.shard, fmt.Sprintf(format, name, entry.Message.Type, targetOf(entry), failure))
		}
		return
	}
	delete(w.tries, entry.Number)
	at := slices.Index(w.record.Outbox, entry)
	sameReceiver := func(later *plumbing.OutboxEntry) bool { return targetOf(later) == targetOf(entry) }
	if entry.Message == nil || slices.ContainsFunc(w.record.Outbox[at+1:], sameReceiver) {
		w.record.Outbox = slices.Delete(w.record.Outbox, at, at+1)
	} else {
		entry.Message = nil
	}
	h.markDirty(e)
}
