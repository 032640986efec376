package host

import (
	"context"
	"os"

	"golang.org/x/sys/unix"
)

// WhenExited returns a channel that is closed when a process exits, which need not be a child. It is never closed if
// ctx ends first, or the system cannot tell.
func WhenExited(ctx context.Context, pid int) <-chan struct{} {
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	if err != nil {
		return nil
	}
	file := os.NewFile(uintptr(fd), "pidfd")
	context.AfterFunc(ctx, func() { file.Close() })
	raw, _ := file.SyscallConn() // it fails only for a nil file
	exited := make(chan struct{})
	go func() {
		err := raw.Read(func(fd uintptr) bool {
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			return ready > 0
		})
		if err == nil {
			close(exited)
		}
	}()
	return exited
}
