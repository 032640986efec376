package sim

import (
	"iter"
	"time"
)

// A strand is a coroutine: it runs only while whoever resumed it waits, so the world stays on one
// thread and in the order of its seed. Strands are used again, which spares growing their stacks.
type strand struct {
	work   func()
	yield  func(struct{}) bool
	resume func() (struct{}, bool)
	stop   func()
}

type strands struct {
	all, idle []*strand
	current   *strand
	closed    bool
}

// StartCoroutine runs work that may call Sleep and Await, up to the first time that it does. A world in which
// it has been called must be closed.
func (w *World) StartCoroutine(work func()) {
	pool := &w.strands
	if len(pool.idle) == 0 {
		s := &strand{}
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
	pool.idle, s.work = pool.idle[:last], work
	pool.enter(s)
}

func (p *strands) enter(s *strand) {
	outer := p.current
	p.current = s
	s.resume()
	p.current = outer
}

// Await suspends work that was started with Begin, until the function that it hands out is called,
// once. It returns false if the world was closed instead, and the work must then return.
func (w *World) Await(arrange func(wake func())) bool {
	if w.strands.closed {
		return false
	}
	s := w.strands.current
	arrange(func() { w.strands.enter(s) })
	return s.yield(struct{}{})
}

// Sleep is Await for a time.
func (w *World) Sleep(d time.Duration) bool {
	return w.Await(func(wake func()) { w.AfterFunc(d, wake) })
}

// Close ends the work that is suspended.
func (w *World) Close() {
	w.strands.closed = true
	for _, s := range w.strands.all {
		s.stop()
	}
}
