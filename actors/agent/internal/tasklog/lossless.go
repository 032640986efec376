package tasklog

import (
	"slices"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/layout"
)

// readerSet holds the open readers of one service, and the calls of WhenRead that wait for them.
// Readers.mu guards it.
type readerSet struct {
	readers map[*Reader]struct{}
	waits   map[*readWait]struct{}
	// attached is set once there has been a follower, or attachTimer has given up on one.
	attached    bool
	attachTimer *time.Timer
}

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
	rs.readerSets, rs.attachTime = map[uint64]*readerSet{}, attachTime
	return rs
}

// WhenRead returns a channel that is closed once no reader needs a task's output before a position, or
// the readers are finished. NotifyGrowth must have been told of that output.
func (rs *Readers) WhenRead(key layout.Key, position int64) <-chan struct{} {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.waitCount++
	w := &readWait{key: key, position: position, number: rs.waitCount, over: make(chan struct{})}
	set := rs.readerSetOf(key.Service)
	if set == nil {
		close(w.over)
		return w.over
	}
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

// readerSetOf returns nil if nobody is to wait for readers.
func (rs *Readers) readerSetOf(service uint64) *readerSet {
	if rs.readerSets == nil || rs.finished {
		return nil
	}
	if rs.readerSets[service] == nil {
		rs.readerSets[service] = &readerSet{readers: map[*Reader]struct{}{}, waits: map[*readWait]struct{}{}}
	}
	return rs.readerSets[service]
}

func (rs *Readers) join(r *Reader) {
	if set := rs.readerSetOf(r.merge.selected.service); set != nil {
		set.readers[r] = struct{}{}
		set.attached = set.attached || r.inbox.following
	}
}

func (rs *Readers) leave(r *Reader) {
	if set := rs.readerSetOf(r.merge.selected.service); set != nil {
		delete(set.readers, r)
		set.releaseAll()
	}
}

// advance releases the waits that a reader has got past. The reader took its inbox after waitCount calls of
// WhenRead, so it knows of all the output that those are about: if it has nothing left of a task, it is past it.
func (rs *Readers) advance(r *Reader, waitCount uint64, done bool) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	set := rs.readerSetOf(r.merge.selected.service)
	if set == nil || done {
		rs.leave(r)
		return
	}
	for w := range set.waits {
		c := r.merge.cursors[w.key]
		if w.number <= waitCount && (c == nil || !c.queued || c.pos >= w.position) && !slices.Contains(w.passed, r) {
			w.passed = append(w.passed, r)
			set.release(w)
		}
	}
}

// Lossless reports whether output is kept for the reader until it is closed.
func (r *Reader) Lossless() bool { return r.readers.readerSets != nil }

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
