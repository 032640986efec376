package chaos

import (
	"slices"
	"time"
)

// election simulates etcd's. After a delay, it chooses among the servers that can reach the store. A server that cannot
// reach the store is not told the result, and keeps its old belief.
type election struct {
	leader *machine
	due    bool
	// falseLeaders are told that they lead, whichever server really does.
	falseLeaders []*machine
}

// Observe implements supervisor.Election.
func (s *server) Observe(notify func(bool)) (cancel func()) {
	s.notify = notify
	notify(s.leading)
	return func() {}
}

func (m *machine) eligible() bool { return m.process != nil && m.frozen == 0 && m.stalled == 0 }

// review holds an election if one is needed. It is called after any change to a server.
func (e *election) review(c *cluster) {
	if !e.due {
		e.due = true
		c.world.AfterFunc(300*time.Millisecond+c.upTo(1200*time.Millisecond), func() {
			e.due = false
			e.hold(c)
		})
	}
}

func (e *election) hold(c *cluster) {
	candidates := slices.DeleteFunc(slices.Clone(c.servers), func(m *machine) bool { return !m.eligible() })
	if !slices.Contains(candidates, e.leader) && len(candidates) > 0 {
		e.leader = oneOf(c, candidates...)
		c.note("%s is elected", e.leader.name)
	}
	for _, m := range candidates {
		s := m.server
		leading := m == e.leader || slices.Contains(e.falseLeaders, m)
		if s.leading != leading {
			s.leading = leading
			if s.notify != nil {
				s.notify(leading)
			}
		}
	}
}
