// Package pipes looks into pipes and sockets without taking from them.
package pipes

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// control calls use with a file's descriptor, unless the file is closed. Unlike Fd, it leaves the file's mode alone.
func control(file *os.File, use func(fd int)) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

// Unread returns how many bytes wait to be read.
func Unread(reader *os.File) (size int) {
	control(reader, func(fd int) { size, _ = unix.IoctlGetInt(fd, unreadRequest) })
	return size
}

// Poll reports whether a read would return at once, and whether every writer has gone. With wait set, it first waits
// until one of those is so.
func Poll(reader *os.File, wait bool) (ready, hungUp bool) {
	timeout := 0
	if wait {
		timeout = -1
	}
	control(reader, func(fd int) {
		polled := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN | hangUpEvent}}
		for {
			if _, err := unix.Poll(polled, timeout); !errors.Is(err, unix.EINTR) {
				break
			}
		}
		ready, hungUp = polled[0].Revents != 0, polled[0].Revents&hangUpEvent != 0
	})
	return ready, hungUp
}

// Broken reports whether every reader of a pipe has gone.
func Broken(writer *os.File) (broken bool) {
	control(writer, func(fd int) {
		polled := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}
		_, err := unix.Poll(polled, 0)
		broken = err == nil && polled[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0
	})
	return broken
}

// Peek copies what waits to be read, and leaves it there. It returns zero if there is nothing, or it cannot.
func Peek(reader *os.File, buffer []byte) (size int) {
	control(reader, func(fd int) {
		n, _, err := unix.Recvfrom(fd, buffer, unix.MSG_PEEK|unix.MSG_DONTWAIT)
		if err != nil {
			n = peekPipe(fd, buffer)
		}
		size = n
	})
	return size
}
