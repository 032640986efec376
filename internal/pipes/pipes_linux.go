package pipes

import (
	"os"

	"golang.org/x/sys/unix"
)

const (
	unreadRequest = unix.TIOCINQ
	hangUpEvent   = unix.POLLHUP | unix.POLLRDHUP
)

func peekPipe(fd int, buffer []byte) int {
	var spare [2]int
	if unix.Pipe2(spare[:], unix.O_CLOEXEC) != nil {
		return 0
	}
	defer unix.Close(spare[0])
	defer unix.Close(spare[1])
	if copied, _ := unix.Tee(fd, spare[1], len(buffer), unix.SPLICE_F_NONBLOCK); copied <= 0 {
		return 0
	}
	n, _ := unix.Read(spare[0], buffer)
	return max(n, 0)
}

// Enlarge lets a pipe hold so many bytes, if the system allows it.
func Enlarge(pipe *os.File, size int) {
	control(pipe, func(fd int) { _, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, size) })
}
