package kit

import (
	"sync"
	"time"
)

// idleTime is the longest that a worker waits for more work.
const idleTime = 100 * time.Millisecond

// workerPool gives work to the goroutine that has finished some last, or else to a new one. A new goroutine for each
// burst of an actor's messages would spend a sixth of the time on growing its stack.
type workerPool struct {
	mu sync.Mutex
	// idle has a channel for each worker that waits. Closing that ends it.
	idle []chan func()
	// sweeper is set while any may wait. One timer serves them all, since to set one costs as much as a short turn.
	sweeper *time.Timer
	stopped bool
}

func (p *workerPool) run(work func()) {
	p.mu.Lock()
	last := len(p.idle) - 1
	if last < 0 {
		p.mu.Unlock()
		go p.serve(work)
		return
	}
	worker := p.idle[last]
	p.idle = p.idle[:last]
	p.mu.Unlock()
	worker <- work
}

func (p *workerPool) serve(work func()) {
	next := make(chan func(), 1)
	for work != nil {
		work()
		if !p.rest(next) {
			return
		}
		work = <-next
	}
}

// rest adds a worker to the idle ones, and reports false if it is to end instead.
func (p *workerPool) rest(worker chan func()) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopped {
		return false
	}
	p.idle = append(p.idle, worker)
	if p.sweeper == nil {
		p.sweeper = time.AfterFunc(idleTime, p.sweep)
	}
	return true
}

// sweep ends the workers that are idle.
func (p *workerPool) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, worker := range p.idle {
		close(worker)
	}
	if p.sweeper != nil {
		p.sweeper.Stop()
	}
	p.idle, p.sweeper = nil, nil
}

// stopIdle ends the idle goroutines for good. Later work still runs, each on a goroutine of its own.
func (p *workerPool) stopIdle() {
	p.mu.Lock()
	p.stopped = true
	p.mu.Unlock()
	p.sweep()
}
