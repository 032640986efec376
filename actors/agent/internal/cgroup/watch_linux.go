package cgroup

import (
	"context"
	"os"
	"syscall"
)

// watch calls changed at once, and then whenever the kernel announces a change to a file of a cgroup v2,
// until it returns false or the context ends. It fails if the file cannot be watched.
func watch(ctx context.Context, path string, changed func() bool) error {
	file, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer syscall.Close(file)
	// Go cannot wait for a priority event, but it can wait for an epoll instance that does. That takes no thread.
	poll, err := syscall.EpollCreate1(syscall.EPOLL_CLOEXEC)
	if err != nil {
		return err
	}
	_ = syscall.SetNonblock(poll, true) // Otherwise the wait below fails.
	instance := os.NewFile(uintptr(poll), "epoll")
	defer instance.Close()
	defer context.AfterFunc(ctx, func() { instance.Close() })()
	wanted := &syscall.EpollEvent{Events: syscall.EPOLLPRI}
	if err := syscall.EpollCtl(poll, syscall.EPOLL_CTL_ADD, file, wanted); err != nil {
		return err
	}
	raw, err := instance.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Read(func(uintptr) (done bool) {
		// Reading the file takes the event, and fails once the cgroup has gone.
		_, err := syscall.Pread(file, make([]byte, 1), 0)
		return err != nil || !changed()
	})
}
