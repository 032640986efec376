// Package oldlog reads the output that earlier releases stored, and that a keeper of theirs still stores.
//
// Each task has its own log, which is a sequence of records, one for each line, addressed by their position in bytes
// since its first. The latest are in two files, each of which begins by saying at which position it starts. So a reader
// needs no lock and keeps no file open, and knows exactly when it has missed something.
package oldlog

import (
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/messages"
)

const (
	// maxText bounds a record. A longer line is split.
	maxText = 16 << 10

	// A file begins with the magic, the attempt that made it (4 bytes) and its first position (8).
	magic      = "TRL2"
	fileHeader = len(magic) + 4 + 8
	// A record begins with its time (8 bytes), the length of its text (2), its stream (1) and its
	// attempt (4), since a task that is restarted in place adds to its log.
	recordHeader = 8 + 2 + 1 + 4
	partialFlag  = 0x80
)

var order = binary.LittleEndian

// header describes a record.
type header struct {
	at      int64
	length  int
	stream  messages.LogStream
	partial bool
	attempt uint32
}

func (h header) size() int { return recordHeader + h.length }

// continues reports whether the record's line is continued by another.
func (h header) continues() bool { return h.partial && h.length > 0 }

func (h header) valid() bool {
	return h.length <= maxText &&
		h.stream >= messages.LogStream_LOG_STREAM_STDOUT && h.stream <= messages.LogStream_LOG_STREAM_NOTICE
}

func parseHeader(b []byte) header {
	return header{
		at:      int64(order.Uint64(b)),
		length:  int(order.Uint16(b[8:])),
		stream:  messages.LogStream(b[10] &^ partialFlag),
		partial: b[10]&partialFlag != 0,
		attempt: order.Uint32(b[11:]),
	}
}

// wholeRecord describes the record with which data begins, and reports whether it is valid and all there.
func wholeRecord(data []byte) (header, bool) {
	if len(data) < recordHeader {
		return header{}, false
	}
	h := parseHeader(data)
	return h, h.valid() && h.size() <= len(data)
}

// segment is an open log file, which holds the positions from base up to end.
type segment struct {
	*os.File
	attempt   uint32
	base, end int64
	modified  time.Time
}

// openSegment returns nil for a file that is missing, or has no header yet.
func openSegment(path string) (*segment, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var head [fileHeader]byte
	var info fs.FileInfo
	if _, err = file.ReadAt(head[:], 0); err == nil {
		info, err = file.Stat()
	}
	if err != nil || string(head[:len(magic)]) != magic {
		file.Close()
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return nil, err
	}
	base := int64(order.Uint64(head[len(magic)+4:]))
	return &segment{
		File: file, attempt: order.Uint32(head[len(magic):]),
		base: base, end: base + info.Size() - int64(fileHeader), modified: info.ModTime(),
	}, nil
}

// openAt opens the file that holds a position, or else the earliest after it, or else the last. It
// returns nil if the task has no log. It looks at the latest file first, so a rotation meanwhile hides nothing.
func openAt(dir layout.Dir, key layout.Key, position int64) (*segment, error) {
	latest, err := openSegment(dir.Log(key))
	if err != nil || latest != nil && latest.base <= position {
		return latest, err
	}
	old, err := openSegment(dir.OldLog(key))
	switch {
	case latest == nil:
		return old, err
	case err != nil || old != nil && position < old.end:
		latest.Close()
		return old, err
	case old != nil:
		old.Close()
	}
	return latest, nil
}

// LatestTimes returns the time of each stream's last record in a task's latest file, for a writer that copies from
// another log and has to find its place there again.
func LatestTimes(dir layout.Dir, key layout.Key) (map[messages.LogStream]time.Time, error) {
	file, err := openAt(dir, key, math.MaxInt64)
	if file == nil {
		return nil, err
	}
	defer file.Close()
	rest := make([]byte, file.end-file.base)
	if _, err := file.ReadAt(rest, int64(fileHeader)); err != nil {
		return nil, err
	}
	times := map[messages.LogStream]time.Time{}
	for h, ok := wholeRecord(rest); ok; h, ok = wholeRecord(rest) {
		times[h.stream] = time.Unix(0, h.at)
		rest = rest[h.size():]
	}
	return times, nil
}
