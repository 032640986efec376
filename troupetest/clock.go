package troupetest

import (
	"context"
	"runtime/debug"
	"time"
)

const (
	// maxWait bounds a call whose context has no deadline, so that a test of something that never happens ends.
	maxWait = time.Hour
	// pollInterval is how often a client looks at a condition or a context.
	pollInterval = 50 * time.Millisecond
)

// closing unwinds the clients of a cluster that is closed.
type closing struct{}

func (closing) Error() string { return "troupetest: the cluster is closed" }

// Now returns the time on the cluster's clock.
func (c *Cluster) Now() time.Time { return c.world.Now() }

// Advance lets time pass on the cluster's clock, while all else goes on. In a client it is a sleep.
func (c *Cluster) Advance(d time.Duration) {
	c.block(func(wake func()) { c.world.AfterFunc(d, wake) })
}

// Until lets time pass until a condition holds, and reports whether that was within the limit.
func (c *Cluster) Until(limit time.Duration, condition func() bool) bool {
	for end := c.Now().Add(limit); !condition(); {
		left := end.Sub(c.Now())
		if left <= 0 {
			return false
		}
		c.Advance(min(left, pollInterval))
	}
	return true
}

// Go starts a client. It is like a goroutine, but runs only while the test and the other clients are blocked in calls
// of the cluster. So it needs no locks, and must not wait on a channel, a mutex or the real clock.
func (c *Cluster) Go(client func()) {
	c.clients++
	c.spawn(func() {
		client()
		c.clients--
	})
}

func (c *Cluster) spawn(work func()) {
	c.world.Schedule(func() {
		c.world.StartCoroutine(func() {
			defer func() {
				// A coroutine would pass the panic on without its stack.
				if reason := recover(); reason != nil && !c.closed {
					c.t.Fatalf("troupetest: a client has panicked: %v\n%s", reason, debug.Stack())
				}
			}()
			work()
		})
	})
}

// Join returns once every client has. Only the test's own goroutine can call it.
func (c *Cluster) Join() {
	if c.world.InCoroutine() {
		c.t.Fatal("troupetest: a client cannot call Join, since it would wait for itself")
	}
	c.step(func() bool { return c.clients == 0 })
}

// block returns once the function that it hands out has been called, from anywhere and however often.
func (c *Cluster) block(arrange func(wake func())) {
	if c.closed {
		panic(closing{})
	}
	woken := false
	if !c.world.InCoroutine() {
		arrange(func() { woken = true })
		c.step(func() bool { return woken })
		return
	}
	open := c.world.Await(func(resume func()) {
		arrange(func() {
			if !woken {
				woken = true
				c.world.Schedule(resume)
			}
		})
	})
	if !open {
		panic(closing{})
	}
}

func (c *Cluster) step(until func() bool) {
	if c.stepping {
		c.t.Fatal("troupetest: an actor has made a call that blocks: use troupe.Ask or troupe.Tell there")
	}
	c.stepping = true
	for !c.world.RunUntil(time.Hour, until) {
		continue
	}
	c.stepping = false
}

// await blocks until what it starts is done, and returns true. It returns false at the deadline, or soon after the
// wait has become pointless.
func (c *Cluster) await(deadline time.Time, pointless func() bool, start func(done func())) (isDone bool) {
	wake := func() {}
	start(func() {
		isDone = true
		wake()
	})
	for !isDone && !pointless() && c.Now().Before(deadline) {
		var stop func()
		c.block(func(wakeUp func()) {
			wake = wakeUp
			stop = c.world.AfterFunc(min(deadline.Sub(c.Now()), pollInterval), wake)
		})
		stop()
	}
	return isDone
}

// Timeout returns a context that ends after so long on the cluster's clock. A deadline on the real clock would make
// the run depend on the speed of the machine.
func (c *Cluster) Timeout(d time.Duration) context.Context {
	ctx := &timeout{Context: context.Background(), deadline: c.Now().Add(d), done: make(chan struct{})}
	if d <= 0 {
		close(ctx.done)
	} else {
		c.world.AfterFunc(d, func() { close(ctx.done) })
	}
	return ctx
}

// timeout keeps its deadline to itself, since others would compare that with the real clock.
type timeout struct {
	context.Context
	deadline time.Time
	done     chan struct{}
}

type deadlineKey struct{}

func (t *timeout) Done() <-chan struct{} { return t.done }

func (t *timeout) Err() error {
	select {
	case <-t.done:
		return context.DeadlineExceeded
	default:
		return nil
	}
}

func (t *timeout) Value(key any) any {
	if key == (deadlineKey{}) {
		return t.deadline
	}
	return t.Context.Value(key)
}

// deadlineOf returns when a call with the context gives up, and whether that comes from a Timeout.
func (c *Cluster) deadlineOf(ctx context.Context) (deadline time.Time, given bool) {
	deadline, given = ctx.Value(deadlineKey{}).(time.Time)
	if !given {
		deadline = c.Now().Add(maxWait)
	}
	return deadline, given
}
