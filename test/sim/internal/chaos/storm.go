package chaos

import (
	"slices"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
)

// storm decides when faults strike, and which.
type storm struct {
	kinds []fault
	pause time.Duration
	over  bool
	// cures end all the faults, and flaps those of that kind.
	cures, flaps []func()
	// A fault that is armed waits for the next commit, and then for so many deliveries. Most of the
	// time nothing is under way, and a fault at a random moment would find nothing to break.
	armed, burning func()
	fuse           int
}

// startStorm leaves out some kinds of fault, so that the others get further.
func (c *cluster) startStorm() {
	share := oneOf(c, 1, 2, 2, 4)
	for _, kind := range faults {
		if c.oneIn(share) {
			c.storm.kinds = append(c.storm.kinds, kind)
		}
	}
	c.storm.pause = oneOf(c, time.Second, 3*time.Second, 8*time.Second)
	if len(c.storm.kinds) > 0 {
		c.nextFault()
	}
}

func (c *cluster) nextFault() {
	c.world.AfterFunc(c.upTo(c.storm.pause), func() {
		if c.storm.over {
			return
		}
		c.nextFault()
		strike := func() { c.strike(oneOf(c, c.storm.kinds...)) }
		if c.storm.armed != nil || c.storm.burning != nil || c.oneIn(3) {
			strike()
			return
		}
		// The delivery that sets it off is in the middle of an actor's turn.
		c.storm.armed, c.storm.fuse = func() { c.world.Schedule(strike) }, 1+c.dice.IntN(oneOf(c, 3, 30, 100))
	})
}

func (s *storm) stored() {
	if s.armed != nil {
		s.burning, s.armed = s.armed, nil
	}
}

// step is shown each delivery.
func (c *cluster) step(delivered message) {
	s := &c.storm
	if op, _ := delivered.(*plumbing.Operation); op.GetMarkUnreachable() != 0 {
		for _, cure := range s.flaps {
			c.world.Schedule(cure)
		}
		s.flaps = nil
	}
	if s.burning != nil {
		s.fuse--
		if s.fuse == 0 {
			s.burning()
			s.burning = nil
		}
	}
}

func (c *cluster) strike(kind fault) {
	m := kind.target(c)
	if c.storm.over || m == nil {
		return
	}
	// The lengths lie on both sides of each timeout.
	length := oneOf(c, 50*time.Millisecond, time.Second, 3*time.Second, 8*time.Second, 14*time.Second, 18*time.Second, 28*time.Second)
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
	c.storm.cures = append(c.storm.cures, once)
	if kind.name == flap {
		c.storm.flaps = append(c.storm.flaps, once)
	}
	c.world.AfterFunc(length, once)
}

func (c *cluster) endStorm() {
	c.storm.over = true
	for _, cure := range c.storm.cures {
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
