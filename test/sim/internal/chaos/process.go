package chaos

import (
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/sim"
)

const injectedPanic = "injected panic"

type message = proto.Message

// process is the runtime of one server or agent, from its start to its crash.
type process struct {
	*machine
	sim.Process
	links  sim.Sockets[*machine]
	timers int
	// panicIn counts down the deliveries until an actor panics, and panicAt is part of that actor's path.
	panicIn int
	panicAt string
	// lapses counts the times that the process may have dropped a request, or delayed one for long.
	lapses int
}

func (m *machine) newProcess() *process {
	p := &process{machine: m, links: sim.Sockets[*machine]{Machine: m}}
	p.Process = sim.Process{World: m.world, Frozen: func() bool { return m.frozen > 0 }, Delay: m.delay}
	return p
}

func (m *machine) delay() (time.Duration, bool) {
	switch {
	case m.slow > 0 && m.oneIn(2):
		return m.upTo(100 * time.Millisecond), true
	case m.oneIn(16):
		return m.upTo(4 * time.Millisecond), true
	}
	return 0, false
}

func (p *process) Schedule(turn func()) {
	p.Process.Schedule(func() {
		turn()
		p.planning = nil
	})
}

func (p *process) AfterFunc(delay time.Duration, fire func()) func() {
	set := true
	p.timers++
	unset := func() {
		if set {
			set = false
			p.timers--
		}
	}
	return both(unset, p.world.AfterFunc(delay, func() {
		unset()
		if !p.Dead {
			fire()
		}
	}))
}

// Observe adds a delivery to the trace, and sets off the faults that wait for a delivery.
func (p *process) Observe(path, label string, delivered message) {
	p.trace(p.name, path, label, delivered)
	p.step(delivered)
	if _, plans := delivered.(*plumbing.Evaluate); plans {
		p.planning = p
	} else {
		p.planning = nil
	}
	if p.panicIn == 0 || !strings.Contains(path, p.panicAt) {
		return
	}
	p.panicIn--
	if p.panicIn == 0 && !p.injector.over {
		p.result.Faults[actorPanic]++
		p.note("fault: %s of %s panics", path, p.name)
		if slices.Contains([]string{"server", "server/gateway"}, path) {
			p.lapses++
		}
		if p.node != nil {
			p.world.AfterFunc(time.Second, p.audit.Troubled(p.name))
		}
		panic(injectedPanic)
	}
}

// trace adds a delivery to the run's hash.
func (c *cluster) trace(machine, path, label string, delivered message) {
	c.result.Trace = c.world.Trace(c.result.Trace, machine, path, label, delivered)
	c.result.Steps++
	if c.detail >= Deliveries {
		c.note("    %s %s: %s %s %v", machine, path, label, sim.KindOf(delivered), delivered)
	}
}
