package execio

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/retry"
)

// A task whose template has an attachment gets its input, or its terminal, from a client. It starts without waiting
// for that client. Its input is ended only when the client says that it is whole, so it cannot take a part for all.
// If the client goes first, the task carries on for as long as it needs no more input, and then fails.

const (
	// firstPiece is what a task is given until it has begun to read. Any pipe holds so much.
	firstPiece = 4096
	// clientWait is how long a task's streams wait for a client.
	clientWait = 30 * time.Second

	// InputCut is the reason of a task that has read all that there was of an input which its client did not finish.
	InputCut = "its input was cut short: the run that gave it had gone"
	// TerminalGone is the reason of a task whose client has left.
	TerminalGone = "its terminal was closed"
)

var (
	readPoll = backoff.Policy{First: 200 * time.Microsecond, Cap: 100 * time.Millisecond}

	errNotStarted = errors.New("the task has not started")
)

// Refusal is an error of attaching that trying again cannot mend.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// Input is the Stdin of an Exec that attaches.
type Input interface {
	io.Reader
	// NoteRead is called once the task has begun to read, or may have.
	NoteRead()
}

// Streams is a driver's hold on the streams of a task.
type Streams struct {
	Input io.Writer
	// EndInput gives the task the end of its input.
	EndInput func()
	// Unread says how much of what was written the task has yet to read. It is nil if the driver cannot tell.
	Unread func() int
	// IsRetry is set if an earlier task of the job has failed, perhaps for want of its input.
	IsRetry bool

	// Output and Resize are set for a terminal, in place of the three above.
	Output io.Reader
	Resize func(driver.Size)

	// Fail stops the task, as failed.
	Fail func(reason string)
	// Close frees all of it, and interrupts any read or write.
	Close func()
}

// Attachments holds the streams of a driver's tasks, by ID. The zero value is empty. It is safe for concurrent use.
type Attachments struct {
	// patience takes the place of clientWait in tests.
	patience time.Duration

	mu    sync.Mutex
	tasks map[uint64]*attached
}

type attached struct {
	Streams
	patience time.Duration
	// running ends with the task.
	running context.Context
	end     context.CancelFunc

	mu sync.Mutex
	// taken is set while a client has the streams, and for good once it has given input or they are abandoned.
	taken bool
	// unclaimed abandons the streams if no client takes them.
	unclaimed *time.Timer
	// first is the size of the first piece of input, and read is set once the task has read any of it.
	first int
	read  bool
	// probed is set if that piece is a byte of Troupe's own, which shows whether an abandoned task reads.
	probed bool
}

// Add holds the streams of a task that has started, until End.
func (all *Attachments) Add(task uint64, streams Streams) {
	a := &attached{Streams: streams, patience: cmp.Or(all.patience, clientWait)}
	a.running, a.end = context.WithCancel(context.Background())
	a.release()
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.tasks == nil {
		all.tasks = map[uint64]*attached{}
	}
	all.tasks[task] = a
}

func (all *Attachments) find(task uint64) *attached {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.tasks[task]
}

// End is called when any task has ended. It reports whether the task read a client's input, and whether it has read
// past what there was, and so must not count as a success.
func (all *Attachments) End(task uint64) (read, short bool) {
	a := all.find(task)
	if a == nil {
		return false, false
	}
	read = a.hasRead()
	a.end()
	remove := func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		if all.tasks[task] == a {
			delete(all.tasks, task)
		}
		a.Close()
	}
	if a.Output == nil {
		remove()
	} else {
		// Its client may have yet to take what it wrote.
		time.AfterFunc(a.patience, remove)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return read && !a.probed, read && a.probed
}

// Serve connects an Exec to the streams of a task. For a terminal it returns at the task's end, and otherwise once the
// task has been given all its input or has ended. A read of Stdin may outlast the call.
func (all *Attachments) Serve(ctx context.Context, task uint64, exec driver.Exec) error {
	serve, err := all.Take(task)
	if err != nil {
		return err
	}
	return serve(ctx, exec)
}

