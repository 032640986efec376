package keeper

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/layout"
)

// spareLife is the longest that a directory waits for another task.
const spareLife = time.Second

// spareDirs hands the directory of a job's task that has left it empty on to the job's next task. To make and remove
// one takes a block of the disk and gives it back, which costs a tenth of a short task. It is safe for concurrent use.
type spareDirs struct {
	dir layout.Dir

	mu sync.Mutex
	// owners has the tasks whose directories wait. sweeper is set while any may.
	owners  []layout.Key
	sweeper *time.Timer
}

// retire takes a task's directory away if it is as new, and reports whether it has.
func (s *spareDirs) retire(key layout.Key) bool {
	if !isAsNew(s.dir.Task(key)) || syscall.Rename(s.dir.Task(key), s.dir.Spare(key)) != nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.owners = append(s.owners, key)
	if s.sweeper == nil {
		s.sweeper = time.AfterFunc(spareLife, s.sweep)
	}
	return true
}

// isAsNew reports whether a path is an empty directory with the mode and the owner that the keeper gives one.
func isAsNew(path string) bool {
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW|syscall.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	dir := os.NewFile(uintptr(fd), path)
	defer dir.Close()
	info, err := dir.Stat()
	if err != nil || info.Mode() != fs.ModeDir|0o700 || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return false
	}
	_, err = dir.Readdirnames(1)
	return errors.Is(err, io.EOF)
}

// reuse makes a spare of the same job a task's directory, and reports whether it has.
func (s *spareDirs) reuse(key layout.Key) bool {
	s.mu.Lock()
	at := slices.IndexFunc(s.owners, func(owner layout.Key) bool { return owner.Service == key.Service })
	if at < 0 {
		s.mu.Unlock()
		return false
	}
	spare := s.dir.Spare(s.owners[at])
	s.owners = slices.Delete(s.owners, at, at+1)
	s.mu.Unlock()
	if err := syscall.Rename(spare, s.dir.Task(key)); err != nil {
		_ = syscall.Rmdir(spare) // the next keeper tries again
		return false
	}
	return true
}

// sweep removes all that wait.
func (s *spareDirs) sweep() {
	s.mu.Lock()
	owners := s.owners
	s.owners, s.sweeper = nil, nil
	s.mu.Unlock()
	for _, owner := range owners {
		_ = syscall.Rmdir(s.dir.Spare(owner)) // the next keeper tries again
	}
}
