package pack

import (
	"encoding/binary"
	"math"
	"math/bits"
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	// maxMemo bounds the bytes of states and prices. Beyond it they are all forgotten.
	maxMemo = 16 << 20
	// entryBytes is about what a state or a need takes, and priceBytes what a price does.
	entryBytes, priceBytes = 256, 8
	// plain stands for the state of every node without devices.
	plain = -1
)

// memo remembers prices. Nodes that have the same vacancy share them, and most nodes are the same
// from one plan to the next.
type memo struct {
	// seats are by the low bits of a node's ID. Nodes that have the same take turns.
	seats   []seat
	states  []state
	stateAt map[string]int
	needs   map[string]*prices
	bytes   int
	key     []byte
}

// seat is a room as it was last seen.
type seat struct {
	node     *plumbing.Provider
	fixtures *registry.DevicesAndPorts
	used     registry.Amount
	state    int
}

// state is a vacancy on nodes that meet the same rules.
type state struct {
	vacancy
	meets    uint64
	stranded float64
}

// prices are those of one need, by state. One that is not known yet is NaN.
type prices []float64

func newMemo(nodes uint64) memo {
	return memo{seats: make([]seat, 2<<bits.Len64(nodes)), stateAt: map[string]int{}, needs: map[string]*prices{}}
}

func (m *memo) prices(need registry.Need) *prices {
	m.key = appendNeed(m.key[:0], need)
	p := m.needs[string(m.key)]
	if p == nil {
		p = new(prices)
		m.needs[string(m.key)] = p
		m.bytes += entryBytes
	}
	return p
}

// extend makes room for the price of every state.
func (m *memo) extend(p *prices) {
	missing := len(m.states) - len(*p)
	*p = slices.Grow(*p, missing)
	for range missing {
		*p = append(*p, math.NaN())
	}
	m.bytes += missing * priceBytes
}

// state returns the index of a room's state.
func (m *memo) state(room *registry.NodeResources, d *demand) int {
	at := &m.seats[room.ID&uint64(len(m.seats)-1)]
	switch {
	case at.node != room.Provider:
		*at = (seat{room.Provider, room.DevicesAndPorts, room.Used, plain})
		if len(devicesOf(room)) > 0 {
			at.state = m.intern(room, d, d.rulesMet(room.Provider))
		}
	case at.state != plain && (at.fixtures != room.DevicesAndPorts || at.used != room.Used):
		*at = seat{room.Provider, room.DevicesAndPorts, room.Used, m.intern(room, d, m.states[at.state].meets)}
	}
	return at.state
}

// intern returns the one state of all rooms that differ only in the order of their devices.
func (m *memo) intern(room *registry.NodeResources, d *demand, meets uint64) int {
	v := d.vacancy(room, meets)
	m.key = appendNeed(binary.AppendUvarint(m.key[:0], meets), registry.Need{Amount: v.free})
	for _, r := range v.racks {
		slices.Sort(r.free)
		m.key = binary.AppendUvarint(appendText(m.key, r.kind), uint64(len(r.free)))
		for _, free := range r.free {
			m.key = binary.AppendVarint(m.key, free)
		}
	}
	at, known := m.stateAt[string(m.key)]
	if !known {
		at, m.stateAt[string(m.key)] = len(m.states), len(m.states)
		m.states = append(m.states, state{v, meets, v.stranded()})
		m.bytes += entryBytes + len(m.key)*priceBytes
	}
	return at
}
