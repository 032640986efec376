package bolt

import (
	"os"

	"golang.org/x/sys/unix"
)

// reserveBlocks takes blocks for the start of a file if it can, so that writes there succeed on a disk that
// fills later. The file's size and content stay as they are.
func reserveBlocks(path string, bytes int64) {
	if file, err := os.OpenFile(path, os.O_WRONLY, 0); err == nil {
		_ = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, bytes)
		_ = file.Close()
	}
}
