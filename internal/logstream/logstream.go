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
