package sim

import (
	"iter"
	"time"
)

// A coroutine runs only while whoever resumed it waits, so the world stays on one thread and in the order of its seed.
// Coroutines are used again, which spares growing their stacks.
type coroutine struct {
	work   func()
	yield  func(struct{}) bool
	resume func() (struct{}, bool)
	stop   func()
}

type coroutines struct {
	all, idle []*coroutine
	current   *coroutine
	closed    bool
}

// StartCoroutine runs work that may call Sleep and Await, up to the first time that it does. A world in which
// it has been called must be closed.
func (w *World) StartCoroutine(work func()) {
	pool := &w.coroutines
	if len(pool.idle) == 0 {
		s := &coroutine{}
		s.resume, s.stop = iter.Pull(func(yield func(struct{}) bool) {
			for s.yield = yield; ; {
				s.work()
				pool.idle = append(pool.idle, s)
				if !yield(struct{}{}) {
					return
				}
			}
		})
		pool.all, pool.idle = append(pool.all, s), append(pool.idle, s)
	}
	last := len(pool.idle) - 1
	s := pool.idle[last]
	pool.idle = pool.idle[:last]
	s.work = work
	pool.enter(s)
}

func (p *coroutines) enter(s *coroutine) {
	outer := p.current
	p.current = s
	s.resume()
	p.current = outer
}

// Await suspends work that was started with StartCoroutine, until the function that it hands out is called,
// once. It returns false if the world was closed instead, and the work must then return.
func (w *World) Await(arrange func(wake func())) bool {
	if w.coroutines.closed {
		return false
	}
	s := w.coroutines.current
	arrange(func() { w.coroutines.enter(s) })
	return s.yield(struct{}{})
}

// InCoroutine reports whether the caller is work that was started with StartCoroutine.
func (w *World) InCoroutine() bool { return w.coroutines.current != nil }

// Sleep is Await for a time.
func (w *World) Sleep(d time.Duration) bool {
	return w.Await(func(wake func()) { w.AfterFunc(d, wake) })
}

// Close ends the work that is suspended.
func (w *World) Close() {
	w.coroutines.closed = true
	for _, s := range w.coroutines.all {
		s.stop()
	}
}
