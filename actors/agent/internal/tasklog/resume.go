package tasklog

import (
	"math"
	"os"

	"github.com/troupe/troupe/messages"
)

// resume continues the log of a task that was forgotten and is run again, so that positions only
// rise. A keeper that was killed may have left half a record, which is cut off, and lines that go on,
// for which resume returns the records that end them.
func (w *Writer) resume() (endings []byte, err error) {
	last, err := openAt(w.dir, w.key, math.MaxInt64)
	if last == nil {
		return nil, err
	}
	defer last.Close()
	rest := make([]byte, last.end-last.base)
	if _, err := last.ReadAt(rest, int64(fileHeader)); err != nil {
		return nil, err
	}
	var latest [messages.LogStream_LOG_STREAM_NOTICE + 1]header
	var at int64
	for len(rest) >= recordHeader {
		h := parseHeader(rest)
		if !h.valid() || h.size() > len(rest) {
			break
		}
		latest[h.stream], at, rest = h, h.at, rest[h.size():]
	}
	w.base, w.end = last.base, last.end-int64(len(rest))
	if len(rest) > 0 {
		if err := os.Truncate(last.Name(), int64(fileHeader)+w.end-w.base); err != nil {
			return nil, err
		}
	}
	if last.Name() != w.dir.Log(w.key) {
		w.base = w.end // it was killed between two files
	}
	for _, h := range latest {
		if h.goesOn() {
			endings = header{at: at, stream: h.stream, attempt: h.attempt}.appendTo(endings)
		}
	}
	return endings, nil
}
