package keeper

import (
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

const (
	bufferSize = 64 << 10
	// maxRetained bounds the latest log file of a task that can no longer be made to wait for its readers.
	// It has room for two full pipes of empty lines.
	maxRetained = 64 << 20
)

// bufferPool lends buffers for one read at a time, first come first served. So an idle task has none, a task with much
// output takes turns with the rest, and few threads wait for the disk.
type bufferPool chan []byte

func newBufferPool() bufferPool {
	pool := make(bufferPool, 3)
	for range cap(pool) {
		pool <- make([]byte, bufferSize)
	}
	return pool
}

// output copies a task's standard output and error from two pipes into its log.
type output struct {
	k       *keeper
	key     layout.Key
	attempt uint32
	pipes   [2]pipe
	// stopWaiting closes noWait, after which the task is not made to wait for the readers of its log.
	stopWaiting func()
	noWait      chan struct{}
	// lastLine, if it is set before close, is added to standard error after all else.
	lastLine string

	// mu guards the fields below. It is taken before the keeper's lock.
	mu  sync.Mutex
	log *tasklog.Writer
	// announced is the end of the log that the client was last told of.
	announced int64
	closed    bool
	// askedToDrop is the last position that was passed to clientConn.askToDrop, and mayDrop is what that returned.
	askedToDrop int64
	mayDrop     <-chan struct{}
}

type pipe struct {
	stream         messages.LogStream
	reader, writer *os.File
}

// newOutput makes the pipes and begins to read them. Waiting is left to Go's poller, and takes no thread.
func (k *keeper) newOutput(key layout.Key, attempt uint32) (*output, error) {
	o := &output{k: k, key: key, attempt: attempt, noWait: make(chan struct{})}
	o.stopWaiting = sync.OnceFunc(func() { close(o.noWait) })
	o.log = tasklog.NewWriter(k.dir, key, attempt)
	o.log.Retain = o.mustRetain
	o.pipes[0].stream = messages.LogStream_LOG_STREAM_STDOUT
	o.pipes[1].stream = messages.LogStream_LOG_STREAM_STDERR
	for i := range o.pipes {
		reader, writer, err := host.Pipe()
		if err != nil {
			o.pipes[0].reader.Close() // it may be nil
			o.closeWriters()
			return nil, err
		}
		o.pipes[i].reader, o.pipes[i].writer = reader, writer
	}
	for i := range o.pipes {
		go o.follow(&o.pipes[i])
	}
	return o, nil
}

// closeWriters closes the keeper's copies of the ends that the task writes to.
func (o *output) closeWriters() {
	for i := range o.pipes {
		o.pipes[i].writer.Close()
	}
}

// follow copies a pipe until it ends or is closed. The read deadline is the time to flush an unfinished line.
func (o *output) follow(p *pipe) {
	raw, err := p.reader.SyscallConn()
	if err != nil {
		return
	}
	for {
		err := raw.Read(func(fd uintptr) bool { return o.copyAvailable(p, fd) })
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
		o.mu.Lock()
		o.log.Flush(p.stream, time.Now())
		o.announce(p)
		o.mu.Unlock()
	}
}

// copyAvailable reads until the pipe is empty, and reports whether it has ended.
func (o *output) copyAvailable(p *pipe, fd uintptr) bool {
	for {
		o.awaitReaders()
		n, err := o.copyOnce(p, fd)
		if n <= 0 {
			return !errors.Is(err, syscall.EAGAIN)
		}
	}
}

// mustRetain reports whether the output before a position must be kept for now. The log calls it, under mu.
func (o *output) mustRetain(position int64) bool {
	if position > o.askedToDrop {
		o.askedToDrop = position
		o.k.locked(func() { o.mayDrop = o.k.client.askToDrop(o.key, position) })
	}
	return o.mayDrop != nil && !closed(o.mayDrop) && o.log.End()-position < maxRetained
}

// awaitReaders holds no lock and no buffer while it waits, so only this task is held up.
func (o *output) awaitReaders() {
	o.mu.Lock()
	mayDrop := o.mayDrop
	o.mu.Unlock()
	if mayDrop != nil {
		select {
		case <-mayDrop:
		case <-o.noWait:
		}
	}
}

// copyOnce returns 0 at the end of the stream.
func (o *output) copyOnce(p *pipe, fd uintptr) (int, error) {
	buffer := <-o.k.buffers
	defer func() { o.k.buffers <- buffer }()
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return 0, nil
	}
	n, err := unix.Read(int(fd), buffer)
	if n > 0 {
		o.log.Write(p.stream, buffer[:n], time.Now())
		o.announce(p)
	} else if n == 0 {
		o.log.EndStream(p.stream, time.Now())
		o.announce(p)
	}
	return n, err
}

// announce is called after each change to the log, under mu.
func (o *output) announce(p *pipe) {
	_ = p.reader.SetReadDeadline(o.log.FlushDeadline(p.stream)) // fails once it is closed
	if end := o.log.End(); end > o.announced {
		o.announced = end
		o.k.locked(func() { o.k.client.sendLogEnd(o.key, o.attempt, end) })
	}
}

// drain copies what a pipe holds. It takes no more than a pipe can hold, since an orphan may go on writing.
func (o *output) drain(p *pipe) {
	raw, _ := p.reader.SyscallConn() // only close closes the pipe, after this
	_ = raw.Control(func(fd uintptr) {
		for total := 0; total < host.MaxPipe; {
			n, _ := o.copyOnce(p, fd)
			if n <= 0 {
				return
			}
			total += n
		}
	})
}

// close stores what the pipes hold, without waiting for whoever else has them open. It returns the last line of
// standard error.
func (o *output) close() string {
	o.stopWaiting()
	for i := range o.pipes {
		o.drain(&o.pipes[i])
	}
	o.mu.Lock()
	o.closed = true
	for i := range o.pipes {
		o.log.EndStream(o.pipes[i].stream, time.Now())
		o.announce(&o.pipes[i])
	}
	lastError := o.log.LastError()
	if o.lastLine != "" {
		stderr := &o.pipes[1]
		o.log.Write(stderr.stream, []byte(o.lastLine), time.Now())
		o.announce(stderr)
	}
	o.mu.Unlock()
	for _, p := range o.pipes {
		p.reader.Close()
	}
	return lastError
}

// openOutput makes the pipes and begins to read them.
func (k *keeper) openOutput(key layout.Key, launch *wire.Launch) (*output, error) {
	return k.newOutput(key, launch.Attempt)
}

// stopWaitingForRoom lets a task that is to stop end, even if its output cannot be stored.
func (t *task) stopWaitingForRoom() {
	if t.sandbox != nil {
		t.sandbox.output.stopWaiting()
	}
}

// noteOutput adds to a task's last status what is kept of its output.
func (t *task) noteOutput(*messages.TaskStatus) {}
