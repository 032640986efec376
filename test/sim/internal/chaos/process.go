package chaos

import (
	"math"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
)

const injectedPanic = "injected panic"

type message = proto.Message

// process is the runtime of one server or agent, from its start to its crash.
type process struct {
	*machine
	dead bool
	// thawing holds the turns that fell due while the process was frozen.
	thawing []func()
	links   []*end
	timers  int
	// panicIn counts down the deliveries until an actor panics, and panicAt is part of that actor's path.
	panicIn int
	panicAt string
	// lapses counts the times that the process may have dropped a request, or delayed one for long.
	lapses int
}

func (p *process) Throughput() int { return math.MaxInt }

// Schedule holds up a few turns for a moment, as a busy machine does, so that I/O can overtake them.
func (p *process) Schedule(turn func()) {
	run := func() {
		switch {
		case p.dead:
		case p.frozen > 0:
			p.thawing = append(p.thawing, turn)
		default:
			turn()
			p.planning = nil
		}
	}
	switch {
	case p.dead:
	case p.slow > 0 && p.oneIn(2):
		p.world.AfterFunc(p.upTo(100*time.Millisecond), run)
	case p.oneIn(16):
		p.world.AfterFunc(p.upTo(4*time.Millisecond), run)
	default:
		p.world.Schedule(run)
	}
}

func (p *process) thaw() {
	turns := p.thawing
	p.thawing = nil
	for _, turn := range turns {
		p.Schedule(turn)
	}
}

// Go runs I/O in a coroutine, where it can take simulated time.
func (p *process) Go(_ string, work func()) { p.Schedule(func() { p.world.StartCoroutine(work) }) }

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
		if !p.dead {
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

// trace adds a delivery to the run's FNV-1a hash.
func (c *cluster) trace(machine, path, label string, delivered message) {
	const prime = 1099511628211
	kind := ""
	if delivered != nil {
		kind = string(delivered.ProtoReflect().Descriptor().Name())
	}
	sum := (c.result.Trace ^ uint64(c.world.Elapsed())) * prime
	for _, text := range [...]string{machine, path, label, kind} {
		for i := range len(text) {
			sum = (sum ^ uint64(text[i])) * prime
		}
	}
	c.result.Trace = sum
	c.result.Steps++
	if c.detail >= Deliveries {
		c.note("    %s %s: %s %s %v", machine, path, label, kind, delivered)
	}
}
