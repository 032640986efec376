package tasklog

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"slices"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/layout"
)

const (
	// A service keeps this many segments on a node, for so long, beside those that have a first crash.
	serviceSegmentCount = 8
	serviceAge          = 7 * 24 * time.Hour
	// maxKept bounds the segments that are kept for their crashes.
	maxKept = 8
	// loopGap is how long after a crash the next one begins a new loop.
	loopGap = 10 * time.Minute
)

// rotate deletes the oldest segments of a service that has too many.
func (l *log) rotate() {
	for len(l.segments)-len(l.kept) > serviceSegmentCount {
		if deleted := l.deleteOldest(); !deleted {
			return
		}
	}
}

// deleteOldest deletes a segment that is neither the last nor kept for a crash, and reports whether there was one.
func (l *log) deleteOldest() bool {
	i := slices.IndexFunc(l.segments, func(number uint64) bool { return !slices.Contains(l.kept, number) })
	return i >= 0 && l.segments[i] != l.last() && l.deleteSegment(l.segments[i]) == nil
}

// deleteSegment must not be given the last segment, whose number the next one follows.
func (l *log) deleteSegment(number uint64) error {
	if err := os.Remove(l.dir.segment(number)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	l.segments = slices.DeleteFunc(l.segments, func(other uint64) bool { return other == number })
	l.stopKeeping(number)
	return nil
}

func (l *log) stopKeeping(number uint64) {
	if i := slices.Index(l.kept, number); i >= 0 {
		_ = os.Remove(l.dir.keepMark(number)) // if it stays, the next process keeps one segment too many
		l.kept = slices.Delete(l.kept, i, i+1)
	}
}

// noteCrash keeps the segments with the last output of a service's task from rotation, if its crash is the first of
// a loop or of its slot. A new loop pushes out the oldest, and the crashes of one loop never push out its first.
func (l *log) noteCrash(attempt uint32, segments []uint64, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	newLoop := now.Sub(l.lastCrash) > loopGap
	l.lastCrash = now
	for _, number := range segments {
		wanted := newLoop || attempt <= 1 && len(l.kept) < maxKept
		if !wanted || slices.Contains(l.kept, number) || !slices.Contains(l.segments, number) {
			continue
		}
		if len(l.kept) >= maxKept {
			l.stopKeeping(l.kept[0])
		}
		_ = layout.Touch(l.dir.keepMark(number)) // without it, the segment is kept only while this process lasts
		l.kept = append(l.kept, number)
	}
}

// deleteAged deletes the output of services that is too old, and arranges to be called again.
func (s *Store) deleteAged() {
	services, _ := s.dir.Services() // the next call may be able to list them
	for _, service := range services {
		if !s.dir.IsJob(service) {
			s.logOf(service).deleteBefore(time.Now().Add(-serviceAge))
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.ageing.Reset(ageInterval)
	}
}

func (l *log) deleteBefore(cutoff time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.load(); err != nil || l.job {
		return
	}
	for _, number := range slices.Clone(l.segments) {
		info, err := os.Stat(l.dir.segment(number))
		if err != nil || info.ModTime().After(cutoff) {
			continue
		}
		if number == l.last() {
			if s, err := l.dir.summarize(number); err != nil || s.lastTask == 0 || l.beginSegment() != nil {
				return
			}
		}
		_ = l.deleteSegment(number) // the next call tries again
	}
}

// Expire deletes the output and the directories of a service's tasks whose IDs are below a bound, none of which may
// have a writer. With math.MaxUint64 it leaves no trace of the service.
func (s *Store) Expire(service, below uint64) error {
	defer s.wakeWriters()
	defer s.space.remeasure()
	l := s.logOf(service)
	if below != math.MaxUint64 {
		// Directories go first, so that the mark of the expiry is made only once they have.
		if err := s.dir.RemoveTasksBelow(service, below); err != nil {
			return err
		}
		return l.expire(below)
	}
	l.mu.Lock()
	l.closeFile()
	l.loaded, l.active = false, nil
	l.mu.Unlock()
	s.mu.Lock()
	delete(s.logs, service)
	s.mu.Unlock()
	return s.dir.RemoveService(service)
}

func (l *log) expire(below uint64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.load(); err != nil || !l.job && len(l.segments) == 0 {
		return err // the job's tasks may all have been another driver's
	}
	old, next := l.expired, expiry{below, max(l.last()+1, l.expired.belowSegment)}
	if below <= old.belowTask {
		next = old
	}
	for _, number := range l.from(0) {
		s, err := l.dir.summarize(number)
		if err != nil {
			return err
		}
		if s.lastTask >= below {
			next.belowSegment = min(next.belowSegment, number)
			break
		}
	}
	var markErr error
	if next != old {
		// A disk that is too full for the mark needs the room all the more.
		markErr = layout.Touch(l.dir.expiryMark(next))
		if markErr == nil {
			_ = os.Remove(l.dir.expiryMark(old)) // the higher mark counts
			l.expired = next
		}
	}
	for len(l.segments) > 0 && l.segments[0] < next.belowSegment {
		if len(l.segments) == 1 {
			// The mark stands in for the last segment, and numbers the next.
			l.closeFile()
			l.active, l.expired.belowSegment = nil, next.belowSegment
		}
		if err := l.deleteSegment(l.segments[0]); err != nil {
			return err
		}
	}
	return markErr
}

// Release does what a job's only reader asks: see [Readers.SetReleaser].
func (s *Store) Release(release Release) {
	defer s.wakeWriters()
	l := s.logOf(release.Service)
	l.mu.Lock()
	l.lastAllowed = max(l.lastAllowed, release.LastAllowed)
	last := l.last()
	l.segments = slices.DeleteFunc(l.segments, func(number uint64) bool {
		return number < last && slices.Contains(release.Segments, number)
	})
	l.mu.Unlock()
	// Deleting a large file takes a while, and the log is being written meanwhile.
	for _, number := range release.Segments {
		if number < last {
			_ = os.Remove(l.dir.segment(number)) // it goes with the directory otherwise
			s.space.remeasure()
		}
	}
}
