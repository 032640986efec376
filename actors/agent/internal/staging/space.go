package staging

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/filetree"
	"github.com/troupe/troupe/internal/units"
)

// A disk that is full even for a moment may fail the agent's journal, and other tasks. So inputs that will not fit are
// refused before they are written, and the cache stays well clear of the end.

const (
	// uncheckedBytes of inputs are written without a look at the disk.
	uncheckedBytes = 1 << 20
	// A file system may refuse a write while it still counts some room as free.
	fullBelow = 1 << 20
	// inputsLeave is the room that inputs must leave. The cache leaves a share of the disk, up to cacheLeaves.
	inputsLeave                   = 8 << 20
	cacheLeaves, cacheLeavesShare = 1 << 30, 20
)

// diskSpace returns the size of a path's file system and the room on it, or zeros if it does not say.
func diskSpace(path string) (size, free int64) {
	var disk unix.Statfs_t
	if unix.Statfs(path, &disk) != nil {
		return 0, 0
	}
	return int64(disk.Blocks * uint64(disk.Bsize)), int64(disk.Bavail * uint64(disk.Bsize))
}

func leavesRoom(dir string, bytes int64) bool {
	size, free := diskSpace(dir)
	return size == 0 || free-bytes >= min(cacheLeaves, size/cacheLeavesShare)
}

// checkNotFull fails if a task that has just ended may have met a full disk. A script that goes on after a failed write
// exits with 0 all the same.
func checkNotFull(dir string) error {
	if size, free := diskSpace(dir); size > 0 && free < fullBelow {
		return errors.New("the node's disk was full when it ended, so what it wrote may be cut short")
	}
	return nil
}

// spaceCheck adds up the files that are to be written in a directory.
type spaceCheck struct {
	dir    string
	needed int64
	// size and free are the disk's, once measured is set.
	measured   bool
	size, free int64
}

func (s *spaceCheck) add(file filetree.Entry) error {
	s.needed += file.Size
	if s.needed <= uncheckedBytes {
		return nil
	}
	if !s.measured {
		s.measured = true
		s.size, s.free = diskSpace(s.dir)
	}
	if s.size == 0 || s.needed+inputsLeave <= s.free {
		return nil
	}
	return fmt.Errorf("with %q they need %s, and %s are free: %w",
		file.Path, units.Bytes(s.needed+inputsLeave), units.Bytes(s.free), unix.ENOSPC)
}
