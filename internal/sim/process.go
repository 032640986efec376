package sim

import (
	"math"
	"time"

	"google.golang.org/protobuf/proto"
)

// Process dispatches the actors and the I/O of one process in a world, from its start to its crash.
type Process struct {
	World *World
	// Frozen reports whether it does nothing for the time being. Call Thaw when that ends.
	Frozen func() bool
	// Delay holds up some turns for a moment, as a busy machine does, so that I/O can overtake them.
	Delay func() (delay time.Duration, delayed bool)
	// Dead is set to crash it between two turns, with no chance to clean up.
	Dead bool

	// thawing holds the turns that fell due while it was frozen.
	thawing []func()
}

// Throughput is like the world's.
func (*Process) Throughput() int { return math.MaxInt }

// Schedule queues a mailbox's turn.
func (p *Process) Schedule(turn func()) {
	if p.Dead {
		return
	}
	run := func() { p.Run(turn) }
	if delay, delayed := p.Delay(); delayed {
		p.World.AfterFunc(delay, run)
	} else {
		p.World.Schedule(run)
	}
}

// Run runs a turn at once, unless the process is frozen or dead.
func (p *Process) Run(turn func()) {
	switch {
	case p.Dead:
	case p.Frozen():
		p.thawing = append(p.thawing, turn)
	default:
		turn()
	}
}

// Thaw queues the turns that it has missed.
func (p *Process) Thaw() {
	turns := p.thawing
	p.thawing = nil
	for _, turn := range turns {
		p.Schedule(turn)
	}
}

// Go runs I/O in a coroutine, where it can take simulated time.
func (p *Process) Go(_ string, work func()) { p.Schedule(func() { p.World.StartCoroutine(work) }) }

// Trace adds a delivery to an actor, and the present time, to a run's FNV-1a hash.
func (w *World) Trace(sum uint64, machine, path, label string, delivered proto.Message) uint64 {
	const prime = 1099511628211
	sum = (sum ^ uint64(w.now)) * prime
	for _, text := range [...]string{machine, path, label, KindOf(delivered)} {
		for i := range len(text) {
			sum = (sum ^ uint64(text[i])) * prime
		}
	}
	return sum
}

// KindOf returns the name of a message's type, or nothing for nil.
func KindOf(message proto.Message) string {
	if message == nil {
		return ""
	}
	return string(message.ProtoReflect().Descriptor().Name())
}
