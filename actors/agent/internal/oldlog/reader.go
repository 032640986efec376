package oldlog

import (
	"maps"
	"math"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/internal/logstream"
	"github.com/troupe/troupe/messages"
)

const (
	// maxBatch bounds a batch, in which each line counts as lineCost more than its text.
	maxBatch = 256 << 10
	lineCost = 32
	// The tasks that have something to read share readAheadBudget, each within these bounds.
	readAheadBudget = 4 << 20
	minAhead        = 64
	maxAhead        = 64 << 10
	// coarsestClock is how far a file's time may lag its last write.
	coarsestClock = 2 * time.Second
)

// selection is the part of a query that picks tasks.
type selection struct {
	service      uint64
	slots, tasks map[uint64]bool
}

func selectionOf(query *messages.LogQuery) selection {
	set := func(ids []uint64) map[uint64]bool {
		members := make(map[uint64]bool, len(ids))
		for _, id := range ids {
			members[id] = true
		}
		return members
	}
	return selection{query.GetService(), set(query.GetSlots()), set(query.GetTasks())}
}

func (s selection) has(key layout.Key) bool {
	return key.Service == s.service &&
		(len(s.slots) == 0 || s.slots[key.Slot]) && (len(s.tasks) == 0 || s.tasks[key.ID])
}

// Reader reads many logs as one, in order of time, with one file open at most. After an error it
// can carry on where it was.
type Reader struct {
	dir      layout.Dir
	selected selection
	since    int64
	// tail is negative if there is none. It counts back from tailFrom.
	tail     int
	tailFrom int64

	cursors map[layout.Key]*cursor
	// A cursor with something to read is in one of these.
	unloaded []*cursor
	loaded   logstream.Merger[*cursor]
}

// NewReader returns the reader of a query. It touches no file.
func NewReader(dir layout.Dir, query *messages.LogQuery) *Reader {
	r := &Reader{
		dir: dir, selected: selectionOf(query), since: query.GetSince(),
		tail: -1, tailFrom: math.MaxInt64,
		cursors: map[layout.Key]*cursor{},
	}
	if query != nil && query.Tail != nil {
		r.tail = int(min(*query.Tail, math.MaxInt32))
	}
	if query.GetFollow() {
		r.tailFrom = time.Now().UnixNano()
	}
	return r
}

// Scan extends the reader over everything that is on disk now.
func (r *Reader) Scan() error {
	tasks, err := r.dir.TasksWithLogs(r.selected.service)
	if err != nil {
		return err
	}
	for key := range tasks {
		if r.selected.has(key) {
			if err := r.scanTask(key); err != nil {
				return err
			}
		}
	}
	maps.DeleteFunc(r.cursors, func(key layout.Key, c *cursor) bool { return !tasks[key] && !c.queued })
	// A task that is found later has written all its output since, so the tail cuts none of it.
	r.tail = -1
	return nil
}

func (r *Reader) scanTask(key layout.Key) error {
	last, err := openAt(r.dir, key, math.MaxInt64)
	if last == nil {
		return err
	}
	last.Close()
	c := r.cursors[key]
	if c == nil {
		c = &cursor{key: key, ofJob: r.dir.IsJob(key.Service), attempt: last.attempt, end: last.end}
		if last.modified.Add(coarsestClock).UnixNano() < r.since {
			c.pos = c.end
		} else if r.tail >= 0 {
			if err := c.seekTail(r.dir, r.tail, r.tailFrom); err != nil {
				return err
			}
		}
		r.cursors[key] = c
	}
	c.end = max(c.end, last.end)
	if c.pos < c.end && !c.queued {
		c.queued = true
		r.unloaded = append(r.unloaded, c)
	}
	return nil
}

func (r *Reader) exhausted() bool { return len(r.unloaded)+r.loaded.Len() == 0 }

// Next returns the next lines, and none only if the reader is exhausted or has failed.
func (r *Reader) Next() ([]*messages.LogLine, error) {
	var lines []*messages.LogLine
	for size := 0; ; {
		if err := r.load(); err != nil && len(lines) > 0 {
			return lines, nil // the next call has the error
		} else if err != nil {
			return nil, err
		}
		if size >= maxBatch || r.exhausted() {
			return lines, nil
		}
		line, c, drained := r.loaded.Take()
		if line != nil && line.At >= r.since {
			lines = append(lines, line)
			size += len(line.Text) + lineCost
		}
		if drained {
			r.unloaded = append(r.unloaded, c)
		}
	}
}

// load finds the time of every cursor's next line. A long line is read only when its turn comes.
func (r *Reader) load() error {
	for len(r.unloaded) > 0 {
		last := len(r.unloaded) - 1
		c := r.unloaded[last]
		share := readAheadBudget / (len(r.unloaded) + r.loaded.Len())
		more, err := c.load(r.dir, min(max(share, minAhead), maxAhead))
		if err != nil {
			return err
		}
		r.unloaded = r.unloaded[:last]
		c.queued = more
		if more {
			r.loaded.Add(c, c.key.ID)
		}
	}
	return nil
}
