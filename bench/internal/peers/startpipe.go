//go:build linux

package peers

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/troupe/troupe/bench/internal/lab"
)

// startPipe is a named pipe to which each task writes as its first instruction. It lets a benchmark time a start
// without polling, and without relying on what the system under test reports.
type startPipe struct {
	pipe  *os.File
	lines *bufio.Reader
}

// The script is a file since both systems would expand its variables in an argument.
const startScript = `echo "$1 $$" >"${0%.sh}"; shift; exec "$@"`

// newStartPipe returns a pipe that is closed when the context ends.
func newStartPipe(ctx context.Context, l *lab.Lab) (*startPipe, error) {
	path := filepath.Join(l.Dir, "starts")
	err := errors.Join(syscall.Mkfifo(path, 0o600), os.WriteFile(path+".sh", []byte(startScript), 0o600))
	if err != nil {
		return nil, err
	}
	// The pipe is opened for writing too, so that reads do not meet an end of file between tasks.
	pipe, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { pipe.Close() })
	return &startPipe{pipe: pipe, lines: bufio.NewReader(pipe)}, nil
}

// announced wraps the work's command, so that each task writes to the pipe before it runs that.
func (b *startPipe) announced(work lab.Work) lab.Work {
	work.Argv = append([]string{"/bin/sh", b.pipe.Name() + ".sh", work.Name}, work.Argv...)
	return work
}

// job returns a job of one task that only writes to the pipe.
func (b *startPipe) job(name string) lab.Work {
	return b.announced(lab.Work{Name: name, Count: 1, Job: true})
}

// next waits for a task to start, which must be of this work, and returns its process ID.
func (b *startPipe) next(work lab.Work) (pid int, err error) {
	var name string
	if _, err := fmt.Fscanln(b.lines, &name, &pid); err != nil {
		return 0, fmt.Errorf("waiting for a task of %s to start: %w", work.Name, err)
	}
	if name != work.Name {
		return 0, fmt.Errorf("a task of %s has started, where one of %s was due", name, work.Name)
	}
	return pid, nil
}

// timeStart submits work of one task, and returns when that started. It need not be acknowledged by then.
func (b *startPipe) timeStart(
	ctx context.Context, submit lab.Submit, work lab.Work,
) (pid int, at time.Time, err error) {
	acknowledged := make(chan error, 1)
	go func() {
		err := submit(ctx, work)
		if err != nil {
			b.pipe.Close()
		}
		acknowledged <- err
	}()
	pid, err = b.next(work)
	at = time.Now()
	return pid, at, errors.Join(<-acknowledged, err)
}
