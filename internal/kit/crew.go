package kit

import (
	"sync"
	"time"
)

// crew gives work to a goroutine that has just finished some, or else to a new one. A new goroutine for
// each burst of an actor's messages would spend a sixth of the time on growing its stack.
type crew struct {
	work chan func()
	over chan struct{}
	// dismiss ends the idle goroutines. Later work still runs, each on a goroutine of its own.
	dismiss func()
}

func newCrew() *crew {
	over := make(chan struct{})
	return &crew{work: make(chan func()), over: over, dismiss: sync.OnceFunc(func() { close(over) })}
}

func (c *crew) run(work func()) {
	select {
	case c.work <- work:
	default:
		go c.serve(work)
	}
}

func (c *crew) serve(work func()) {
	const linger = 50 * time.Millisecond
	for idle := time.NewTimer(linger); ; {
		work()
		idle.Reset(linger)
		select {
		case work = <-c.work:
		case <-idle.C:
			return
		case <-c.over:
			return
		}
	}
}
