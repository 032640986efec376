package kit

import (
	"iter"
	"runtime"
	"slices"
	"sync"
)

// An inbox counts as busy for so many batches after one of several values.
const busyBatches = 4

// Inbox hands values from any goroutine to an actor in batches, with one message in its mailbox for each batch. What
// one incarnation has not taken goes to the next.
type Inbox[T any] struct {
	mu     sync.Mutex
	values []T
	// wake is nil until an actor serves the inbox. woken is set from its call until the values are taken.
	wake          func()
	woken, closed bool
}

// Put reports false if the inbox is closed.
func (i *Inbox[T]) Put(value T) bool {
	i.mu.Lock()
	if i.closed {
		i.mu.Unlock()
		return false
	}
	i.values = append(i.values, value)
	wake := i.wake
	mustWake := wake != nil && !i.woken
	i.woken = true
	i.mu.Unlock()
	if mustWake {
		wake()
	}
	return true
}

// Serve has handle called inside the actor with each batch. If that panics, the next incarnation gets the values that
// it had not got to.
func (i *Inbox[T]) Serve(c *Context, label string, handle func(iter.Seq[T])) {
	var spare, left []T
	values := func(yield func(T) bool) {
		for more := true; more && len(left) > 0; {
			next := left[0]
			left = left[1:]
			more = yield(next)
		}
	}
	putBack := func() {
		if len(left) > 0 {
			i.mu.Lock()
			defer i.mu.Unlock()
			i.values, left = slices.Concat(left, i.values), nil
		}
	}
	busy := 0
	take := func() {
		if busy > 0 {
			// Go runs the goroutine that was woken last first. So the actor would overtake those that are about to put
			// more, and pay for a frame or a commit with each value. A lone value is not delayed.
			runtime.Gosched()
			busy--
		}
		i.mu.Lock()
		batch := i.values
		i.values, i.woken = spare, false
		i.mu.Unlock()
		if len(batch) > 1 {
			busy = busyBatches
		}
		left = batch
		defer putBack()
		handle(values)
		clear(batch)
		spare = batch[:0]
	}
	i.mu.Lock()
	i.wake = func() { c.Post(label, take) }
	i.woken = true
	i.mu.Unlock()
	c.Post(label, take)
}

// Close returns the values that no actor has taken.
func (i *Inbox[T]) Close() []T {
	i.mu.Lock()
	defer i.mu.Unlock()
	left := i.values
	i.values, i.closed = nil, true
	return left
}
