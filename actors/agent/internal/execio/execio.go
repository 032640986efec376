// Package execio is what drivers share of running a driver.Exec: its terminal, its errors, and copying its streams to
// and from a process. An Exec without a command attaches to the task's own streams: see attached.go.
package execio

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/messages"
)

// quietTime bounds the reading of output after the command has exited, since a daemon that it left may hold that open.
// The output is read until it has been quiet for so long, or has given all that a pipe can hold.
const quietTime = 50 * time.Millisecond

// Unavailable marks an error as the driver's own trouble, which says nothing of the task.
func Unavailable(cause error) error { return fmt.Errorf("%w: %w", driver.ErrUnavailable, cause) }

// Env returns the variables that a command gets on top of its task's.
func Env(exec driver.Exec) []string {
	if exec.Terminal == nil || exec.Terminal.Name == "" {
		return nil
	}
	return []string{"TERM=" + exec.Terminal.Name}
}

// FollowSize calls resize with the size of a terminal. It then calls it in the background with each later size, until
// done is closed.
func FollowSize(terminal *driver.Terminal, done <-chan struct{}, resize func(driver.Size)) {
	resize(terminal.Size)
	go func() {
		for {
			select {
			case size, more := <-terminal.Resized:
				if !more {
					return
				}
				resize(size)
			case <-done:
				return
			}
		}
	}()
}

// Relay copies between the streams of a driver.Exec and the pipes or the terminal of a process.
type Relay struct {
	// Child is for the process to start with. The caller closes it once the process has its own copies.
	Child host.Stdio
	// input is the other end of a pipe to its standard input, and outputs are the ends that are read.
	input    *os.File
	outputs  []*os.File
	copying  sync.WaitGroup
	finished chan struct{}
	// writing lets one writer serve for both outputs.
	writing sync.Mutex
}

// NewRelay makes the pipes or the terminal, and begins to copy.
func NewRelay(exec driver.Exec) (*Relay, error) {
	r := &Relay{finished: make(chan struct{})}
	open := r.openPipes
	if exec.Terminal != nil {
		open = r.openTerminal
	}
	if err := open(exec); err != nil {
		r.Child.Close()
		r.Finish()
		return nil, err
	}
	return r, nil
}

func (r *Relay) openPipes(exec driver.Exec) (err error) {
	if r.Child[0], r.input, err = host.Pipe(); err != nil {
		return err
	}
	go func() {
		if exec.Stdin != nil {
			_, _ = io.Copy(r.input, exec.Stdin) // the command need not read it all
		}
		r.input.Close()
	}()
	for i, to := range []io.Writer{exec.Stdout, exec.Stderr} {
		reader, writer, err := host.Pipe()
		if err != nil {
			return err
		}
		r.Child[1+i] = writer
		r.copyOutput(reader, to)
	}
	return nil
}

// OpenTerminal returns the two ends of a new terminal.
func OpenTerminal() (terminal, child *os.File, err error) {
	blocking, child, err := pty.Open()
	if err != nil {
		return nil, nil, err
	}
	defer blocking.Close()
	// Only a file that does not block takes deadlines, and holds no thread.
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		child.Close()
		return nil, nil, err
	}
	_ = syscall.SetNonblock(fd, true) // cannot fail on an open file
	return os.NewFile(uintptr(fd), "terminal"), child, nil
}

// Resize sets the size of a terminal, unless that has been closed.
func Resize(terminal *os.File, size driver.Size) {
	raw, _ := terminal.SyscallConn() // fails only for a nil file
	_ = raw.Control(func(fd uintptr) {
		_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Columns})
	})
}

// SizeOf converts the size of a client's terminal.
func SizeOf(size *messages.TerminalSize) driver.Size {
	columns, rows := min(size.GetColumns(), math.MaxUint16), min(size.GetRows(), math.MaxUint16)
	return driver.Size{Columns: uint16(columns), Rows: uint16(rows)}
}

func (r *Relay) openTerminal(exec driver.Exec) error {
	terminal, child, err := OpenTerminal()
	if err != nil {
		return err
	}
	r.Child = host.Stdio{child, child, child}
	FollowSize(exec.Terminal, r.finished, func(size driver.Size) { Resize(terminal, size) })
	r.copyOutput(terminal, exec.Stdout)
	if exec.Stdin != nil {
		go func() { _, _ = io.Copy(terminal, exec.Stdin) }() // the command need not read it all
	}
	return nil
}

// copyOutput copies in the background. It goes on reading if the writer is nil or fails, so the command never blocks.
func (r *Relay) copyOutput(from *os.File, to io.Writer) {
	r.outputs = append(r.outputs, from)
	r.copying.Go(func() {
		buffer := make([]byte, 32<<10)
		exited := false
		for left := host.MaxPipe; left > 0; {
			select {
			case <-r.finished:
				exited = true
				_ = from.SetReadDeadline(time.Now().Add(quietTime)) // the read fails if this does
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
			if exited {
				left -= n
			}
			if err != nil && (exited || !errors.Is(err, os.ErrDeadlineExceeded)) {
				return
			}
		}
	})
}

// Finish delivers what the process wrote before it exited, and closes the relay's own ends.
func (r *Relay) Finish() {
	close(r.finished)
	for _, output := range r.outputs {
		_ = output.SetReadDeadline(time.Now().Add(quietTime)) // the read fails if this does
	}
	r.copying.Wait()
	for _, file := range append(r.outputs, r.input) {
		file.Close() // the input may be nil, or closed already
	}
}
