package registrar

import (
	"context"
	"errors"
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/registrar/storage"
)

const (
	// A try at a write gets tryTimeout, and a second more for each bytesPerSecond of it.
	tryTimeout     = 2 * time.Second
	bytesPerSecond = 1 << 20
	// storeTimeout is how long storage may stay silent before the registrar aborts.
	storeTimeout = 20 * time.Second
	retryPause   = 10 * time.Millisecond
)

var errOtherWriter = errors.New("another writer has taken over the registry")

type batch struct {
	requests []request
	// effects is nil if the batch changes nothing, and then head is the registrar's own.
	effects  *plumbing.Effects
	snapshot *registry.Snapshot
	head     storage.Head
	size     int
	began    time.Time
}

func (r *registrar) commit(c *kit.Context) {
	b := &batch{requests: r.open, head: r.head, size: r.writer.Size(), began: c.Now()}
	if b.size > 0 {
		b.head = storage.Head{Version: r.head.Version + 1, Batch: c.Random()}
		b.effects, b.snapshot = r.writer.EndBatch(b.head.Version)
	}
	r.inFlight = b
	r.open = nil
	r.try(c, b)
}

func (r *registrar) try(c *kit.Context, b *batch) {
	store, prev := r.Storage, r.head.Version
	timeout := tryTimeout + time.Duration(b.size/bytesPerSecond)*time.Second
	c.Do("store", timeout, func(ctx context.Context) error { return b.store(ctx, store, prev) }, func(err error) {
		switch {
		case err == nil:
			r.committed(c, b)
		case errors.Is(err, context.DeadlineExceeded) && c.Now().Sub(b.began) < storeTimeout:
			c.After(retryPause, func() { r.try(c, b) })
		default:
			r.abort(c, storageFailure("store a batch", err))
		}
	})
}

// store returns nil once the batch is known to have been the head of the log. A batch that changes nothing checks the
// head too, since otherwise a deposed leader would acknowledge it.
func (b *batch) store(ctx context.Context, store storage.Storage, prev uint64) error {
	if b.effects != nil {
		data, err := encode(b.effects)
		if err != nil {
			return err
		}
		// A mismatch may be with an earlier try at this same batch.
		if err := store.Append(ctx, prev, b.head, data); !errors.Is(err, storage.ErrMismatch) {
			return err
		}
	}
	head, err := store.Head(ctx)
	if err == nil && head != b.head {
		return errOtherWriter
	}
	return err
}

// committed publishes and notifies before it replies. So whoever hears of an outcome can read it in
// the handle, and every subscriber has it in its mailbox.
func (r *registrar) committed(c *kit.Context, b *batch) {
	r.inFlight = nil
	r.head = b.head
	if b.effects != nil {
		r.Handle.Publish(b.snapshot)
		r.subscribers.notify(c, b.head.Version, b.effects)
		r.considerCheckpoint(c, b)
		r.Meter.Committed(b.effects, len(b.requests), b.size, c.Now().Sub(b.began))
	}
	r.serving = true
	for _, req := range b.requests {
		req.outcome.Version = b.head.Version
		c.Send(req.sender, req.outcome)
	}
	r.advance(c)
}

func storageFailure(doing string, err error) *messages.Failure {
	if errors.Is(err, storage.ErrUnreadable) {
		return messages.Failf(messages.FailureCode_FAILURE_CODE_UNREADABLE, "%v", err)
	}
	return messages.Failf(messages.FailureCode_FAILURE_CODE_UNAVAILABLE, "cannot %s: %v", doing, err)
}
