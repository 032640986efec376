package tasklog

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// segmentBounds say when a segment is full. Its age counts because only whole segments are deleted.
type segmentBounds struct {
	size int64
	age  time.Duration
}

var (
	jobSegments     = segmentBounds{32 << 20, time.Hour}
	serviceSegments = segmentBounds{4 << 20, 24 * time.Hour}
)

// maxRecords bounds a segment, and so what a reader scans and remembers to find one task.
const maxRecords = 16 << 10

// errAhead is why a job's task waits for the reader that releases its output.
var errAhead = errors.New("its reader is behind")

// log is the writing end of one job's or service's log.
type log struct {
	store   *Store
	service uint64
	dir     logDir

	mu     sync.Mutex
	loaded bool
	listing
	// active is the last segment, if this process has made it and may add to it.
	active *activeSegment
	// lastAllowed, unless it is zero, is the last segment that may be begun before the log's reader has read more.
	lastAllowed uint64
	// lastCrash is when a task of the service last failed.
	lastCrash time.Time
}

type activeSegment struct {
	summary
	path    string
	began   time.Time
	records int
	// file is nil between bursts of output.
	file *os.File
}

// load reads the log's directory, the first time.
func (l *log) load() (err error) {
	if !l.loaded {
		l.listing, err = l.dir.list()
		l.loaded = err == nil
	}
	return err
}

// markJob makes it the log of a job.
func (l *log) markJob() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.load(); err != nil || l.job {
		return err
	}
	err := l.store.dir.MarkJob(l.service)
	l.job = err == nil
	return err
}

// append adds a record whole, and sets its position, or else adds nothing. An urgent record is one whose writer cannot
// wait.
func (l *log) append(r *record, data []byte, urgent bool) error {
	r.length, r.checksum = uint32(len(data)), crc32.Checksum(data, castagnoli)
	l.mu.Lock()
	err := l.load()
	if err == nil {
		err = l.takeSpace(r.size(), urgent)
	}
	if err == nil {
		err = l.prepareSegment(r.size(), urgent)
	}
	if err == nil {
		err = l.write(r, data)
	}
	if l.store.openFiles.Load() > maxOpenFiles {
		l.closeFile()
	}
	l.mu.Unlock()
	if err == nil {
		l.store.grew(l.service)
	}
	return err
}

func (l *log) takeSpace(bytes int64, urgent bool) error {
	for {
		shortage := l.store.space.take(bytes, urgent)
		if shortage == nil {
			return nil
		}
		if l.lastAllowed != 0 && l.active != nil && l.active.records > 1 {
			// The reader frees room by releasing segments, which must be complete for that.
			_ = l.beginSegment() // the shortage is what the writer is told of
			l.store.grew(l.service)
		}
		if l.job || !l.deleteOldest() {
			return shortage
		}
		l.store.space.remeasure()
	}
}

// prepareSegment leaves the log with an active segment that is open, and has room for some bytes.
func (l *log) prepareSegment(bytes int64, urgent bool) error {
	bounds := serviceSegments
	if l.job {
		bounds = jobSegments
	}
	if a := l.active; a != nil && a.size+bytes <= bounds.size && a.records < maxRecords &&
		time.Since(a.began) < bounds.age {
		// If someone has made room by deleting the file, the log goes on in the next.
		if err := l.openFile(0); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if l.lastAllowed != 0 && l.last() >= l.lastAllowed && !urgent {
		return errAhead
	}
	if err := l.beginSegment(); err != nil {
		return err
	}
	if !l.job {
		l.rotate()
	}
	return nil
}

// beginSegment makes the next segment, with the summary of the one before.
func (l *log) beginSegment() error {
	if err := l.store.checkDir(); err != nil {
		return err
	}
	var previous []byte
	if l.active != nil {
		previous = l.active.encode()
	} else if l.last() > 0 {
		s, err := l.dir.summarize(l.last())
		if err != nil {
			return err
		}
		previous = s.encode()
	}
	if err := l.store.dir.MakeOutput(l.service); err != nil {
		return err
	}
	l.closeFile()
	old, number := l.active, max(l.last()+1, l.expired.belowSegment)
	l.active = &activeSegment{path: l.dir.segment(number), began: time.Now()}
	if err := l.openFile(os.O_CREATE | os.O_EXCL); err != nil {
		l.active = old
		return err
	}
	l.segments = append(l.segments, number)
	l.store.settleLater(l, string(l.dir), filepath.Dir(string(l.dir)), string(l.store.dir))
	// If the disk is too full for the summary, readers make it from the records.
	first := &record{kind: kindSummary, length: uint32(len(previous)), checksum: crc32.Checksum(previous, castagnoli)}
	return l.write(first, previous)
}

func (l *log) openFile(flags int) (err error) {
	a := l.active
	if a.file != nil {
		return nil
	}
	if err := l.store.checkDir(); err != nil {
		return err
	}
	a.file, err = os.OpenFile(a.path, os.O_WRONLY|flags, 0o600)
	if err != nil {
		return err
	}
	l.store.openFiles.Add(1)
	l.store.settleLater(l, a.path)
	return nil
}

func (l *log) closeFile() {
	if a := l.active; a != nil && a.file != nil {
		a.file.Close()
		a.file = nil
		l.store.openFiles.Add(-1)
	}
}

// write adds a record to the active segment, which is open.
func (l *log) write(r *record, data []byte) error {
	a := l.active
	r.position = position{l.last(), a.size}
	var header [headerSize]byte
	n, err := unix.Pwritev(int(a.file.Fd()), [][]byte{r.appendHeader(header[:0]), data}, a.size)
	if err == nil && n < headerSize {
		err = unix.ENOSPC
	} else if err == nil && int64(n) < r.size() {
		// The write of the rest says what is wrong.
		_, err = a.file.WriteAt(data[n-headerSize:], a.size+int64(n))
	}
	if err != nil {
		if truncateErr := a.file.Truncate(a.size); truncateErr != nil {
			a.records = maxRecords // nothing may follow half a record
		}
		l.store.space.remeasure()
		return err
	}
	a.add(r)
	a.records++
	return nil
}

// describeError words a failure to write for the reason of a task.
func describeError(err error) string {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return fmt.Sprintf("the node's disk is full; free some of it, or %s", howToFreeRoom)
	}
	return err.Error()
}
