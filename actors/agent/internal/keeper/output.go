package keeper

import (
	"bytes"
	"context"
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/actors/agent/internal/tasklog"
	"github.com/troupe/troupe/messages"
)

// bufferPool lends buffers for one read at a time, first come first served. So an idle task has none, a task with much
// output takes turns with the rest, and few threads wait for the disk.
type bufferPool chan []byte

func newBufferPool() bufferPool {
	pool := make(bufferPool, 3)
	for range cap(pool) {
		pool <- make([]byte, tasklog.MaxChunk)
	}
	return pool
}

// output copies a task's standard output and error from two pipes into its log.
type output struct {
	buffers    bufferPool
	largePipes chan struct{}
	log        *tasklog.Writer
	pipes      [2]pipe
	// lastLine, if it is set before close, is added to standard error after all else.
	lastLine string
}

type pipe struct {
	stream messages.LogStream
	fd     int
	writer *os.File

	// mu is held from a read until its data is stored, which may take as long as the node has no room. It is taken
	// before the keeper's lock.
	mu     sync.Mutex
	closed bool
	// reader owns fd once the pipe is followed.
	reader *os.File
}

// openOutput makes the pipes. Nothing reads them until follow or close is called.
func (k *keeper) openOutput(key layout.Key, launch *wire.Launch) (*output, error) {
	log, err := k.store.NewWriter(tasklog.Task{
		Key: key, Attempt: launch.Attempt, Iteration: launch.Iteration, Job: launch.Job,
		OnWait: func(reason string) { k.locked(func() { k.publishWait(k.held[key], reason) }) },
	})
	if err == nil && launch.ContinuesOutput {
		_, err = log.Resume()
	}
	if err != nil {
		return nil, err
	}
	o := &output{buffers: k.buffers, largePipes: k.largePipes, log: log}
	o.pipes[0].stream = messages.LogStream_LOG_STREAM_STDOUT
	o.pipes[1].stream = messages.LogStream_LOG_STREAM_STDERR
	for i := range o.pipes {
		reader, writer, err := host.OutputPipe()
		if err != nil {
			for made := range i {
				o.pipes[made].close()
			}
			o.closeWriters()
			return nil, err
		}
		o.pipes[i].fd, o.pipes[i].writer = reader, writer
	}
	return o, nil
}

// follow begins to read the pipes. Waiting is left to Go's poller, and takes no thread.
func (o *output) follow() {
	for i := range o.pipes {
		go o.followPipe(&o.pipes[i])
	}
}

// watch gives the pipe to Go's poller.
func (p *pipe) watch() (syscall.RawConn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, os.ErrClosed
	}
	p.reader = os.NewFile(uintptr(p.fd), "pipe")
	return p.reader.SyscallConn()
}

func (p *pipe) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	if p.reader != nil {
		p.reader.Close()
	} else {
		unix.Close(p.fd)
	}
}

// closeWriters closes the keeper's copies of the ends that the task writes to.
func (o *output) closeWriters() {
	for i := range o.pipes {
		o.pipes[i].writer.Close()
	}
}

// stdoutIsHeld reports whether any process can still write to standard output. In a task that has hooks or sidecars,
// the keeper itself can. It must not be called after close.
func (o *output) stdoutIsHeld() bool {
	reader := []unix.PollFd{{Fd: int32(o.pipes[0].fd), Events: unix.POLLIN}}
	_, _ = unix.Poll(reader, 0) // if it fails, it reports no hang-up
	return reader[0].Revents&unix.POLLHUP == 0
}

// followPipe copies a pipe until it ends or is closed.
func (o *output) followPipe(p *pipe) {
	raw, err := p.watch()
	if err != nil {
		return
	}
	rate := flood{places: o.largePipes}
	defer rate.end()
	_ = raw.Read(func(uintptr) bool { // it fails once the pipe is closed
		for {
			n, err := o.copyOnce(p)
			if n <= 0 {
				return !errors.Is(err, syscall.EAGAIN)
			}
			if mayFill := rate.count(p.fd, n, time.Now()); mayFill {
				time.Sleep(fillTime)
			}
		}
	})
}

// copyOnce returns 0 at the end of the stream.
func (o *output) copyOnce(p *pipe) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return 0, nil
	}
	buffer := <-o.buffers
	n, err := unix.Read(p.fd, buffer)
	if n <= 0 || o.log.TryWrite(p.stream, buffer[:n], time.Now()) {
		o.buffers <- buffer
		return n, err
	}
	// A task that waits for room holds no buffer, so no other is held up.
	data := bytes.Clone(buffer[:n])
	o.buffers <- buffer
	o.log.Write(context.Background(), p.stream, data, time.Time{})
	return n, nil
}

// drain copies what a pipe holds, and closes it. It takes no more than a pipe can hold, since an orphan may go on
// writing.
func (o *output) drain(p *pipe) {
	defer p.close()
	for total := 0; total < host.MaxPipe; {
		n, _ := o.copyOnce(p)
		if n <= 0 {
			return
		}
		total += n
	}
}

// close stores what the pipes hold, without waiting for whoever else has them open. It returns the last line of
// standard error.
func (o *output) close() string {
	for i := range o.pipes {
		o.drain(&o.pipes[i])
	}
	lastError := o.log.LastError()
	if o.lastLine != "" {
		o.log.Write(context.Background(), messages.LogStream_LOG_STREAM_STDERR, []byte(o.lastLine), time.Time{})
	}
	o.log.Close(time.Now())
	return lastError
}

// stopWaitingForRoom lets a task that is to stop end, even if its output cannot be stored.
func (t *task) stopWaitingForRoom() {
	if t.sandbox != nil {
		t.sandbox.output.log.StopWaiting()
	}
}

// publishWait gives a live task the reason why its output waits for room, or takes that away.
func (k *keeper) publishWait(t *task, reason string) {
	if t == nil || t.status == nil || t.ended() || t.status.Reason == reason {
		return
	}
	k.publish(t, &messages.TaskStatus{
		Task: t.status.Task, State: t.status.State, StartedAt: t.status.StartedAt, Reason: reason,
	})
}

// noteOutput adds to a task's last status what is kept of its output.
func (t *task) noteOutput(status *messages.TaskStatus) {
	if t.sandbox != nil {
		t.sandbox.output.log.Conclude(status)
	}
}

// configureOutput takes on what a new client says of the node's output.
func (k *keeper) configureOutput(c *clientConn, hello *wire.Hello) {
	k.listener.Store(c)
	budget := tasklog.Budget{Bytes: hello.OutputBudget, SharedWith: wire.Strings(hello.BudgetSharedWith)}
	k.store.Configure(budget, len(hello.Ephemeral) > 0)
}

// removeInBackground runs work that removes files, without the lock, and answers with its error. The keeper does not
// exit meanwhile.
func (k *keeper) removeInBackground(remove func() error, answer func(error)) {
	k.pruning++
	go func() {
		answer(remove())
		k.locked(func() {
			k.pruning--
			k.exitIfDone()
		})
	}()
}

// expireOutput deletes output that has expired, and the directories of its tasks.
func (k *keeper) expireOutput(request *wire.Expire, answer func(error)) {
	k.removeInBackground(func() error {
		k.expiring.Lock()
		defer k.expiring.Unlock()
		return k.store.Expire(request.Service, request.BelowTask)
	}, answer)
}

func (k *keeper) releaseOutput(request *wire.Release, answer func(error)) {
	k.removeInBackground(func() error {
		k.store.Release(tasklog.Release{
			Service: request.Service, Segments: request.Segments, LastAllowed: request.LastAllowed,
		})
		return nil
	}, answer)
}
