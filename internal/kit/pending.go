package kit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"
)

var (
	// ErrTimeout is the result of I/O or a question that outlasted its deadline. It matches
	// context.DeadlineExceeded.
	ErrTimeout = fmt.Errorf("no answer in time: %w", context.DeadlineExceeded)
	// ErrGone is the result of a question to an actor that does not exist.
	ErrGone = errors.New("nobody is there to answer")
)

// callback carries a function back into the incarnation that is owed it.
type callback struct {
	owner *Context
	label string
	// reply is shown to the runtime, if the callback delivers one.
	reply proto.Message
	run   func()
}

// IgnoreDeadLetterLogging keeps quiet about callbacks that outlive their actor, which is routine.
func (*callback) IgnoreDeadLetterLogging() {}

// Post runs a function inside the actor, after the messages now in its mailbox, unless this
// incarnation ends first. It may be called from any goroutine.
func (c *Context) Post(label string, run func()) {
	c.tree.system.Root.Send(c.self, &callback{owner: c, label: label, run: run})
}

// Pending is a callback that has yet to run.
type Pending struct {
	owner   *Context
	release []func()
}

// Cancel keeps the callback from running. It does nothing to nil, or once the callback has run.
func (p *Pending) Cancel() { p.finish() }

// Waiting reports whether the callback is still to run.
func (p *Pending) Waiting() bool { return p != nil && p.owner != nil }

// finish ends the wait, and reports whether this call was the one to do so.
func (p *Pending) finish() bool {
	if !p.Waiting() {
		return false
	}
	delete(p.owner.pending, p)
	for _, release := range p.release {
		release()
	}
	p.owner, p.release = nil, nil
	return true
}

// After runs a function inside the actor once the delay has passed.
func (c *Context) After(delay time.Duration, run func()) *Pending {
	p := &Pending{owner: c}
	if c.pending == nil {
		c.pending = make(map[*Pending]struct{})
	}
	c.pending[p] = struct{}{}
	p.release = append(p.release, c.tree.runtime.AfterFunc(delay, func() {
		c.Post("timer", func() {
			if p.finish() {
				run()
			}
		})
	}))
	return p
}

// Go runs work that may block outside the actor, and then done inside it, exactly once. At the
// deadline the work's context is cancelled and done gets ErrTimeout, whatever the work goes on to
// do. The work must not touch the actor's state. If it panics, the actor fails.
func Go[T any](
	c *Context, label string, timeout time.Duration, work func(context.Context) (T, error), done func(T, error),
) *Pending {
	p := c.After(timeout, func() {
		var zero T
		done(zero, ErrTimeout)
	})
	ctx, cancel := context.WithCancel(context.Background())
	p.release = append(p.release, cancel)
	if c.ended {
		// No callback of this incarnation will run, so the timer above would cancel nothing.
		c.tree.runtime.AfterFunc(timeout, cancel)
	}
	c.tree.io.Add(1)
	c.tree.runtime.Go(label, func() {
		defer c.tree.io.Done()
		defer c.failOnPanic(label)
		result, err := work(ctx)
		c.Post(label, func() {
			if p.finish() {
				done(result, err)
			}
		})
	})
	return p
}

// Do is Go for work that has no result.
func (c *Context) Do(label string, timeout time.Duration, work func(context.Context) error, done func(error)) *Pending {
	return Go(c, label, timeout,
		func(ctx context.Context) (struct{}, error) { return struct{}{}, work(ctx) },
		func(_ struct{}, err error) { done(err) })
}

// Ask sends a request, and runs done inside the actor with the answer, exactly once. An answer that
// is an error is passed as the error.
func Ask[T proto.Message](
	c *Context, to *actor.PID, request proto.Message, timeout time.Duration, done func(T, error),
) *Pending {
	var zero T
	p := c.After(timeout, func() { done(zero, ErrTimeout) })
	address, remove := c.tree.address(func(reply proto.Message) {
		c.tree.system.Root.Send(c.self, &callback{owner: c, label: "reply", reply: reply, run: func() {
			if p.finish() {
				done(answer[T](reply))
			}
		}})
	})
	p.release = append(p.release, remove)
	c.SendAs(address, to, request)
	return p
}

func answer[T proto.Message](reply proto.Message) (T, error) {
	var zero T
	switch reply := reply.(type) {
	case *actor.DeadLetterResponse:
		return zero, ErrGone
	case error:
		return zero, reply
	case T:
		return reply, nil
	}
	return zero, fmt.Errorf("unexpected answer %T", reply)
}
