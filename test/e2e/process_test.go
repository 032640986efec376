package e2e

import (
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// process is one run of troupe.
type process struct {
	w              *world
	cmd            *exec.Cmd
	stdout, stderr capture
	ended          chan struct{}
}

func (p *process) String() string {
	return fmt.Sprintf("$ troupe %s\n[stdout]\n%s\n[stderr]\n%s\n", strings.Join(p.cmd.Args[1:], " "), abridge(p.stdout.String()), abridge(p.stderr.String()))
}

func abridge(text string) string {
	const half = 4000
	if len(text) <= 2*half {
		return text
	}
	return text[:half] + "\n[...]\n" + text[len(text)-half:]
}

func (p *process) start() *process {
	p.w.must(p.cmd.Start())
	p.w.started = append(p.w.started, p)
	go func() {
		// The exit status is read from the command.
		_ = p.cmd.Wait()
		close(p.ended)
	}()
	return p
}

func (p *process) running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

// signal signals the process's group, as a terminal does.
func (p *process) signal(signal syscall.Signal) *process {
	if err := syscall.Kill(-p.cmd.Process.Pid, signal); !errors.Is(err, syscall.ESRCH) {
		p.w.must(err)
	}
	return p
}

func (p *process) wait() *process {
	select {
	case <-p.ended:
	case <-time.After(deadline):
		p.signal(syscall.SIGKILL)
		p.w.t.Fatalf("it did not end:\n%s%s", p, p.w.transcript())
	}
	return p
}

func (p *process) exits(status int) *process {
	if got := p.wait().cmd.ProcessState.ExitCode(); got != status {
		p.w.t.Fatalf("the exit status is %d, want %d:\n%s%s", got, status, p, p.w.transcript())
	}
	return p
}

// says waits for texts on standard error, and prints for texts on standard output.
func (p *process) says(texts ...string) *process   { return p.shows(&p.stderr, texts) }
func (p *process) prints(texts ...string) *process { return p.shows(&p.stdout, texts) }

func (p *process) shows(stream *capture, texts []string) *process {
	for _, text := range texts {
		p.w.await(strconv.Quote(text), func() bool { return !p.running() || strings.Contains(stream.String(), text) })
		if !strings.Contains(stream.String(), text) {
			p.w.t.Fatalf("%q is missing:\n%s", text, p)
		}
	}
	return p
}

// capture is a buffer that can be read while it is written.
type capture struct {
	mu   sync.Mutex
	text strings.Builder
}

func (c *capture) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.text.Write(p)
}

func (c *capture) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.text.String()
}
