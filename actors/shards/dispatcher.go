package shards

import (
	"sync"

	"github.com/asynkron/protoactor-go/actor"
)

// dispatcher runs many activations' mailboxes on each goroutine, since most turns take less time than a switch between
// goroutines. Yet an actor that blocks holds up no other: while any mailbox waits, a further goroutine is on its way.
type dispatcher struct {
	// Dispatcher starts the goroutines.
	actor.Dispatcher

	mu      sync.Mutex
	waiting fifo[func()]
	// coming is set from the request for a goroutine until that runs.
	coming bool
}

// Schedule implements actor.Dispatcher.
func (d *dispatcher) Schedule(run func()) {
	d.mu.Lock()
	d.waiting.push(run)
	d.unlockAndStaff()
}

// unlockAndStaff asks for a goroutine if a mailbox waits and none is coming.
func (d *dispatcher) unlockAndStaff() {
	needed := !d.waiting.empty() && !d.coming
	d.coming = d.coming || needed
	d.mu.Unlock()
	if needed {
		d.Dispatcher.Schedule(d.serve)
	}
}

func (d *dispatcher) serve() {
	d.mu.Lock()
	d.coming = false
	for !d.waiting.empty() {
		run := d.waiting.pop()
		d.unlockAndStaff()
		run()
		d.mu.Lock()
	}
	d.mu.Unlock()
}
