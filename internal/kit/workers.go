package kit

import (
	"sync"
	"time"
)

// workerPool gives work to a goroutine that has just finished some, or else to a new one. A new goroutine for each
// burst of an actor's messages would spend a sixth of the time on growing its stack.
type workerPool struct {
	work    chan func()
	stopped chan struct{}
	// stopIdle ends the idle goroutines. Later work still runs, each on a goroutine of its own.
	stopIdle func()
}

func newWorkerPool() *workerPool {
	stopped := make(chan struct{})
	return &workerPool{work: make(chan func()), stopped: stopped, stopIdle: sync.OnceFunc(func() { close(stopped) })}
}

func (p *workerPool) run(work func()) {
	select {
	case p.work <- work:
	default:
		go p.serve(work)
	}
}

func (p *workerPool) serve(work func()) {
	const idleTimeout = 50 * time.Millisecond
	idle := time.NewTimer(idleTimeout)
	for {
		work()
		idle.Reset(idleTimeout)
		select {
		case work = <-p.work:
		case <-idle.C:
			return
		case <-p.stopped:
			return
		}
	}
}
