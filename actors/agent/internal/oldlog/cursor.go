package oldlog

import (
	"errors"
	"io"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/messages"
)

const (
	rotatedNotice = "earlier output is gone: the release that stored it kept a task's latest 4 to 8 MiB"
	prunedNotice  = "output is gone: the task was pruned before all of it was read"
	damagedNotice = "output is gone: part of the log is damaged"
)

// cursor is a place in one task's log.
type cursor struct {
	key   layout.Key
	ofJob bool
	// attempt is for notices: that of the last record loaded, or else the first that was heard of.
	attempt uint32
	// What is left to read is from pos up to end.
	pos, end int64
	// ahead holds what follows pos. Lines point into it, so it is never written to.
	ahead []byte
	// notice, if set, is returned before the next record.
	notice string
	// at is the time of whatever comes next.
	at int64
	// queued is set while the cursor has something to read, and so is in one of its reader's queues.
	queued bool
}

// load reads about size bytes ahead, or more if the next record is known to need it. It reports
// whether there is anything to return.
func (c *cursor) load(dir layout.Dir, size int) (bool, error) {
	if len(c.ahead) >= recordHeader {
		size = max(size, parseHeader(c.ahead).size())
	}
	c.ahead = nil
	for c.pos < c.end && c.ahead == nil {
		file, err := openAt(dir, c.key, c.pos)
		if err != nil {
			return false, err
		}
		if file == nil {
			c.pos, c.notice = c.end, prunedNotice
			break
		}
		err = c.read(file, size)
		file.Close()
		if err != nil {
			return false, err
		}
	}
	if c.ahead == nil {
		c.at = time.Now().UnixNano()
	}
	return c.ahead != nil || c.notice != "", nil
}

// read fills ahead from a file, or else moves pos or end towards the other.
func (c *cursor) read(file *segment, size int) error {
	if file.base > c.pos {
		c.pos, c.notice = file.base, rotatedNotice
	}
	left := min(c.end, file.end) - c.pos
	data := make([]byte, max(0, min(left, int64(size))))
	n, err := file.ReadAt(data, int64(fileHeader)+c.pos-file.base)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if n >= recordHeader {
		h := parseHeader(data)
		if !h.valid() {
			c.pos, c.notice = file.end, damagedNotice
			return nil
		}
		if int64(h.size()) <= left {
			c.ahead, c.at, c.attempt = data[:n], h.at, h.attempt
			return nil
		}
	}
	// The record is still being written, and there will be a notification when it is whole.
	c.end = c.pos
	return nil
}

// skip passes over the next record, which must be whole, and returns its text.
func (c *cursor) skip(h header) []byte {
	text := c.ahead[recordHeader:h.size():h.size()]
	c.ahead, c.pos = c.ahead[h.size():], c.pos+int64(h.size())
	return text
}

// NextTime implements [logstream.Cursor].
func (c *cursor) NextTime() int64 { return c.at }

// Take implements [logstream.Cursor]. The line is nil if only its beginning has been loaded.
func (c *cursor) Take() (line *messages.LogLine, more bool) {
	line = &messages.LogLine{Task: c.key.ID, Slot: c.key.Slot, Attempt: c.attempt, At: c.at}
	if c.notice != "" {
		line.Stream, line.Text = messages.LogStream_LOG_STREAM_NOTICE, []byte(c.notice)
		line.Lost = c.notice != rotatedNotice || c.ofJob
		c.notice = ""
	} else if h, ok := wholeRecord(c.ahead); ok {
		line.Attempt, line.Stream, line.Partial = h.attempt, h.stream, h.partial
		line.Text = c.skip(h)
	} else {
		return nil, false
	}
	next, more := wholeRecord(c.ahead)
	c.at = next.at
	return line, more
}

// seekTail moves a new cursor to the last lines of those written up to a time. If there are fewer it
// stays at the start, and so gives notice of any that rotation took.
func (c *cursor) seekTail(dir layout.Dir, lines int, until int64) error {
	var starts []int64 // of the latest lines
	scan := *c
	inLine := false
	for {
		h, ok := wholeRecord(scan.ahead)
		if !ok {
			if _, err := scan.load(dir, maxAhead); err != nil {
				return err
			}
			if scan.ahead != nil {
				continue
			}
		}
		if !ok || h.at > until {
			break
		}
		if !inLine {
			starts = append(starts[max(0, len(starts)-lines):], scan.pos)
		}
		inLine = h.continues()
		scan.skip(h)
	}
	switch {
	case lines == 0:
		c.pos = scan.pos
	case len(starts) >= lines:
		c.pos = starts[len(starts)-lines]
	}
	return nil
}
