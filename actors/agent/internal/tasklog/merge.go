package tasklog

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
	// minCursors is how many a merge may have before it looks for those of pruned tasks.
	minCursors = 4096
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

// merge reads many logs as one, in order of time, with one file open at most. After an error it
// can carry on where it was.
type merge struct {
	dir      layout.Dir
	selected selection
	since    int64
	// tail is negative if there is none. It counts back from tailFrom.
	tail     int
	tailFrom int64

	cursors map[layout.Key]*cursor
	// sweepAt is the number of cursors at which to drop those of pruned tasks.
	sweepAt int
	// A cursor with something to read is in one of these.
	unloaded []*cursor
	loaded   logstream.Merger[*cursor]
}

func newMerge(dir layout.Dir, query *messages.LogQuery) *merge {
	m := &merge{
		dir: dir, selected: selectionOf(query), since: query.GetSince(),
		tail: -1, tailFrom: math.MaxInt64,
		cursors: map[layout.Key]*cursor{}, sweepAt: minCursors,
	}
	if query != nil && query.Tail != nil {
		m.tail = int(min(*query.Tail, math.MaxInt32))
	}
	if query.GetFollow() {
		m.tailFrom = time.Now().UnixNano()
	}
	return m
}

// scan extends the cursors over everything that is on disk now.
func (m *merge) scan() error {
	tasks, err := m.dir.Tasks(m.selected.service)
	if err != nil {
		return err
	}
	for key, hasOutput := range tasks {
		if hasOutput && m.selected.has(key) {
			if err := m.scanTask(key); err != nil {
				return err
			}
		}
	}
	// A task that is found later has written all its output since, so the tail cuts none of it.
	m.tail = -1
	return nil
}

func (m *merge) scanTask(key layout.Key) error {
	last, err := openAt(m.dir, key, math.MaxInt64)
	if last == nil {
		return err
	}
	last.Close()
	if m.cursors[key] == nil {
		c := &cursor{key: key, attempt: last.attempt, end: last.end}
		if last.modified.Add(coarsestClock).UnixNano() < m.since {
			c.pos = c.end
		} else if m.tail >= 0 {
			if err := c.seekTail(m.dir, m.tail, m.tailFrom); err != nil {
				return err
			}
		}
		m.cursors[key] = c
	}
	m.extend(key, extent{last.attempt, last.end})
	return nil
}

// extent says how far a task's log reaches.
type extent struct {
	attempt uint32
	end     int64
}

func (m *merge) extend(key layout.Key, to extent) {
	c := m.cursors[key]
	if c == nil {
		c = &cursor{key: key, attempt: to.attempt}
		m.cursors[key] = c
	}
	c.end = max(c.end, to.end)
	if c.pos < c.end && !c.queued {
		c.queued = true
		m.unloaded = append(m.unloaded, c)
	}
}

// sweep drops the cursors of pruned tasks. It does so each time their number has doubled, so a
// follower's memory tracks what is on disk, at a constant cost for each task.
func (m *merge) sweep() {
	if len(m.cursors) < m.sweepAt {
		return
	}
	if tasks, err := m.dir.Tasks(m.selected.service); err == nil {
		maps.DeleteFunc(m.cursors, func(key layout.Key, c *cursor) bool {
			_, present := tasks[key]
			return !present && !c.queued
		})
	}
	m.sweepAt = max(minCursors, 2*len(m.cursors))
}

func (m *merge) exhausted() bool { return len(m.unloaded)+m.loaded.Len() == 0 }

// batch returns the next lines, and none only if the merge is exhausted or has failed.
func (m *merge) batch() ([]*messages.LogLine, error) {
	var lines []*messages.LogLine
	for size := 0; ; {
		if err := m.load(); err != nil {
			return lines, err
		}
		if size >= maxBatch || m.exhausted() {
			return lines, nil
		}
		line, c, drained := m.loaded.Take()
		if line != nil && line.At >= m.since {
			lines = append(lines, line)
			size += len(line.Text) + lineCost
		}
		if drained {
			m.unloaded = append(m.unloaded, c)
		}
	}
}

// load finds the time of every cursor's next line. A long line is read only when its turn comes.
func (m *merge) load() error {
	for len(m.unloaded) > 0 {
		last := len(m.unloaded) - 1
		c := m.unloaded[last]
		share := readAheadBudget / (len(m.unloaded) + m.loaded.Len())
		more, err := c.load(m.dir, min(max(share, minAhead), maxAhead))
		if err != nil {
			return err
		}
		m.unloaded = m.unloaded[:last]
		c.queued = more
		if more {
			m.loaded.Add(c, c.key.ID)
		}
	}
	return nil
}
