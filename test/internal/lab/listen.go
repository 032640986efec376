//go:build system

package lab

import (
	"net"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
)

// The main goroutine keeps the main thread, so that Listen never runs on it. That thread cannot end, and the namespace
// that it is left in counts as the whole process's.
func init() { runtime.LockOSThread() }

// Listen opens a port on the machine's loopback, for the test itself to serve.
func (m *Machine) Listen() net.Listener {
	namespace, err := os.Open(filepath.Join(namespacesDir, m.namespace))
	m.lab.Must(err)
	defer namespace.Close()
	var listener net.Listener
	done := make(chan struct{})
	go func() {
		defer close(done)
		// The thread stays locked, and so ends with this goroutine.
		runtime.LockOSThread()
		if err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err == nil {
			listener, err = net.Listen("tcp", "127.0.0.1:0")
		}
	}()
	<-done
	m.lab.Must(err)
	return listener
}
