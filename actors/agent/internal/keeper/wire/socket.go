package wire

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/troupe/troupe/actors/agent/internal/host"
)

// maxAddress is the longest socket path that both Linux and macOS take.
const maxAddress = 103

// Listen binds a socket at a path of any length. Closing the listener leaves the file.
func Listen(path string) (net.Listener, error) {
	listener, err := withShortPath(path, net.Listen)
	if err == nil {
		listener.(*net.UnixListener).SetUnlinkOnClose(false)
	}
	return listener, err
}

// Dial connects to a socket at a path of any length.
func Dial(path string) (*Conn, error) {
	conn, err := withShortPath(path, net.Dial)
	if err != nil {
		return nil, err
	}
	return NewConn(conn), nil
}

// withShortPath calls open with an address for path that fits in sun_path, and is valid during that call.
func withShortPath[T any](path string, open func(network, address string) (T, error)) (none T, _ error) {
	if len(path) <= maxAddress {
		return open("unix", path)
	}
	dir, name := filepath.Split(path)
	if runtime.GOOS == "linux" {
		handle, err := os.Open(dir)
		if err != nil {
			return none, err
		}
		defer handle.Close()
		return open("unix", fmt.Sprintf("/proc/self/fd/%d/%s", handle.Fd(), name))
	}
	temp, err := os.MkdirTemp("/tmp", "troupe")
	if err != nil {
		return none, err
	}
	defer os.RemoveAll(temp)
	if err := os.Symlink(dir, temp+"/dir"); err != nil {
		return none, err
	}
	return open("unix", temp+"/dir/"+name)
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
	conn, err := ConnFromFD(fds[0])
	if err != nil {
		syscall.Close(fds[1])
		return nil, nil, err
	}
	return conn, os.NewFile(uintptr(fds[1]), "keeper"), nil
}

// ConnFromFD makes a connection from a copy of a descriptor, and closes the original.
func ConnFromFD(fd int) (*Conn, error) {
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return NewConn(conn), nil
}

// SendStdio gives the other end copies of the descriptors. It must have read every earlier message.
func (c *Conn) SendStdio(stdio host.Stdio) error {
	rights := syscall.UnixRights(int(stdio[0].Fd()), int(stdio[1].Fd()), int(stdio[2].Fd()))
	_, _, err := c.Conn.(*net.UnixConn).WriteMsgUnix([]byte{0}, rights, nil)
	return err
}

// ReceiveStdio takes what SendStdio sent. No child inherits the descriptors.
func (c *Conn) ReceiveStdio() (stdio host.Stdio, _ error) {
	control := make([]byte, syscall.CmsgSpace(4*len(stdio)))
	_, size, _, _, err := c.Conn.(*net.UnixConn).ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return stdio, err
	}
	var fds []int
	if parts, _ := syscall.ParseSocketControlMessage(control[:size]); len(parts) == 1 {
		fds, _ = syscall.ParseUnixRights(&parts[0])
	}
	if len(fds) != len(stdio) {
		for _, fd := range fds {
			syscall.Close(fd)
		}
		return stdio, errors.New("the keeper has too many open files")
	}
	for i, fd := range fds {
		stdio[i] = os.NewFile(uintptr(fd), "stdio")
	}
	return stdio, nil
}
