package staging

import (
	"os"

	"golang.org/x/sys/unix"
)

// timesShowWrites reports whether every write to a file of a directory's file system moves its times. In memory, a
// write through a mapping does not.
func timesShowWrites(dir int) bool {
	var disk unix.Statfs_t
	return unix.Fstatfs(dir, &disk) == nil && disk.Type != unix.TMPFS_MAGIC && disk.Type != unix.RAMFS_MAGIC
}

// clone makes a range of one file share its blocks with that of another, until either is written to.
func clone(to *os.File, toOffset int64, from *os.File, fromOffset, size int64) error {
	return unix.IoctlFileCloneRange(int(to.Fd()), &unix.FileCloneRange{
		Src_fd: int64(from.Fd()), Src_offset: uint64(fromOffset), Src_length: uint64(size),
		Dest_offset: uint64(toOffset),
	})
}

// writeDirect writes whole blocks past the page cache, and returns how many bytes it wrote. That is none where the file
// system cannot do so, or the data is not aligned in memory.
func writeDirect(file *os.File, data []byte) int {
	if _, err := unix.FcntlInt(file.Fd(), unix.F_SETFL, unix.O_DIRECT); err != nil {
		return 0
	}
	// The caller writes the rest, and meets any error that is not the flag's. If the flag stays, that write fails.
	written, _ := file.Write(data)
	_, _ = unix.FcntlInt(file.Fd(), unix.F_SETFL, 0)
	return written
}
