package wire

import (
	"errors"
	"net"

	"golang.org/x/sys/unix"
)

// Stdio is the descriptors of a process's standard input, output and error.
type Stdio [3]int

// Close closes them all.
func (s Stdio) Close() {
	for _, fd := range s {
		unix.Close(fd)
	}
}

// SendStdio gives the other end copies of descriptors. It must have taken every earlier message.
func (c *Conn) SendStdio(files Stdio) error {
	_, _, err := c.Conn.(*net.UnixConn).WriteMsgUnix([]byte{0}, unix.UnixRights(files[:]...), nil)
	return err
}

// ReceiveStdio takes what SendStdio sent. No child inherits the descriptors.
func (c *Conn) ReceiveStdio() (Stdio, error) {
	control := make([]byte, unix.CmsgSpace(4*len(Stdio{})))
	_, size, _, _, err := c.Conn.(*net.UnixConn).ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return Stdio{}, err
	}
	var fds []int
	if parts, _ := unix.ParseSocketControlMessage(control[:size]); len(parts) == 1 {
		fds, _ = unix.ParseUnixRights(&parts[0])
	}
	if len(fds) == len(Stdio{}) {
		return Stdio(fds), nil
	}
	for _, fd := range fds {
		unix.Close(fd)
	}
	return Stdio{}, errors.New("the keeper has too many open files")
}
