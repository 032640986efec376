package tasklog

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

const (
	// flushDelay is how long the start of a line waits for its end before it is shown.
	flushDelay = 250 * time.Millisecond
	// maxLastError bounds what is remembered of standard error.
	maxLastError = 256
)

// scratch lends buffers for encoding, so that an idle writer has none.
var scratch = sync.Pool{New: func() any { return new([]byte) }}

// Writer turns a task's two streams into records. It creates no file until there is output, and
// keeps none open. What it cannot store it drops, and says so in the log when it can. It is not
// safe for concurrent use.
type Writer struct {
	// Retain, if set, is asked before the output before a position is dropped. For as long as it
	// returns true, the latest file grows beyond its bound instead.
	Retain func(position int64) bool

	dir     layout.Dir
	key     layout.Key
	attempt uint32
	// The latest file holds the positions from base up to end. It does not exist if they are equal.
	base, end int64
	opened    bool
	lines     [2]line
	lastError []byte
	// dropped counts the bytes that could not be stored since the last that could, and cause is why.
	dropped int64
	cause   error
}

// line is the unfinished line of a stream.
type line struct {
	pending []byte
	due     time.Time
	// open is set while the stream's last record is partial.
	open bool
}

// NewWriter returns the writer of a task's log.
func NewWriter(dir layout.Dir, key layout.Key, attempt uint32) *Writer {
	return &Writer{dir: dir, key: key, attempt: attempt}
}

// End is the position after the last record.
func (w *Writer) End() int64 { return w.end }

// LastError is the start of the last line on standard error that was not blank.
func (w *Writer) LastError() string { return string(w.lastError) }

// FlushDeadline is when to call Flush for a stream. It is zero if nothing waits.
func (w *Writer) FlushDeadline(stream messages.LogStream) time.Time { return w.line(stream).due }

func (w *Writer) line(stream messages.LogStream) *line {
	return &w.lines[stream-messages.LogStream_LOG_STREAM_STDOUT]
}

// Write stores the whole lines in data, and holds back the rest.
func (w *Writer) Write(stream messages.LogStream, data []byte, now time.Time) {
	buffer := scratch.Get().(*[]byte)
	defer scratch.Put(buffer)
	records := (*buffer)[:0]
	l := w.line(stream)
	for len(data) > 0 {
		room := maxText - len(l.pending)
		if n := bytes.IndexByte(data[:min(len(data), room+1)], '\n'); n >= 0 {
			records, data = w.encode(records, stream, data[:n], false, now), data[n+1:]
		} else if len(data) > room {
			records, data = w.encode(records, stream, data[:room], true, now), data[room:]
		} else {
			if l.pending == nil {
				l.due = now.Add(flushDelay)
			}
			l.pending, data = append(l.pending, data...), nil
		}
	}
	w.store(records, now)
	*buffer = records
}

// Flush stores what is held back of a stream, as a partial line.
func (w *Writer) Flush(stream messages.LogStream, now time.Time) {
	if w.line(stream).pending != nil {
		w.store(w.encode(nil, stream, nil, true, now), now)
	}
}

// EndStream ends a stream's last line, if the task did not. The line stays partial, since it has no
// line feed, and a partial record without text says that no more of it will come.
func (w *Writer) EndStream(stream messages.LogStream, now time.Time) {
	var records []byte
	l := w.line(stream)
	if l.pending != nil {
		records = w.encode(records, stream, nil, true, now)
	}
	if l.open {
		records = w.encode(records, stream, nil, true, now)
		l.open = false
	}
	w.store(records, now)
}

// Notice stores a remark of Troupe's own.
func (w *Writer) Notice(text string, now time.Time) { w.store(w.encodeNotice(text, now), now) }

func (w *Writer) encodeNotice(text string, now time.Time) []byte {
	text = text[:min(len(text), maxText)]
	h := header{now.UnixNano(), len(text), messages.LogStream_LOG_STREAM_NOTICE, false, w.attempt}
	return append(h.appendTo(nil), text...)
}

// encode appends a record of what is held back of a stream, followed by text.
func (w *Writer) encode(records []byte, stream messages.LogStream, text []byte, partial bool, now time.Time) []byte {
	l := w.line(stream)
	records = header{now.UnixNano(), len(l.pending) + len(text), stream, partial, w.attempt}.appendTo(records)
	start := len(records)
	records = append(append(records, l.pending...), text...)
	if stream == messages.LogStream_LOG_STREAM_STDERR {
		if shown := bytes.TrimSpace(records[start:]); len(shown) > 0 {
			w.lastError = append(w.lastError[:0], shown[:min(len(shown), maxLastError)]...)
		}
	}
	*l = line{open: partial}
	return records
}

