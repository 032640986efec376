package pipes

import (
	"os"

	"golang.org/x/sys/unix"
)

const (
	// unreadRequest is FIONREAD.
	unreadRequest = 0x4004667f
	hangUpEvent   = unix.POLLHUP
)

// peekPipe copies nothing: macOS has no call for it.
func peekPipe(int, []byte) int { return 0 }

// Enlarge does nothing: macOS sizes its pipes itself.
func Enlarge(*os.File, int) {}
