package keeper

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/actors/agent/internal/tasklog"
	"github.com/troupe/troupe/messages"
)

const (
	bufferSize = 64 << 10
	// maxPipe is the most that a task can make a pipe hold without privilege. Reading no more than
	// that at its end takes all that it wrote, even if a stray goes on writing.
	maxPipe = 1 << 20
	// maxSpared bounds the latest file of a task that can no longer be made to wait for its readers.
	// It has room for two full pipes of empty lines.
	maxSpared = 64 << 20
)

// buffers are lent for one read at a time, first come first served. So an idle task has none, a
// heavy logger takes turns with the rest, and few threads wait for the disk.
type buffers chan []byte

func newBuffers() buffers {
	b := make(buffers, 3)
	for range cap(b) {
		b <- make([]byte, bufferSize)
	}
	return b
}

// output moves a task's two pipes into its log.
type output struct {
	buffers buffers
	pipes   [2]pipe
	// grew is told each new end of the log, in order.
	grew func(end int64)
	// ask is client.stall, for whichever client there is.
	ask func(position int64) <-chan struct{}
	// hurried is closed by hurry, after which the task waits for no reader.
	hurried chan struct{}
	hurry   func()
	// lastLine, if set before close, is added to standard error after all else.
	lastLine string

	mu     sync.Mutex
	log    *tasklog.Writer
	told   int64
	closed bool
	// asked is the last position that ask was given, and leave is what it returned.
	asked int64
	leave <-chan struct{}
}

type pipe struct {
	stream messages.LogStream
	file   *os.File
	// fd stays open until the output is closed.
	fd int
}

// newOutput also returns the ends that the task writes to, which the caller closes.
func (k *keeper) newOutput(key layout.Key, attempt uint32) (*output, [2]int, error) {
	o := &output{
		buffers: k.buffers, log: tasklog.NewWriter(k.dir, key, attempt),
		grew: func(end int64) { k.locked(func() { k.client.output(key, attempt, end) }) },
		ask: func(position int64) (leave <-chan struct{}) {
			k.locked(func() { leave = k.client.stall(key, position) })
			return leave
		},
		hurried: make(chan struct{}),
	}
	o.hurry, o.log.Retain = sync.OnceFunc(func() { close(o.hurried) }), o.spare
	var ends [2]int
	for i, stream := range []messages.LogStream{messages.LogStream_LOG_STREAM_STDOUT, messages.LogStream_LOG_STREAM_STDERR} {
		r, w, err := host.Pipe()
		if err != nil {
			if i > 0 {
				o.pipes[0].file.Close()
				unix.Close(ends[0])
			}
			return nil, ends, err
		}
		host.SharePipe(w)
		o.pipes[i], ends[i] = pipe{stream, os.NewFile(uintptr(r), "pipe"), r}, w
	}
	return o, ends, nil
}

// pump reads the pipes in the background. Waiting is left to Go's poller, and takes no thread.
func (o *output) pump() {
	for i := range o.pipes {
		go o.follow(&o.pipes[i])
	}
}

func (o *output) follow(p *pipe) {
	raw, err := p.file.SyscallConn()
	if err != nil {
		return
	}
	for {
		err := raw.Read(func(uintptr) bool { return o.copyAvailable(p) })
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
func (o *output) copyAvailable(p *pipe) bool {
	for {
		o.awaitReaders()
		n, err := o.copyOnce(p)
		if n <= 0 {
			return !errors.Is(err, syscall.EAGAIN)
		}
	}
}

// spare reports whether the output before a position must stay for now. The log calls it, under mu.
func (o *output) spare(position int64) bool {
	if position > o.asked {
		o.asked, o.leave = position, o.ask(position)
	}
	select {
	case <-o.leave:
		return false
	default:
		return o.leave != nil && o.log.End()-position < maxSpared
	}
}

// awaitReaders holds no lock and no buffer while it waits, so only this task is held up.
func (o *output) awaitReaders() {
	o.mu.Lock()
	leave := o.leave
	o.mu.Unlock()
	if leave != nil {
		select {
		case <-leave:
		case <-o.hurried:
		}
	}
}

// copyOnce returns 0 at the end of the stream.
func (o *output) copyOnce(p *pipe) (int, error) {
	buffer := <-o.buffers
	defer func() { o.buffers <- buffer }()
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return 0, nil
	}
	n, err := unix.Read(p.fd, buffer)
	if n > 0 {
		o.log.Write(p.stream, buffer[:n], time.Now())
		o.announce(p)
	} else if n == 0 {
		o.log.EndStream(p.stream, time.Now())
		o.announce(p)
	}
	return n, err
}

// announce follows a change to the log.
func (o *output) announce(p *pipe) {
	_ = p.file.SetReadDeadline(o.log.FlushDeadline(p.stream)) // fails once it is closed
	if end := o.log.End(); end > o.told {
		o.told = end
		o.grew(end)
	}
}

// close stores what the pipes hold, without waiting for whoever else has them open. It returns the
// last line of standard error.
func (o *output) close() string {
	o.hurry()
	for i := range o.pipes {
		for total := 0; total < maxPipe; {
			n, _ := o.copyOnce(&o.pipes[i])
			if n <= 0 {
				break
			}
			total += n
		}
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
		p.file.Close()
	}
	return lastError
}
