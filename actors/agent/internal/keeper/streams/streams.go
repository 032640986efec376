// Package streams joins the readers and writers of an exec to a process's pipes or terminal.
package streams

import (
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/host"
)

const (
	// Once the command has exited, a daemon that it left may hold its output open. So that is read
	// only until it has been quiet for a moment, or has given all that a pipe can hold.
	quiet   = 50 * time.Millisecond
	maxPipe = 1 << 20
)

// Relay copies between an exec's streams and the near ends of a process's.
type Relay struct {
	far [3]*os.File
	// near has every file of this end, and outputs those that are read.
	near, outputs []*os.File
	copying       sync.WaitGroup
	finished      chan struct{}
	// writing lets one writer serve for both outputs.
	writing sync.Mutex
}

// Open makes the streams, and begins to copy.
func Open(exec driver.Exec) (*Relay, error) {
	r := &Relay{finished: make(chan struct{})}
	open := r.openPipes
	if exec.Terminal != nil {
		open = r.openTerminal
	}
	if err := open(exec); err != nil {
		r.CloseFar()
		r.Finish()
		return nil, err
	}
	return r, nil
}

func (r *Relay) openPipes(exec driver.Exec) error {
	far, in, err := os.Pipe()
	if err != nil {
		return err
	}
	r.far[0], r.near = far, append(r.near, in)
	host.SharePipe(int(far.Fd()))
	go func() {
		if exec.Stdin != nil {
			_, _ = io.Copy(in, exec.Stdin) // the command need not read it all
		}
		in.Close()
	}()
	for i, to := range []io.Writer{exec.Stdout, exec.Stderr} {
		out, far, err := os.Pipe()
		if err != nil {
			return err
		}
		r.far[1+i] = far
		host.SharePipe(int(far.Fd()))
		r.relay(out, to)
	}
	return nil
}

func (r *Relay) openTerminal(exec driver.Exec) error {
	blocking, far, err := pty.Open()
	if err != nil {
		return err
	}
	defer blocking.Close()
	r.far = [3]*os.File{far, far, far}
	// Only a file that does not block takes deadlines, and holds no thread.
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	_ = syscall.SetNonblock(fd, true) // cannot fail on an open file
	terminal := os.NewFile(uintptr(fd), "terminal")
	resize(terminal, exec.Terminal.Size)
	r.relay(terminal, exec.Stdout)
	if exec.Stdin != nil {
		go func() { _, _ = io.Copy(terminal, exec.Stdin) }() // the command need not read it all
	}
	go func() {
		for {
			select {
			case size, more := <-exec.Terminal.Resized:
				if !more {
					return
				}
				resize(terminal, size)
			case <-r.finished:
				return
			}
		}
	}()
	return nil
}

// resize fails only once the terminal is closed.
func resize(terminal *os.File, size driver.Size) {
	if raw, err := terminal.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Columns})
		})
	}
}

func (r *Relay) relay(from *os.File, to io.Writer) {
	r.near, r.outputs = append(r.near, from), append(r.outputs, from)
	r.copying.Go(func() {
		buffer, left := make([]byte, 32<<10), maxPipe
		for late := false; left > 0; {
			select {
			case <-r.finished:
				late = true
				_ = from.SetReadDeadline(time.Now().Add(quiet)) // the read fails if this does
			default:
			}
			n, err := from.Read(buffer)
			if n > 0 && to != nil {
				r.writing.Lock()
				if _, err := to.Write(buffer[:n]); err != nil {
					to = nil
				}
				r.writing.Unlock()
			}
			if late {
				left -= n
			}
			if err != nil && (late || !errors.Is(err, os.ErrDeadlineExceeded)) {
				return
			}
		}
	})
}

// Far returns the process's ends, which block. They are good until CloseFar.
func (r *Relay) Far() [3]int {
	return [3]int{int(r.far[0].Fd()), int(r.far[1].Fd()), int(r.far[2].Fd())}
}

// CloseFar closes this process's copies of them.
func (r *Relay) CloseFar() {
	for _, file := range r.far {
		file.Close() // it may be nil, or closed already
	}
}

// Finish delivers what the process wrote before it exited, and closes the rest.
func (r *Relay) Finish() {
	close(r.finished)
	for _, output := range r.outputs {
		_ = output.SetReadDeadline(time.Now().Add(quiet)) // the read fails if this does
	}
	r.copying.Wait()
	for _, file := range r.near {
		file.Close()
	}
}