// store appends records, after a notice of any that were dropped.
func (w *Writer) store(records []byte, now time.Time) {
	all := records
	if w.dropped > 0 {
		text := fmt.Sprintf("about %s of output could not be stored: %v", units.Bytes(w.dropped), w.cause)
		all = append(w.encodeNotice(text, now), records...)
	}
	if len(all) == 0 {
		return
	}
	err := w.append(all)
	if err == nil {
		w.dropped = 0
		return
	}
	w.dropped += int64(len(records))
	w.cause = cmp.Or(errors.Unwrap(err), err)
}

// append adds all of records to the log, or none.
func (w *Writer) append(records []byte) error {
	if !w.opened {
		endings, err := w.reopen()
		if err != nil {
			return err
		}
		w.opened = true
		records = append(endings, records...)
	}
	path := w.dir.Log(w.key)
	if w.end > w.base && int64(fileHeader+len(records))+w.end-w.base > maxFile && !w.retained() {
		if err := os.Rename(path, w.dir.OldLog(w.key)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		w.base = w.end
	}
	var err error
	if w.end > w.base {
		err = writeAt(path, 0, records, int64(fileHeader)+w.end-w.base)
		if errors.Is(err, fs.ErrNotExist) {
			w.base = w.end // someone made room by deleting it
		}
	}
	if w.end == w.base {
		err = writeAt(path, unix.O_CREAT|unix.O_TRUNC, append(newFileHeader(w.attempt, w.base), records...), 0)
	}
	if err == nil {
		w.end += int64(len(records))
	}
	return err
}

func (w *Writer) retained() bool { return w.base > 0 && w.Retain != nil && w.Retain(w.base) }

// writeAt leaves no part of data in the file unless it writes all.
func writeAt(path string, flags int, data []byte, offset int64) error {
	fd, err := unix.Open(path, flags|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	for done := 0; done < len(data); {
		n, err := unix.Pwrite(fd, data[done:], offset+int64(done))
		if err != nil {
			_ = unix.Ftruncate(fd, offset) // failing that, the next write covers it
			return err
		}
		done += n
	}
	return nil
}

// lastRecords reads a whole file. It returns the header of each stream's last record, and the position after
// the last record that is whole.
func (s *segment) lastRecords() (last map[messages.LogStream]header, end int64, err error) {
	rest := make([]byte, s.end-s.base)
	if _, err := s.ReadAt(rest, int64(fileHeader)); err != nil {
		return nil, 0, err
	}
	last = map[messages.LogStream]header{}
	for {
		h, ok := wholeRecord(rest)
		if !ok {
			return last, s.end - int64(len(rest)), nil
		}
		last[h.stream] = h
		rest = rest[h.size():]
	}
}

// LatestTimes returns the time of each stream's last record in the latest file, for a writer that copies
// from another log and has to find its place there again.
func (w *Writer) LatestTimes() (map[messages.LogStream]time.Time, error) {
	file, err := openAt(w.dir, w.key, math.MaxInt64)
	if file == nil {
		return nil, err
	}
	defer file.Close()
	last, _, err := file.lastRecords()
	times := map[messages.LogStream]time.Time{}
	for stream, h := range last {
		times[stream] = time.Unix(0, h.at)
	}
	return times, err
}

// reopen continues the log that an earlier writer left for the task, so that positions only rise. If that
// writer was killed it may have left half a record, which is cut off. It may also have left unfinished lines,
// for which reopen returns the records that end them.
func (w *Writer) reopen() (endings []byte, err error) {
	file, err := openAt(w.dir, w.key, math.MaxInt64)
	if file == nil {
		return nil, err
	}
	defer file.Close()
	last, end, err := file.lastRecords()
	if err != nil {
		return nil, err
	}
	w.base, w.end = file.base, end
	if end < file.end {
		if err := os.Truncate(file.Name(), int64(fileHeader)+w.end-w.base); err != nil {
			return nil, err
		}
	}
	if file.Name() != w.dir.Log(w.key) {
		w.base = w.end // It was killed after a rotation, and before it began the next file.
	}
	var latest int64
	for _, h := range last {
		latest = max(latest, h.at)
	}
	for _, stream := range slices.Sorted(maps.Keys(last)) {
		if h := last[stream]; h.continues() {
			endings = header{at: latest, stream: stream, attempt: h.attempt}.appendTo(endings)
		}
	}
	return endings, nil
}
