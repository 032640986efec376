package tasklog

import (
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/internal/atomicfile"
)

const (
	// syncDelay is how long a job's output waits to be synced, along with all that is written meanwhile. No task waits
	// for that. If a power cut comes first, the sizes in the task's result show what it took.
	syncDelay = time.Second
	// maxOpenFiles bounds the segments that stay open between writes.
	maxOpenFiles = 16
	// ageInterval is how often the logs of services are checked for output that is too old.
	ageInterval = time.Hour
)

// Store writes the logs in a driver's directory, which must have no other Store. It is safe for concurrent use.
type Store struct {
	dir layout.Dir
	// opened is the directory as it was at the start. While it is open, no other can be taken for it.
	opened *os.File
	// grew is told of each write.
	grew      func(service uint64)
	space     space
	openFiles atomic.Int32
	ephemeral atomic.Bool
	// settling is held while files are synced.
	settling sync.Mutex

	// mu is taken after the lock of a log.
	mu   sync.Mutex
	logs map[uint64]*log
	// written has the logs that were written to since settle last ran, and unsynced the files of jobs among them.
	written  map[*log]struct{}
	unsynced map[string]struct{}
	// retry is closed when the writers that wait should try again. It is nil while none waits.
	retry  chan struct{}
	ageing *time.Timer
	closed bool
}

// NewStore returns the store of a directory. It calls grew after each write, and that must not block.
func NewStore(dir layout.Dir, grew func(service uint64)) *Store {
	s := &Store{
		dir: dir, grew: grew, space: space{dir: dir},
		logs: map[uint64]*log{}, written: map[*log]struct{}{}, unsynced: map[string]struct{}{},
	}
	s.opened, _ = os.Open(string(dir)) // checkDir fails without it
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ageing = time.AfterFunc(time.Minute, s.deleteAged)
	return s
}

// Configure sets the budget. The files of an ephemeral store do not outlast its process, and are not synced.
func (s *Store) Configure(budget Budget, ephemeral bool) {
	s.ephemeral.Store(ephemeral)
	s.space.setBudget(budget)
	s.wakeWriters()
}

// Close syncs what has been written. No writer may be in use.
func (s *Store) Close() {
	s.mu.Lock()
	s.closed = true
	s.ageing.Stop()
	s.mu.Unlock()
	s.settle()
	s.opened.Close()
}

// checkDir fails once the directory has been deleted. Another with its name belongs to another store.
func (s *Store) checkDir() error {
	was, err := s.opened.Stat()
	now, _ := os.Stat(string(s.dir))
	if err != nil || !os.SameFile(was, now) {
		return errors.New("the node's data directory was deleted")
	}
	return nil
}

func (s *Store) logOf(service uint64) *log {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.logs[service]
	if l == nil {
		l = &log{store: s, service: service, dir: logDirOf(s.dir, service)}
		s.logs[service] = l
	}
	return l
}

// settleLater has a log's file closed, and some paths synced, after syncDelay.
func (s *Store) settleLater(l *log, paths ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.written) == 0 {
		time.AfterFunc(syncDelay, s.settle)
	}
	s.written[l] = struct{}{}
	if l.job && !s.ephemeral.Load() {
		for _, path := range paths {
			s.unsynced[path] = struct{}{}
		}
	}
}

func (s *Store) settle() {
	s.settling.Lock()
	defer s.settling.Unlock()
	s.mu.Lock()
	written, unsynced := s.written, s.unsynced
	s.written, s.unsynced = map[*log]struct{}{}, map[string]struct{}{}
	s.mu.Unlock()
	for l := range written {
		l.mu.Lock()
		l.closeFile()
		l.mu.Unlock()
	}
	for _, path := range slices.Sorted(maps.Keys(unsynced)) {
		// SyncDir syncs a plain file just as well. What does not reach the disk is found missing by its readers.
		_ = atomicfile.SyncDir(path)
	}
}

// nextRetry returns a channel that is closed once there may be room. All the writers that wait share one timer.
func (s *Store) nextRetry() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.retry == nil {
		s.retry = make(chan struct{})
		time.AfterFunc(retryInterval, s.wakeWriters)
	}
	return s.retry
}

func (s *Store) wakeWriters() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.retry != nil {
		close(s.retry)
		s.retry = nil
	}
}
