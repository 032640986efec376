package logstream

import (
	"container/heap"

	"github.com/troupe/troupe/messages"
)

// Cursor is a position in a stream, with at least one line at hand.
type Cursor interface {
	// NextTime returns the time of the next line.
	NextTime() int64
	// Take returns the next line, and reports whether the one after it is at hand too.
	Take() (line *messages.LogLine, more bool)
}

// Batch is a Cursor over lines that are in memory.
type Batch struct{ Lines []*messages.LogLine }

// NextTime implements Cursor.
func (b *Batch) NextTime() int64 { return b.Lines[0].At }

// Take implements Cursor.
func (b *Batch) Take() (line *messages.LogLine, more bool) {
	line, b.Lines = b.Lines[0], b.Lines[1:]
	return line, len(b.Lines) > 0
}

// Merger interleaves the lines of cursors by time. Its zero value is empty.
type Merger[C Cursor] struct{ queue queue[C] }

// Add adds a cursor. Among lines of the same time, those of the cursor with the lowest rank come first.
func (m *Merger[C]) Add(cursor C, rank uint64) {
	heap.Push(&m.queue, entry[C]{cursor, cursor.NextTime(), rank})
}

// Len returns the number of cursors.
func (m *Merger[C]) Len() int { return len(m.queue) }

// Take returns the earliest line and its cursor. A cursor that is then drained leaves the merger. Its
// next line may be the earliest, so the caller must refill it and add it again before taking another.
func (m *Merger[C]) Take() (line *messages.LogLine, from C, drained bool) {
	from = m.queue[0].cursor
	line, more := from.Take()
	if more {
		m.queue[0].at = from.NextTime()
		heap.Fix(&m.queue, 0)
	} else {
		heap.Pop(&m.queue)
	}
	return line, from, !more
}

type entry[C Cursor] struct {
	cursor C
	at     int64
	rank   uint64
}

// queue is a heap, with the earliest next line on top.
type queue[C Cursor] []entry[C]

func (q queue[C]) Len() int      { return len(q) }
func (q queue[C]) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q *queue[C]) Push(e any)   { *q = append(*q, e.(entry[C])) }

func (q queue[C]) Less(i, j int) bool {
	return q[i].at < q[j].at || q[i].at == q[j].at && q[i].rank < q[j].rank
}

func (q *queue[C]) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
