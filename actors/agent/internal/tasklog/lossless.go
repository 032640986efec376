package tasklog

import (
	"slices"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/layout"
)

// readWait is one call of WhenRead.
type readWait struct {
	key      layout.Key
	position int64
	// number is its place among all the calls, and passed holds the readers that are past the position.
	number uint64
	passed []*Reader
	over   chan struct{}
}

// NewLosslessReaders returns readers that [Readers.WhenRead] waits for. It also waits for each service's
// first follower, but no longer than attachTime.
func NewLosslessReaders(dir layout.Dir, attachTime time.Duration) *Readers {
	rs := NewReaders(dir)
	rs.lossless = true
	rs.attachTime = attachTime
	return rs
}

// WhenRead returns a channel that is closed once no reader needs a task's output before a position, or
// the readers are finished. NotifyGrowth must have been told of that output.
func (rs *Readers) WhenRead(key layout.Key, position int64) <-chan struct{} {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.waitCount++
	w := &readWait{key: key, position: position, number: rs.waitCount, over: make(chan struct{})}
	if !rs.lossless || rs.finished {
		close(w.over)
		return w.over
	}
	set := rs.setOf(key.Service)
	if !set.attached && set.attachTimer == nil {
		set.attachTimer = time.AfterFunc(rs.attachTime, func() {
			rs.mu.Lock()
			defer rs.mu.Unlock()
			set.attached = true
			set.releaseAll()
		})
	}
	set.waits[w] = struct{}{}
	set.release(w)
	for r := range set.readers {
		r.signal() // only a reader can tell where it is
	}
	return w.over
}

// advance releases the waits that a reader has got past. The reader took its inbox after waitCount calls of
// WhenRead, so it knows of all the output that those are about: if it has nothing left of a task, it is past it.
func (r *Reader) advance(waitCount uint64, done bool) {
	r.readers.mu.Lock()
	defer r.readers.mu.Unlock()
	if done {
		r.leave()
		return
	}
	for w := range r.set.waits {
		c := r.merge.cursors[w.key]
		if w.number <= waitCount && (c == nil || !c.queued || c.pos >= w.position) && !slices.Contains(w.passed, r) {
			w.passed = append(w.passed, r)
			r.set.release(w)
		}
	}
}

// Lossless reports whether output is kept for the reader until it is closed.
func (r *Reader) Lossless() bool { return r.readers.lossless }

// release ends a wait if every reader of its task is past it.
func (set *readerSet) release(w *readWait) {
	for r := range set.readers {
		if r.merge.selected.has(w.key) && !slices.Contains(w.passed, r) {
			return
		}
	}
	if set.attached {
		delete(set.waits, w)
		close(w.over)
	}
}

func (set *readerSet) releaseAll() {
	for w := range set.waits {
		set.release(w)
	}
}
