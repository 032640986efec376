package staging

import (
	"os"

	"golang.org/x/sys/unix"
)

// timesShowWrites is false, since a write through a mapping may move a file's times only when it reaches the disk.
func timesShowWrites(int) bool { return false }

// clone fails, since macOS clones only whole files.
func clone(*os.File, int64, *os.File, int64, int64) error { return unix.EOPNOTSUPP }

// writeDirect writes nothing, and leaves it all to an ordinary write.
func writeDirect(*os.File, []byte) int { return 0 }
