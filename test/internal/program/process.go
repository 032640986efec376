package program

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Deadline bounds every wait. It is there to end a test that hangs, and says nothing about speed.
const Deadline = 2 * time.Minute

// Fail ends a test, and adds what its processes have said.
type Fail func(format string, args ...any)

// Poll tries a condition until it holds, and fails at the deadline.
func Poll(fail Fail, rest time.Duration, what string, done func() bool) {
	for end := time.Now().Add(Deadline); !done(); <-time.After(rest) {
		if time.Now().After(end) {
			fail("gave up waiting for %s", what)
		}
	}
}

// Process is one run of a program.
type Process struct {
	Cmd            *exec.Cmd
	Stdout, Stderr Capture

	fail  Fail
	ended chan struct{}
}

// Prepare has a command's output captured, and gives it a process group of its own, as a shell would.
func Prepare(fail Fail, cmd *exec.Cmd) *Process {
	p := &Process{Cmd: cmd, fail: fail, ended: make(chan struct{})}
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = &p.Stdout, &p.Stderr, &syscall.SysProcAttr{Setpgid: true}
	return p
}

func (p *Process) String() string {
	return fmt.Sprintf("$ %s\n[stdout]\n%s\n[stderr]\n%s\n", strings.Join(p.Cmd.Args, " "), abridge(p.Stdout.String()),
		abridge(p.Stderr.String()))
}

func abridge(text string) string {
	const half = 4000
	if len(text) <= 2*half {
		return text
	}
	return text[:half] + "\n[...]\n" + text[len(text)-half:]
}

// Start starts the process.
func (p *Process) Start() *Process {
	if err := p.Cmd.Start(); err != nil {
		p.fail("%v", err)
	}
	go func() {
		// The exit status is read from the command.
		_ = p.Cmd.Wait()
		close(p.ended)
	}()
	return p
}

// Running reports whether the process has yet to end.
func (p *Process) Running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

// Signal signals the process's group, as a terminal does.
func (p *Process) Signal(signal syscall.Signal) *Process {
	if err := syscall.Kill(-p.Cmd.Process.Pid, signal); err != nil && !errors.Is(err, syscall.ESRCH) {
		p.fail("%v", err)
	}
	return p
}

// Wait waits for the process to end.
func (p *Process) Wait() *Process {
	select {
	case <-p.ended:
	case <-time.After(Deadline):
		p.Signal(syscall.SIGKILL)
		p.fail("it did not end:\n%s", p)
	}
	return p
}

// Exits waits for the process to end, and checks its status.
func (p *Process) Exits(status int) *Process {
	if got := p.Wait().Cmd.ProcessState.ExitCode(); got != status {
		p.fail("the exit status is %d, want %d:\n%s", got, status, p)
	}
	return p
}

// Says waits for texts on standard error.
func (p *Process) Says(texts ...string) *Process { return p.shows(&p.Stderr, texts) }

// Prints waits for texts on standard output.
func (p *Process) Prints(texts ...string) *Process { return p.shows(&p.Stdout, texts) }

func (p *Process) shows(stream *Capture, texts []string) *Process {
	for _, text := range texts {
		Poll(p.fail, 10*time.Millisecond, strconv.Quote(text), func() bool {
			return !p.Running() || strings.Contains(stream.String(), text)
		})
		if !strings.Contains(stream.String(), text) {
			p.fail("%q is missing:\n%s", text, p)
		}
	}
	return p
}

// Capture is a buffer that can be read while it is written.
type Capture struct {
	mu   sync.Mutex
	text strings.Builder
}

func (c *Capture) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.text.Write(p)
}

func (c *Capture) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.text.String()
}

// Alive reports whether a process runs. A zombie does not count, since in a container there may be nobody to reap it.
func Alive(pid int) bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return syscall.Kill(pid, 0) == nil && !bytes.Contains(stat, []byte(") Z "))
}

// Lines returns the whole lines of a file, and none if there is no such file.
func Lines(path string) []string {
	text, _ := os.ReadFile(path)
	lines := strings.Split(string(text), "\n")
	return lines[:len(lines)-1]
}
