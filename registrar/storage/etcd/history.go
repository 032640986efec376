package etcd

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/internal/units"
)

// The shares of etcd's quota, as divisors. They leave more than half of it to the registry.
const (
	// stateShare is the quota of actors' state.
	stateShare = 8
	// At historyShare of old revisions, writes of state wait for a compaction, which no pin holds up.
	historyShare = 4
	// With less than reserveShare free for any reason, etcd takes no writes of state.
	reserveShare = 4
	// A compaction is due at stepShare of old revisions, if not before.
	stepShare = 32
)

const (
	// revisionBytes is about what etcd's database takes for a revision of a key, apart from the key and the value.
	revisionBytes = 80
	// minStep is how much history is worth a compaction, unless the quota is small.
	minStep = 32 << 20
	// compactionDelay is how old a revision is when it is compacted, so that short reads on other servers can end.
	compactionDelay = 3 * time.Second
	// measureInterval is the least time between two questions to an etcd that is short of room.
	measureInterval = time.Second
	// usualQuota is etcd's own default, for an outside one that does not say.
	usualQuota = 2 << 30
)

// history compacts etcd as actors' state is written, and holds the writes back if they would outrun that. Each write
// leaves an old revision of its keys, and the registry's checkpoints are too rare to free them.
type history struct {
	kv *kv
	// hurry cuts the wait of a compaction short.
	hurry chan struct{}

	mu sync.Mutex
	// bytes is how much has been written and not yet compacted.
	bytes int64
	// inherited is true until the first compaction, which is for what the last leader or the last run has left.
	inherited bool
	// compacted is nil unless a compaction is under way, and is closed when that ends.
	compacted chan struct{}
	// inUse and quota are etcd's, as of measured.
	inUse, quota int64
	measured     time.Time
	// unmeasured is how much has been written since.
	unmeasured int64
}

func newHistory(kv *kv) *history {
	return &history{kv: kv, hurry: make(chan struct{}, 1), inherited: true, quota: usualQuota}
}

func (h *history) etcdQuota() int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.quota
}

func (h *history) measureOnce(ctx context.Context) {
	h.mu.Lock()
	never := h.measured.IsZero()
	h.mu.Unlock()
	if never {
		h.measure(ctx)
	}
}

// measure keeps the last figures if etcd gives none.
func (h *history) measure(ctx context.Context) {
	var inUse, quota int64
	err := h.kv.request(ctx, "measure", func(ctx context.Context) (err error) {
		inUse, quota, err = h.kv.host.space(ctx)
		return err
	})
	h.mu.Lock()
	defer h.mu.Unlock()
	if err != nil && isTransient(err) {
		return
	}
	h.measured, h.unmeasured = time.Now(), 0
	if err == nil {
		h.inUse = inUse
	}
	if quota > 0 {
		h.quota = quota
	}
}

// These three are called with the mutex held.
func (h *history) tooLong() bool { return h.bytes >= h.quota/historyShare }
func (h *history) crowded() bool { return h.inUse > h.quota-h.quota/reserveShare }

// step grows with the database, since a compaction reads all of it.
func (h *history) step() int64 { return min(max(minStep, h.inUse/2), h.quota/stepShare) }

// admit returns nil once a write may go ahead.
func (h *history) admit(ctx context.Context, deletion bool) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	for h.tooLong() {
		compacted := h.startCompaction()
		h.mu.Unlock()
		select {
		case <-compacted:
		case <-ctx.Done():
		}
		h.mu.Lock()
		if ctx.Err() != nil || h.kv.ctx.Err() != nil {
			return fmt.Errorf("wait for etcd to compact its history: %w", h.kv.interruption(ctx))
		}
	}
	if h.unmeasured >= h.quota/stepShare || h.crowded() && time.Since(h.measured) > measureInterval {
		h.mu.Unlock()
		h.measure(ctx)
		h.mu.Lock()
	}
	if !h.crowded() || deletion {
		return nil
	}
	h.startCompaction()
	return fmt.Errorf("etcd has %s in use of its quota of %s, and the rest is kept for the registry: if this lasts, "+
		"compact its history, raise its quota, or delete some state with `troupe actor rm`",
		units.Bytes(h.inUse), units.Bytes(h.quota))
}

// add counts a write.
func (h *history) add(bytes int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.bytes += bytes
	h.unmeasured += bytes
	if h.inherited || h.bytes >= h.step() {
		h.startCompaction()
	}
}

// startCompaction starts one unless one is under way. It is called with the mutex held.
func (h *history) startCompaction() (compacted <-chan struct{}) {
	if h.compacted == nil {
		h.compacted = make(chan struct{})
		go h.compact(h.kv.ctx, h.bytes)
	}
	if h.tooLong() {
		select {
		case h.hurry <- struct{}{}:
		default:
		}
	}
	return h.compacted
}

// compact frees the revisions up to now, of which there are so many bytes.
func (h *history) compact(ctx context.Context, bytes int64) {
	h.measure(ctx)
	freed := false
	if now, err := h.kv.get(ctx, h.kv.prefix); err == nil {
		select {
		case <-time.After(compactionDelay):
		case <-h.hurry:
		case <-ctx.Done():
		}
		h.mu.Lock()
		urgent := h.tooLong() || h.crowded()
		h.mu.Unlock()
		if urgent || h.kv.unpinned(ctx, now.Header.Revision) == now.Header.Revision {
			freed = h.kv.compactPastPins(ctx, now.Header.Revision)
		}
		h.measure(ctx)
	}
	if !freed {
		retry.Sleep(ctx, pollInterval)
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	close(h.compacted)
	h.compacted = nil
	if freed {
		h.bytes -= bytes
		h.inherited = false
	}
	if h.bytes >= h.step() && ctx.Err() == nil {
		h.startCompaction()
	}
}
