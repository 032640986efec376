package tasklog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/oldlog"
	"github.com/troupe/troupe/internal/logstream"
	"github.com/troupe/troupe/messages"
)

const (
	// maxBatch bounds a batch of lines.
	maxBatch = 256 << 10
	// writeDelay is how long after its time a record may reach the log, as far as a follower waits for one.
	writeDelay = 50 * time.Millisecond
)

// selection is the part of a query that picks records.
type selection struct {
	slots, tasks map[uint64]bool
	// from is early enough for the start of each line that the query wants.
	from int64
}

func (s *selection) has(r *record) bool {
	return r.at >= s.from && (len(s.slots) == 0 || s.slots[r.slot]) && (len(s.tasks) == 0 || s.tasks[r.task])
}

func (s *selection) skips(segment *summary) bool {
	if segment.lastAt < s.from {
		return true
	}
	for slot := range s.slots {
		if segment.mayHave(slot) {
			return false
		}
	}
	return len(s.slots) > 0
}

func setOf(ids []uint64) map[uint64]bool {
	set := make(map[uint64]bool, len(ids))
	for _, id := range ids {
		set[id] = true
	}
	return set
}

// Reader implements driver.LogReader.
type Reader struct {
	readers *Readers
	service uint64
	watcher *watcher
	// following is cleared by Finish, and closed set by Close.
	following, closed atomic.Bool

	// reading guards the rest.
	reading sync.Mutex
	// old reads what an earlier release has stored, which comes first. It is to be scanned if scanOld is set.
	old      *oldlog.Reader
	scanOld  bool
	selected selection
	// tailLines is zero once the tail has been found, or if there is none. It counts back from tailFrom.
	tailLines int
	tailFrom  int64
	tail      *tail
	at        position
	// current is the last record that was read, and rest what is left of its data.
	current record
	rest    []byte
	splitter
}

// Open returns a reader of lines. It touches no file.
func (rs *Readers) Open(query *messages.LogQuery) *Reader {
	r := &Reader{
		readers: rs, service: query.GetService(), watcher: rs.watch(query.GetService()),
		old: oldlog.NewReader(rs.dir, query), scanOld: true, tailFrom: math.MaxInt64,
		splitter: splitter{since: query.GetSince(), unfinished: map[uint64]*unfinishedLines{}},
	}
	r.following.Store(query.GetFollow())
	if query.GetFollow() {
		r.tailFrom = time.Now().UnixNano()
	}
	r.selected = selection{setOf(query.GetSlots()), setOf(query.GetTasks()), r.since - int64(holdTime)}
	if query != nil && query.Tail != nil {
		r.tailLines = int(min(*query.Tail, math.MaxInt32))
		if r.tailLines == 0 {
			r.selected.from = max(r.selected.from, r.tailFrom)
		}
	}
	return r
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
		if batch.Done {
			r.Close()
		}
		if len(batch.Lines) > 0 || batch.Done {
			return batch, nil
		}
		var due <-chan time.Time
		if len(r.held) > 0 {
			// A line is not held for longer even if the clock has been set back.
			due = time.After(min(time.Until(time.Unix(0, r.held[0].due)), holdTime) + writeDelay)
		}
		select {
		case <-r.watcher.wake:
		case <-due:
			if err := r.read(); errors.Is(err, io.EOF) && len(r.held) > 0 && len(r.lines) == 0 {
				r.showDue(r.held[0].due + 1)
			}
		case <-ctx.Done():
			return batch, nil
		}
	}
}

func (r *Reader) poll() (*messages.LogBatch, error) {
	if r.closed.Load() {
		return &messages.LogBatch{Done: true}, nil
	}
	// This is looked at first, so that a reader that is finished has had all that was written by then.
	following := r.following.Load() && !r.readers.isFinished()
	if lines, err := r.readOld(); len(lines) > 0 || err != nil {
		return &messages.LogBatch{Lines: lines}, err
	}
	started := time.Now()
	err := r.read()
	caughtUp := errors.Is(err, io.EOF)
	switch {
	case caughtUp && following:
		r.showDue(started.Add(-writeDelay).UnixNano())
	case caughtUp:
		r.showDue(math.MaxInt64)
	case err != nil && len(r.lines) == 0:
		return nil, err
	}
	return &messages.LogBatch{Lines: r.take(), Done: caughtUp && !following}, nil
}

func (r *Reader) readOld() ([]*messages.LogLine, error) {
	r.readers.mu.Lock()
	r.scanOld = r.scanOld || r.watcher.oldGrew
	r.watcher.oldGrew = false
	r.readers.mu.Unlock()
	if r.scanOld {
		if err := r.old.Scan(); err != nil {
			return nil, err
		}
		r.scanOld = false
	}
	return r.old.Next()
}

// read splits records until there is a batch of lines, or returns io.EOF at the present end. After another error it
// can go on where it was.
func (r *Reader) read() (err error) {
	v := r.readers.viewOf(r.service)
	if r.tailLines > 0 {
		r.tail, err = v.findTail(&r.selected, r.tailLines, r.tailFrom)
		if err != nil {
			return err
		}
		r.tailLines = 0
	}
	readSize := int64(wholeReads)
	if r.tail != nil || len(r.selected.slots)+len(r.selected.tasks) > 0 || r.selected.from > 0 {
		readSize = taskReads
	}
	c, err := v.newCursor(r.at, readSize)
	if err != nil {
		return err
	}
	c.skip = r.selected.skips
	defer c.close()
	for r.size < maxBatch {
		if len(r.rest) == 0 {
			err := r.readRecord(c)
			if g, isGap := errors.AsType[*gap](err); isGap {
				r.reportGap(g, c.at)
				r.at = c.at
				continue
			} else if err != nil {
				return err
			}
			r.at = c.at
		}
		r.rest = r.add(&r.current, r.rest, maxBatch)
	}
	return nil
}

// readRecord reads the next record that has something to show.
func (r *Reader) readRecord(c *cursor) (err error) {
	for {
		r.current, err = c.next()
		if errors.Is(err, io.EOF) {
			r.at = c.at
		}
		if err != nil {
			return err
		}
		skipped, all := r.tail.skipped(&r.current)
		if all || !r.selected.has(&r.current) {
			continue
		}
		data, err := c.data(&r.current)
		if err == nil {
			r.rest = data[skipped:]
		}
		return err
	}
}

// reportGap adds a notice, unless the gap is a rotation that took nothing that the query wants.
func (r *Reader) reportGap(g *gap, next position) {
	beforeTail := r.tail != nil && !r.tail.short && !r.tail.end.before(next)
	if g.rotated && (beforeTail || g.before != 0 && g.before <= r.selected.from || r.selected.from == math.MaxInt64) {
		return
	}
	at := time.Now()
	if g.before != 0 {
		at = time.Unix(0, g.before)
	}
	notice := logstream.NewNotice(at, g.text)
	notice.Task, notice.Slot, notice.Attempt = r.current.task, r.current.slot, r.current.attempt
	notice.Lost = !g.rotated
	r.push(notice)
}

// Finish stops following: the reader is done once it has returned all that was written by now.
func (r *Reader) Finish() {
	// The notification of the latest output may still be on its way.
	r.readers.mu.Lock()
	r.watcher.oldGrew = true
	r.readers.mu.Unlock()
	r.following.Store(false)
	r.watcher.signal()
}

// Close makes the reader done at once.
func (r *Reader) Close() {
	r.closed.Store(true)
	r.watcher.signal()
	r.readers.unwatch(r.service, r.watcher)
}
