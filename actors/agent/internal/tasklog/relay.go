package tasklog

import (
	"math"
	"time"

	"github.com/troupe/troupe/messages"
)

// Notice stores a remark of Troupe's own.
func (w *Writer) Notice(text string, now time.Time) {
	text = text[:min(len(text), maxText)]
	w.store(append(header{now.UnixNano(), len(text), messages.LogStream_LOG_STREAM_NOTICE, false, w.attempt}.appendTo(nil), text...), now)
}

// LatestTimes returns the time of each stream's last record in the latest file, for a writer that copies
// from another log and has to find its place there again.
func (w *Writer) LatestTimes() (map[messages.LogStream]time.Time, error) {
	last, err := openAt(w.dir, w.key, math.MaxInt64)
	if last == nil {
		return nil, err
	}
	last.Close()
	latest := map[messages.LogStream]time.Time{}
	for scan := (cursor{key: w.key, pos: last.base, end: last.end}); ; {
		if h, ok := scan.peek(); ok {
			latest[h.stream] = time.Unix(0, h.at)
			scan.skip(h)
		} else if _, err := scan.load(w.dir, maxAhead); err != nil || scan.ahead == nil {
			return latest, err
		}
	}
}
