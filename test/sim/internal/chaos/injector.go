package chaos

import (
	"slices"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
)

// injector decides which faults are injected, and when.
type injector struct {
	kinds []fault
	pause time.Duration
	over  bool
	// cures holds the functions that end each fault. flaps holds those that end a flap.
	cures, flaps []func()
	// An armed fault waits for the next commit, and is then triggered: it happens after countdown more deliveries. Most
	// of the time nothing is under way, so a fault at a random moment would find nothing to break.
	armed, triggered func()
	countdown        int
}

// startFaults leaves out some kinds of fault in each seed, so that the others reach deeper states.
func (c *cluster) startFaults() {
	share := oneOf(c, 1, 2, 2, 4)
	for _, kind := range faults {
		if c.oneIn(share) {
			c.injector.kinds = append(c.injector.kinds, kind)
		}
	}
	c.injector.pause = oneOf(c, time.Second, 3*time.Second, 8*time.Second)
	if len(c.injector.kinds) > 0 {
		c.nextFault()
	}
}

func (c *cluster) nextFault() {
	c.world.AfterFunc(c.upTo(c.injector.pause), func() {
		if c.injector.over {
			return
		}
		c.nextFault()
		inject := func() { c.inject(oneOf(c, c.injector.kinds...)) }
		if c.injector.armed != nil || c.injector.triggered != nil || c.oneIn(3) {
			inject()
			return
		}
		// The delivery that sets it off is in the middle of an actor's turn.
		c.injector.armed, c.injector.countdown = func() {
			c.world.Schedule(inject)
		}, 1+c.random.IntN(oneOf(c, 3, 30, 100))
	})
}

func (s *injector) stored() {
	if s.armed != nil {
		s.triggered, s.armed = s.armed, nil
	}
}

// step is shown each delivery.
func (c *cluster) step(delivered message) {
	s := &c.injector
	if op, _ := delivered.(*plumbing.Operation); op.GetMarkUnreachable() != 0 {
		for _, cure := range s.flaps {
			c.world.Schedule(cure)
		}
		s.flaps = nil
	}
	if s.triggered != nil {
		s.countdown--
		if s.countdown == 0 {
			s.triggered()
			s.triggered = nil
		}
	}
}

func (c *cluster) inject(kind fault) {
	m := kind.target(c)
	if c.injector.over || m == nil {
		return
	}
	// Some of these lengths are shorter than each of the product's timeouts, and some are longer.
	length := oneOf(c, 50*time.Millisecond, time.Second, 3*time.Second, 8*time.Second, 14*time.Second, 18*time.Second,
		28*time.Second)
	length = length*3/4 + c.upTo(length/2)
	if kind.name == flap {
		length = 2 * nodeTimeout
	}
	if kind.name != actorPanic {
		c.result.Faults[kind.name]++
	}
	cure := kind.inflict(m)
	if cure == nil {
		if m.server != nil {
			// A change of leader takes a moment.
			c.world.AfterFunc(2*time.Second, c.audit.ServersTroubled())
		}
		c.note("fault: %s at %s", kind.name, m.name)
		return
	}
	c.note("fault: %s at %s, for %.2fs", kind.name, m.name, length.Seconds())
	untroubled, cured := func() {}, false
	if m.node != nil {
		untroubled = c.audit.Troubled(m.name)
	} else {
		untroubled = c.audit.ServersTroubled()
	}
	once := func() {
		if !cured {
			cured = true
			c.note("cured: %s at %s", kind.name, m.name)
			cure()
			untroubled()
		}
	}
	c.injector.cures = append(c.injector.cures, once)
	if kind.name == flap {
		c.injector.flaps = append(c.injector.flaps, once)
	}
	c.world.AfterFunc(length, once)
}

func (c *cluster) endFaults() {
	c.injector.over = true
	for _, cure := range c.injector.cures {
		cure()
	}
}

func anyServer(c *cluster) *machine {
	if c.election.leader != nil && c.oneIn(2) {
		return c.election.leader
	}
	return oneOf(c, c.servers...)
}

func anyNode(c *cluster) *machine {
	nodes := slices.DeleteFunc(slices.Clone(c.nodes), func(m *machine) bool { return m.node.left })
	if len(nodes) == 0 {
		return nil
	}
	return oneOf(c, nodes...)
}

func anyMachine(c *cluster) *machine { return oneOf(c, anyServer, anyNode)(c) }
