package host

import (
	"context"
	"os"
	"time"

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

// AwaitExit blocks its thread until a process has exited, and reports whether that was within the limit.
func AwaitExit(pid int, limit time.Duration) bool {
	deadline := time.Now().Add(limit)
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	exit := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
	for left := limit; left > 0; left = time.Until(deadline) {
		timeout := unix.NsecToTimespec(int64(left))
		// Only a signal makes it fail.
		if ready, _ := unix.Ppoll(exit, &timeout, nil); ready > 0 {
			return time.Now().Before(deadline)
		}
	}
	return false
}
