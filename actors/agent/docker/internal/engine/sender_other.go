//go:build !linux

package engine

import (
	"io"
	"net"
)

// exchange sends a request. Only Linux says which process answers.
func exchange(conn *net.UnixConn, request string) (first []byte, pid int, err error) {
	_, err = io.WriteString(conn, request)
	return nil, 0, err
}
