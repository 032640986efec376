package tasklog

import (
	"slices"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/layout"
)

// audience is the open readers of one service, and who waits for them. Readers.mu guards it.
type audience struct {
	readers map[*Reader]struct{}
	waits   map[*wait]struct{}
	// arrived is set once there has been a follower, or patience for one has run out.
	arrived  bool
	patience *time.Timer
}

// wait is one call of Passed.
type wait struct {
	key      layout.Key
	position int64
	number   uint64
	passed   []*Reader
	over     chan struct{}
}

// NewLosslessReaders returns readers that [Readers.WhenRead] waits for. It also waits for each service's
// first follower, but no longer than attachTime.
func NewLosslessReaders(dir layout.Dir, attachTime time.Duration) *Readers {
	rs := NewReaders(dir)
	rs.audiences, rs.attachTime = map[uint64]*audience{}, attachTime
	return rs
}

// WhenRead returns a channel that is closed once no reader needs a task's output before a position, or
// the readers are finished. Grew must have been told of that output.
func (rs *Readers) WhenRead(key layout.Key, position int64) <-chan struct{} {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.asked++
	w := &wait{key: key, position: position, number: rs.asked, over: make(chan struct{})}
	a := rs.audienceOf(key.Service)
	if a == nil {
		close(w.over)
		return w.over
	}
	if !a.arrived && a.patience == nil {
		a.patience = time.AfterFunc(rs.attachTime, func() {
			rs.mu.Lock()
			defer rs.mu.Unlock()
			a.arrived = true
			a.settleAll()
		})
	}
	a.waits[w] = struct{}{}
	a.settle(w)
	for r := range a.readers {
		r.signal() // only a reader can tell where it is
	}
	return w.over
}

// audienceOf returns nil if nobody is to wait for readers.
func (rs *Readers) audienceOf(service uint64) *audience {
	if rs.audiences == nil || rs.finished {
		return nil
	}
	if rs.audiences[service] == nil {
		rs.audiences[service] = &audience{readers: map[*Reader]struct{}{}, waits: map[*wait]struct{}{}}
	}
	return rs.audiences[service]
}

func (rs *Readers) join(r *Reader) {
	if a := rs.audienceOf(r.merge.selected.service); a != nil {
		a.readers[r] = struct{}{}
		a.arrived = a.arrived || r.inbox.following
	}
}

func (rs *Readers) leave(r *Reader) {
	if a := rs.audienceOf(r.merge.selected.service); a != nil {
		delete(a.readers, r)
		a.settleAll()
	}
}

// advance follows a read, which began when Passed had been called a number of times. The reader has
// heard of all the output that those calls are about, so it has passed what it has no more of.
func (rs *Readers) advance(r *Reader, asked uint64, done bool) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	a := rs.audienceOf(r.merge.selected.service)
	if a == nil || done {
		rs.leave(r)
		return
	}
	for w := range a.waits {
		c := r.merge.cursors[w.key]
		if w.number <= asked && (c == nil || !c.queued || c.pos >= w.position) && !slices.Contains(w.passed, r) {
			w.passed = append(w.passed, r)
			a.settle(w)
		}
	}
}

// Lossless reports whether output is kept for the reader until it is closed.
func (r *Reader) Lossless() bool { return r.readers.audiences != nil }

// settle ends a wait if it has nobody left to wait for.
func (a *audience) settle(w *wait) {
	for r := range a.readers {
		if r.merge.selected.has(w.key) && !slices.Contains(w.passed, r) {
			return
		}
	}
	if a.arrived {
		delete(a.waits, w)
		close(w.over)
	}
}

func (a *audience) settleAll() {
	for w := range a.waits {
		a.settle(w)
	}
}

func (a *audience) disperse() {
	a.arrived = true
	clear(a.readers)
	a.settleAll()
}
