package tasklog

import (
	"maps"
	"math"
	"os"
	"slices"
	"time"

	"github.com/troupe/troupe/messages"
)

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
