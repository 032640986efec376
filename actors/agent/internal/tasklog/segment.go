package tasklog

import (
	"bytes"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
)

// How much a reader reads at once. Each record that is larger is read by itself.
const (
	// headerReads suits a reader that skips the data, which is most of the file if records are large.
	headerReads = 4 << 10
	taskReads   = 16 << 10
	wholeReads  = 256 << 10
)

// errDamaged is the error of a segment's bytes that are not what was written, or are missing.
var errDamaged = errors.New("damaged")

// segment is a segment that is open for reading.
type segment struct {
	file   *os.File
	number uint64
	// size is that of the file when it was opened.
	size     int64
	readSize int64
	// window holds the file's bytes from windowAt on. Callers keep slices of it, so it is never written to again.
	window   []byte
	windowAt int64
}

// open returns nil for a segment that does not exist.
func (d logDir) open(number uint64, readSize int64) (*segment, error) {
	file, err := os.Open(d.segment(number))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		file.Close()
		return nil, err
	}
	return &segment{file: file, number: number, size: info.Size(), readSize: readSize}, nil
}

func (s *segment) close() {
	if s != nil {
		s.file.Close()
	}
}

// bytes returns a part of the file, or io.EOF if the file ends before that does.
func (s *segment) bytes(offset, length int64) ([]byte, error) {
	if offset+length > s.size {
		return nil, io.EOF
	}
	if offset < s.windowAt || offset+length > s.windowAt+int64(len(s.window)) {
		window := make([]byte, min(max(length+headerSize, s.readSize), s.size-offset))
		n, err := s.file.ReadAt(window, offset)
		if int64(n) < length {
			return nil, err
		}
		s.window, s.windowAt = window[:n], offset
	}
	start := offset - s.windowAt
	return s.window[start : start+length : start+length], nil
}

// recordAt returns io.EOF unless the file has a whole record there. The rest of one may be on its way, or its writer
// may have been killed.
func (s *segment) recordAt(offset int64) (record, error) {
	header, err := s.bytes(offset, headerSize)
	if err != nil {
		return record{}, err
	}
	r, intact := parseHeader(header, position{s.number, offset})
	switch {
	case !intact:
		return record{}, errDamaged
	case offset+r.size() > s.size:
		return record{}, io.EOF
	}
	return r, nil
}

// data returns a record's data, which the caller may keep but not change.
func (s *segment) data(r *record) ([]byte, error) {
	data, err := s.bytes(r.position.offset+headerSize, int64(r.length))
	if errors.Is(err, io.EOF) || err == nil && crc32.Checksum(data, castagnoli) != r.checksum {
		return nil, errDamaged
	}
	return data, err
}

// skipDamage returns the offset of the first intact header after a damaged one, or else the size of the file.
func (s *segment) skipDamage(offset int64) (int64, error) {
	for offset++; offset+headerSize <= s.size; {
		part, err := s.bytes(offset, min(headerReads, s.size-offset))
		if err != nil {
			return 0, err
		}
		if _, intact := parseHeader(part, position{s.number, offset}); intact {
			return offset, nil
		}
		next := bytes.IndexByte(part[1:], magic[0])
		if next < 0 {
			next = len(part) - 1
		}
		offset += int64(next + 1)
	}
	return s.size, nil
}

// scan calls visit with each intact record from an offset on, and returns the offset at which to go on later.
func (s *segment) scan(offset int64, visit func(*record)) (int64, error) {
	for {
		r, err := s.recordAt(offset)
		switch {
		case errors.Is(err, io.EOF):
			return offset, nil
		case errors.Is(err, errDamaged):
			if offset, err = s.skipDamage(offset); err != nil {
				return 0, err
			}
		case err != nil:
			return 0, err
		default:
			visit(&r)
			offset += r.size()
		}
	}
}

// scan is segment.scan for a segment that is not open. One that does not exist is empty.
func (d logDir) scan(from position, visit func(*record)) (int64, error) {
	s, err := d.open(from.segment, headerReads)
	if s == nil {
		return from.offset, err
	}
	defer s.close()
	return s.scan(from.offset, visit)
}

// storedSummary returns the summary of a segment with which the next one begins, or nil if there is none to read.
func (d logDir) storedSummary(number uint64) *summary {
	next, _ := d.open(number+1, headerReads) // the caller does without it
	if next == nil {
		return nil
	}
	defer next.close()
	first, err := next.recordAt(0)
	if err != nil || first.kind != kindSummary {
		return nil
	}
	data, _ := next.data(&first) // it is nil if damaged
	return parseSummary(data)
}

// summarize returns the stored summary of a segment, or else makes one from its records.
func (d logDir) summarize(number uint64) (s *summary, err error) {
	if s = d.storedSummary(number); s != nil {
		return s, nil
	}
	s = &summary{}
	size, err := d.scan(position{segment: number}, s.add)
	s.size = size
	return s, err
}
