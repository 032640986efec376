package pack

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	// maxMemos bounds the states and prices that are kept. Beyond it they are all forgotten.
	maxMemos = 1 << 18
	// stateSize is what a state counts for against that bound, where a price counts for one.
	stateSize = 8
)

// memo remembers prices. Nodes that have the same vacancy share them, and most nodes are the same
// from one plan to the next.
type memo struct {
	// seats are by the low bits of a node's ID. Nodes that have the same take turns.
	seats  []seat
	states map[string]*state
	needs  map[string]int32
	size   int
	key    []byte
}

// seat is a room as it was last seen.
type seat struct {
	node     *messages.Provider
	fixtures *registry.Fixtures
	used     registry.Amount
	state    *state
}

// state is a vacancy with its prices.
type state struct {
	// last is the need that was last priced here, and cost is its price.
	last int32
	cost float64

	vacancy
	meets    uint64
	stranded float64
	costs    map[int32]float64
}

func newMemo(nodes uint64) memo {
	return memo{seats: make([]seat, 2<<bits.Len64(nodes)), states: map[string]*state{}, needs: map[string]int32{}}
}

// number returns a positive number that only equal needs have in common.
func (m *memo) number(need registry.Need) int32 {
	m.key = appendNeed(m.key[:0], need)
	number, known := m.needs[string(m.key)]
	if !known {
		number = int32(len(m.needs) + 1)
		m.needs[string(m.key)] = number
		m.size += stateSize
	}
	return number
}

// state returns that of a room, or nil if its node has no devices.
func (m *memo) state(room *registry.Room, d *demand) *state {
	at := &m.seats[room.Node.Id&uint64(len(m.seats)-1)]
	switch {
	case at.node != room.Node:
		if *at = (seat{node: room.Node}); len(devicesOf(room)) > 0 {
			*at = seat{room.Node, room.Fixtures, room.Used, m.intern(room, d, d.rulesMet(room.Node))}
		}
	case at.state != nil && (at.fixtures != room.Fixtures || at.used != room.Used):
		*at = seat{room.Node, room.Fixtures, room.Used, m.intern(room, d, at.state.meets)}
	}
	return at.state
}

// intern returns the one state of all rooms that differ only in the order of their devices.
func (m *memo) intern(room *registry.Room, d *demand, meets uint64) *state {
	v := d.vacancy(room, meets)

	m.key = appendNeed(binary.AppendUvarint(m.key[:0], meets), registry.Need{Amount: v.free})
	for _, r := range v.racks {
		slices.Sort(r.free)
		m.key = binary.AppendUvarint(appendText(m.key, r.kind), uint64(len(r.free)))
		for _, free := range r.free {
			m.key = binary.AppendVarint(m.key, free)
		}
	}
	s := m.states[string(m.key)]
	if s == nil {
		s = &state{vacancy: v, meets: meets, stranded: v.stranded(), costs: map[int32]float64{}}
		m.states[string(m.key)] = s
		m.size += stateSize
	}
	return s
}
