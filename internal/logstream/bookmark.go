package logstream

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/troupe/troupe/messages"
)

// maxMarks bounds a bookmark. Beyond it, the older half of the marks are dropped and Since rises past them.
const maxMarks = 1 << 16

// Bookmark remembers how far each source has been read. Times are in nanoseconds since 1970.
type Bookmark struct {
	since int64
	marks map[Source]mark
	// repeats holds the marks that the present stream has yet to get past.
	repeats map[Source]mark
}

// mark is the time of a source's last line, and the number of its lines that had that time.
type mark struct {
	at    int64
	lines int
}

// NewBookmark returns the bookmark of a reader that has read nothing.
func NewBookmark() *Bookmark { return &Bookmark{marks: map[Source]mark{}} }

// Since returns the time from which a new stream must be read.
func (b *Bookmark) Since() int64 { return b.since }

// Last returns the time of the last line that was read from a source, or zero.
func (b *Bookmark) Last(source Source) int64 { return b.marks[source].at }

// BeginStream must be called before the first line of each stream.
func (b *Bookmark) BeginStream() { b.repeats = maps.Clone(b.marks) }

// Advance reports whether a line with this source and time is new, and if so moves past it.
func (b *Bookmark) Advance(source Source, at int64) bool {
	if repeat, ok := b.repeats[source]; ok {
		switch {
		case at < repeat.at:
			return false
		case at == repeat.at && repeat.lines > 0:
			b.repeats[source] = mark{at, repeat.lines - 1}
			return false
		}
		delete(b.repeats, source)
	}

	last := b.marks[source]
	if last.at != at {
		last = mark{at: at}
	}
	last.lines++
	b.marks[source] = last
	if len(b.marks) > maxMarks {
		marks := slices.SortedFunc(maps.Values(b.marks), func(x, y mark) int { return cmp.Compare(x.at, y.at) })
		b.SkipBefore(marks[len(marks)/2].at + 1)
	}
	return true
}

// KeepNew advances over a batch, and removes from it the lines that are not new.
func (b *Bookmark) KeepNew(lines []*messages.LogLine) []*messages.LogLine {
	fresh := lines[:0]
	for _, line := range lines {
		if b.Advance(SourceOf(line), line.At) {
			fresh = append(fresh, line)
		}
	}
	return fresh
}

// SkipBefore counts every line before a time as read, by raising Since to it.
func (b *Bookmark) SkipBefore(at int64) {
	b.since = max(b.since, at)
	maps.DeleteFunc(b.marks, func(_ Source, m mark) bool { return m.at < b.since })
}

// SkipThrough counts every line of one source as read, up to and including a time.
func (b *Bookmark) SkipThrough(source Source, at int64) { b.marks[source] = mark{at, math.MaxInt32} }
