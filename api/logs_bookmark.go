package api

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
)

// maxMarks bounds a bookmark. Past it, the older half of the marks give way to the floor.
const maxMarks = 1 << 15

// bookmark remembers how far a node's output has been read, so that a new stream can carry on where
// a lost one stopped. Lines are in order of time within one output of one task, but need not be
// across them. So a new stream starts early enough for all, and what each output repeats is dropped.
type bookmark struct {
	original *messages.LogQuery
	// floor is a time before which every line that was asked for has been read.
	floor int64
	// earliest and latest are the times of the lines read so far, on the node's clock.
	earliest, latest int64
	// openedAt is when the first stream was opened, on this server's clock.
	openedAt int64
	// current is set once all that was there at the start has been read.
	current bool
	marks   map[output]mark
	// repeats is what the present stream has yet to say again.
	repeats map[output]mark
}

type output struct {
	task   uint64
	stream messages.LogStream
}

// mark is the time of an output's last line, and how many of its lines have that time.
type mark struct {
	at    int64
	lines int
}

func newBookmark(query *messages.LogQuery) *bookmark {
	return &bookmark{original: query, floor: query.Since, marks: map[output]mark{}}
}

// query returns what opens the next stream.
func (b *bookmark) query(follow bool) *messages.LogQuery {
	query := proto.CloneOf(b.original)
	query.Follow, query.Since = follow, b.floor
	if !b.original.Follow || query.Tail == nil || b.openedAt == 0 {
		return query
	}
	// To take the tail again would cut what was written since it was first taken.
	switch {
	case b.earliest != 0:
		query.Tail, query.Since = nil, max(b.floor, b.earliest)
	case query.GetTail() == 0:
		query.Tail, query.Since = nil, max(b.floor, b.openedAt)
	case b.current:
		query.Tail = nil
	}
	return query
}

// opened notes that a stream has begun.
func (b *bookmark) opened(now int64) {
	b.openedAt = cmp.Or(b.openedAt, now)
	b.repeats = maps.Clone(b.marks)
}

// advance reports whether the line is new, and if so moves past it.
func (b *bookmark) advance(line *messages.LogLine) bool {
	from := output{line.Task, line.Stream}
	if repeat, expected := b.repeats[from]; expected {
		switch {
		case line.At < repeat.at:
			return false
		case line.At == repeat.at && repeat.lines > 0:
			b.repeats[from] = mark{repeat.at, repeat.lines - 1}
			return false
		}
		delete(b.repeats, from)
	}

	last := b.marks[from]
	if last.at != line.At {
		last = mark{at: line.At}
	}
	last.lines++
	b.marks[from] = last
	if line.Stream != messages.LogStream_LOG_STREAM_NOTICE {
		b.earliest, b.latest = min(cmp.Or(b.earliest, line.At), line.At), max(b.latest, line.At)
	}
	if len(b.marks) > maxMarks {
		b.forgetOlderHalf()
	}
	return true
}

// caughtUp notes that the node has been silent for a while, so that whatever it says next is later
// than all that it has said. That includes lines which the tail cut, and the marks have not counted.
func (b *bookmark) caughtUp() {
	b.current = true
	b.raiseFloor(b.latest + 1)
}

func (b *bookmark) forgetOlderHalf() {
	marks := slices.SortedFunc(maps.Values(b.marks), func(x, y mark) int { return cmp.Compare(x.at, y.at) })
	b.raiseFloor(marks[len(marks)/2].at + 1)
}

func (b *bookmark) raiseFloor(to int64) {
	b.floor = max(b.floor, to)
	maps.DeleteFunc(b.marks, func(_ output, m mark) bool { return m.at < b.floor })
}
