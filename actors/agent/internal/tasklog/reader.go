package tasklog

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/internal/logstream"
	"github.com/troupe/troupe/messages"
)

const (
	// maxInbox bounds the tasks that a follower remembers to have grown. Beyond it, it reads the
	// directory instead.
	maxInbox     = 1 << 16
	behindNotice = "the reader fell far behind: the output of any task pruned meanwhile is gone"
)

// Readers opens readers on a directory, and tells those that follow when a log grows.
type Readers struct {
	dir layout.Dir
	// lossless and attachTime are set by NewLosslessReaders.
	lossless   bool
	attachTime time.Duration

	mu       sync.Mutex
	services map[uint64]*readerSet
	finished bool
	// waitCount counts the calls of WhenRead.
	waitCount uint64
}

// readerSet holds the open readers of one service, and the calls of WhenRead that wait for them.
type readerSet struct {
	readers map[*Reader]struct{}
	waits   map[*readWait]struct{}
	// attached is set once there has been a follower, or attachTimer has given up on one.
	attached    bool
	attachTimer *time.Timer
}

// NewReaders returns the readers of a directory.
func NewReaders(dir layout.Dir) *Readers {
	return &Readers{dir: dir, services: map[uint64]*readerSet{}}
}

// Open returns a reader. It touches no file.
func (rs *Readers) Open(query *messages.LogQuery) *Reader {
	r := &Reader{readers: rs, merge: newMerge(rs.dir, query), wake: make(chan struct{}, 1)}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	r.inbox = inbox{scan: true, following: query.GetFollow() && !rs.finished}
	r.set = rs.setOf(query.GetService())
	r.set.readers[r] = struct{}{}
	r.set.attached = r.set.attached || r.inbox.following
	return r
}

func (rs *Readers) setOf(service uint64) *readerSet {
	if rs.services[service] == nil {
		rs.services[service] = &readerSet{readers: map[*Reader]struct{}{}, waits: map[*readWait]struct{}{}}
	}
	return rs.services[service]
}

// NotifyGrowth says that a task's log now reaches a position.
func (rs *Readers) NotifyGrowth(key layout.Key, attempt uint32, end int64) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	set := rs.services[key.Service]
	if set == nil {
		return
	}
	for r := range set.readers {
		if !r.inbox.following || !r.merge.selected.has(key) {
			continue
		}
		if len(r.inbox.grown) >= maxInbox {
			r.inbox = inbox{following: true, scan: true, behind: !rs.lossless}
		}
		if r.inbox.grown == nil {
			r.inbox.grown = map[layout.Key]extent{}
		}
		r.inbox.grown[key] = extent{attempt, end}
		r.signal()
	}
}

// Rescan says that logs may have grown without a notification.
func (rs *Readers) Rescan() {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for _, set := range rs.services {
		for r := range set.readers {
			r.rescan()
		}
	}
}

// Finish finishes every reader, now and to come: there will be no more notifications.
func (rs *Readers) Finish() {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.finished = true
	for _, set := range rs.services {
		for r := range set.readers {
			r.unfollow()
		}
		for w := range set.waits {
			close(w.over)
		}
		clear(set.waits)
	}
}

// Reader implements driver.LogReader.
type Reader struct {
	readers *Readers
	wake    chan struct{}
	// set and inbox are guarded by readers.mu, which is never held while reading files.
	set   *readerSet
	inbox inbox

	// reading guards merge, but for its selection, which never changes.
	reading sync.Mutex
	merge   *merge
}

// inbox is what a reader has been told since it last looked.
type inbox struct {
	grown map[layout.Key]extent
	// scan asks for the directory to be read. Behind is set if that is because grown overflowed.
	scan, behind      bool
	following, closed bool
}

func (r *Reader) signal() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// Next returns the next lines. When following, it waits for some until ctx ends.
func (r *Reader) Next(ctx context.Context) (*messages.LogBatch, error) {
	r.reading.Lock()
	defer r.reading.Unlock()
	for {
		batch, err := r.poll()
		if err != nil {
			return nil, fmt.Errorf("cannot read the output of tasks: %w", err)
		}
		if len(batch.Lines) > 0 || batch.Done {
			return batch, nil
		}
		select {
		case <-r.wake:
		case <-ctx.Done():
			return batch, nil
		}
	}
}

func (r *Reader) poll() (*messages.LogBatch, error) {
	r.readers.mu.Lock()
	inbox := r.inbox
	waitCount := r.readers.waitCount
	r.inbox.grown, r.inbox.scan, r.inbox.behind = nil, false, false
	r.readers.mu.Unlock()
	if inbox.closed {
		return &messages.LogBatch{Done: true}, nil
	}

	// The scan comes first, because it applies the tail.
	if inbox.scan {
		if err := r.merge.scan(); err != nil {
			r.readers.mu.Lock()
			r.inbox.scan = true
			r.inbox.behind = r.inbox.behind || inbox.behind
			r.readers.mu.Unlock()
			return nil, err
		}
	}
	for key, to := range inbox.grown {
		r.merge.extend(key, to)
	}
	if inbox.behind {
		return &messages.LogBatch{Lines: []*messages.LogLine{logstream.NewNotice(time.Now(), behindNotice)}}, nil
	}
	r.merge.sweep()
	lines, err := r.merge.batch()
	if len(lines) == 0 && err != nil {
		return nil, err
	}
	done := !inbox.following && r.merge.exhausted()
	r.advance(waitCount, done)
	return &messages.LogBatch{Lines: lines, Done: done}, nil
}

// Finish stops following: the reader is done once it has returned all that was written by now.
func (r *Reader) Finish() {
	r.readers.mu.Lock()
	defer r.readers.mu.Unlock()
	r.unfollow()
}

// Close makes the reader done at once.
func (r *Reader) Close() {
	r.readers.mu.Lock()
	defer r.readers.mu.Unlock()
	r.inbox = inbox{closed: true}
	r.signal()
	r.leave()
}

// rescan has a follower read the directory again.
func (r *Reader) rescan() {
	r.inbox.scan = r.inbox.scan || r.inbox.following
	r.signal()
}

// unfollow asks for a last scan, since the notification of the latest output may still be on its way.
func (r *Reader) unfollow() {
	r.rescan()
	r.inbox.following = false
}

// leave takes the reader out of its set. A lossless set is kept even when empty, to remember that it was attached.
func (r *Reader) leave() {
	delete(r.set.readers, r)
	r.set.releaseAll()
	service := r.merge.selected.service
	if !r.readers.lossless && len(r.readers.setOf(service).readers) == 0 {
		delete(r.readers.services, service)
	}
}
