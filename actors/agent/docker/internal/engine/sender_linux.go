package engine

import (
	"io"
	"net"
	"syscall"
)

// exchange sends a request. It returns the beginning of the answer, and the ID of the process that wrote it.
// That is zero for a process in a namespace that this one cannot see.
func exchange(conn *net.UnixConn, request string) (first []byte, pid int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, 0, err
	}
	// Without it the ID stays zero.
	_ = raw.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_PASSCRED, 1) })
	if _, err := io.WriteString(conn, request); err != nil {
		return nil, 0, err
	}
	first = make([]byte, 1024)
	control := make([]byte, syscall.CmsgSpace(syscall.SizeofUcred))
	size, controlSize, _, _, err := conn.ReadMsgUnix(first, control)
	if err != nil {
		return nil, 0, err
	}
	attached, _ := syscall.ParseSocketControlMessage(control[:controlSize])
	for _, message := range attached {
		if sender, err := syscall.ParseUnixCredentials(&message); err == nil {
			pid = int(sender.Pid)
		}
	}
	return first[:size], pid, nil
}
