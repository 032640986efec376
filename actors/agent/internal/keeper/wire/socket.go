package wire

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
)

// maxAddress is the longest socket path that both Linux and macOS take.
const maxAddress = 103

// Listen binds a socket at a path of any length. Closing the listener leaves the file.
func Listen(path string) (*net.UnixListener, error) {
	listener, err := byShortPath(path, func(addr *net.UnixAddr) (*net.UnixListener, error) {
		return net.ListenUnix("unix", addr)
	})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	return listener, nil
}

// Dial connects to a socket at a path of any length.
func Dial(path string) (*Conn, error) {
	conn, err := byShortPath(path, func(addr *net.UnixAddr) (*net.UnixConn, error) {
		return net.DialUnix("unix", nil, addr)
	})
	if err != nil {
		return nil, err
	}
	return NewConn(conn), nil
}

// byShortPath calls use with an address for path that fits in sun_path, and is valid for that call.
func byShortPath[T any](path string, use func(*net.UnixAddr) (*T, error)) (*T, error) {
	if len(path) <= maxAddress {
		return use(&net.UnixAddr{Name: path})
	}
	dir, name := filepath.Split(path)
	if runtime.GOOS == "linux" {
		handle, err := os.Open(dir)
		if err != nil {
			return nil, err
		}
		defer handle.Close()
		return use(&net.UnixAddr{Name: fmt.Sprintf("/proc/self/fd/%d/%s", handle.Fd(), name)})
	}
	temp, err := os.MkdirTemp("/tmp", "troupe")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(temp)
	if err := os.Symlink(dir, temp+"/dir"); err != nil {
		return nil, err
	}
	return use(&net.UnixAddr{Name: temp + "/dir/" + name})
}

// Pair returns a connection, and its other end as a file to give to a new keeper.
func Pair() (*Conn, *os.File, error) {
	// A child forked before the descriptors are marked would keep the connection open for ever.
	syscall.ForkLock.RLock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	far := os.NewFile(uintptr(fds[1]), "keeper")
	near, err := Adopt(fds[0])
	if err != nil {
		far.Close()
		return nil, nil, err
	}
	return near, far, nil
}

// Adopt makes a connection of a descriptor, which it closes.
func Adopt(fd int) (*Conn, error) {
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return NewConn(conn), nil
}