// Take is the first half of Serve. Its caller must call the function that it returns.
func (all *Attachments) Take(task uint64) (serve func(context.Context, driver.Exec) error, _ error) {
	a := all.find(task)
	switch {
	case a == nil:
		return nil, errNotStarted
	case !a.take():
		return nil, Refusal("the task's input has come from another run, or has waited too long for this one")
	case a.Output != nil:
		return a.serveTerminal, nil
	}
	return a.servePipe, nil
}

func (a *attached) take() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.unclaimed.Stop()
	wasTaken := a.taken
	a.taken = true
	return !wasTaken
}

// release leaves the streams for a client to take.
func (a *attached) release() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.taken = false
	a.unclaimed = time.AfterFunc(a.patience, func() {
		if a.running.Err() == nil && a.take() {
			a.abandon()
		}
	})
}

// abandon deals with a task that no client has given anything.
func (a *attached) abandon() {
	switch {
	case a.Output != nil:
		a.Fail(TerminalGone)
	case a.Unread != nil:
		// Nothing shows that a process waits to read a pipe, except that what is put there goes.
		if a.writeFirst([]byte{0}, true) {
			a.failOnceDrained()
		}
	case a.IsRetry:
		a.Fail(InputCut)
	}
}

func (a *attached) serveTerminal(ctx context.Context, exec driver.Exec) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if exec.Terminal != nil {
		FollowSize(exec.Terminal, ctx.Done(), func(size driver.Size) {
			if size.Columns > 0 {
				a.Resize(size)
			}
		})
	}
	go func() {
		// A terminal that takes no more input is that of a task which is ending.
		_, _ = io.Copy(a.Input, exec.Stdin)
	}()
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		_, _ = io.Copy(exec.Stdout, a.Output) // A terminal that has no process left ends with an error.
		// A task that cannot write could not stop in good order.
		_, _ = io.Copy(io.Discard, a.Output)
	}()
	for _, awaited := range []<-chan struct{}{copied, a.running.Done()} {
		select {
		case <-awaited:
		case <-ctx.Done():
			a.Fail(TerminalGone)
			return context.Cause(ctx)
		}
	}
	return nil
}

func (a *attached) servePipe(_ context.Context, exec driver.Exec) error {
	copied := make(chan error, 1)
	go func() { copied <- a.copyInput(exec.Stdin) }()
	select {
	case err := <-copied:
		return err
	case <-a.running.Done():
		if input, ok := exec.Stdin.(Input); ok && a.hasRead() {
			input.NoteRead()
		}
		return nil
	}
}

// copyInput returns the error of a read. A write fails only because the task has ended.
func (a *attached) copyInput(from io.Reader) error {
	buffer := make([]byte, firstPiece)
	n, err := io.ReadAtLeast(from, buffer, 1)
	switch {
	case errors.Is(err, io.EOF):
		a.EndInput()
		return nil
	case err != nil:
		a.release()
		return err
	case !a.writeFirst(buffer[:n], false) || !a.await(a.hasRead):
		return nil
	}
	if input, ok := from.(Input); ok {
		input.NoteRead()
	}
	for buffer = make([]byte, 64<<10); err == nil; {
		n, err = from.Read(buffer)
		if _, err := a.Input.Write(buffer[:n]); err != nil {
			return nil //nolint:nilerr // The task need not read it all.
		}
	}
	if errors.Is(err, io.EOF) {
		a.EndInput()
		return nil
	}
	go a.failOnceDrained()
	return err
}

func (a *attached) writeFirst(piece []byte, probe bool) bool {
	// The lock keeps hasRead from looking between the write and the count.
	a.mu.Lock()
	defer a.mu.Unlock()
	n, err := a.Input.Write(piece)
	a.first, a.probed = n, probe
	return err == nil
}

func (a *attached) hasRead() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.read && a.first > 0 && a.running.Err() == nil {
		a.read = a.Unread == nil || a.Unread() < a.first
	}
	return a.read
}

func (a *attached) failOnceDrained() {
	if a.await(func() bool { return a.Unread == nil || a.Unread() == 0 }) {
		a.Fail(InputCut)
	}
}

// await reports whether the condition came to hold while the task ran.
func (a *attached) await(condition func() bool) bool {
	for round := 0; a.running.Err() == nil; round++ {
		if condition() {
			return true
		}
		retry.Sleep(a.running, readPoll.Exact(round))
	}
	return false
}
