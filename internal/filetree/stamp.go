package filetree

import (
	"io/fs"
	"syscall"
	"time"
)

// stamp is what tells, without reading a file, that it has changed. A program can set Modified back, but not Changed.
type stamp struct {
	Inode                   uint64
	Size, Modified, Changed int64
}

func stampOf(info fs.FileInfo) stamp {
	stat := info.Sys().(*syscall.Stat_t)
	return stamp{Inode: stat.Ino, Size: info.Size(), Modified: info.ModTime().UnixNano(), Changed: changeTime(stat)}
}

// settledBy reports whether any change after a time is sure to give the file another stamp. That is not so within a
// tick of the file system's clock, which is some milliseconds, or up to two seconds where it keeps no fractions.
func (s stamp) settledBy(now time.Time) bool {
	tick := 50 * time.Millisecond
	if s.Changed%int64(time.Second) == 0 {
		tick += 2 * time.Second
	}
	return s.Changed != 0 && now.Sub(time.Unix(0, s.Changed)) > tick
}
