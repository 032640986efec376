// Package logstream resumes and merges streams of tasks' output.
//
// A line passes through a driver, an agent, a server and a client. Any of the streams between them can
// break, and most of them join several others.
//
// Lines carry no sequence number. They are in order of time within one [Source], but need not be across
// sources. So a reader that has lost its stream opens another one early enough for every source, and a
// [Bookmark] drops the lines that it has already seen. A [Merger] interleaves streams by time, and
// never changes the order within one.
package logstream

import (
	"bytes"
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/troupe/troupe/messages"
)

// Source is one stream of one task, such as its standard error.
type Source struct {
	Task   uint64
	Stream messages.LogStream
}

// SourceOf returns the source that wrote a line.
func SourceOf(line *messages.LogLine) Source { return Source{line.Task, line.Stream} }

// StillTrying is in the text of each notice about output that is only delayed. Released servers
// have no other way to say so.
const StillTrying = "still trying"

// NewNotice returns a remark of Troupe's own that is about no single task.
func NewNotice(at time.Time, text string) *messages.LogLine {
	return &messages.LogLine{At: at.UnixNano(), Stream: messages.LogStream_LOG_STREAM_NOTICE, Text: []byte(text)}
}

// IsNotice reports whether a line is a remark of Troupe's own, and not a task's output.
func IsNotice(line *messages.LogLine) bool {
	return line.Stream == messages.LogStream_LOG_STREAM_NOTICE
}

// ReportsLoss reports whether a line is a notice that some output is missing for good.
func ReportsLoss(line *messages.LogLine) bool {
	return IsNotice(line) && !bytes.Contains(line.Text, []byte(StillTrying))
}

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
	return slices.DeleteFunc(lines, func(line *messages.LogLine) bool { return !b.Advance(SourceOf(line), line.At) })
}

// SkipBefore counts every line before a time as read, by raising Since to it.
func (b *Bookmark) SkipBefore(at int64) {
	b.since = max(b.since, at)
	maps.DeleteFunc(b.marks, func(_ Source, m mark) bool { return m.at < b.since })
}

// SkipThrough counts every line of one source as read, up to and including a time.
func (b *Bookmark) SkipThrough(source Source, at int64) { b.marks[source] = mark{at, math.MaxInt32} }
