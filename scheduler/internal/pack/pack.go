package pack

import (
	"math"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	// The model is learned again once one part in so many of the services, tasks or nodes is new.
	staleness = 4
	// trespass is the cost of each kind of device that a node has and a task does not ask for. It
	// outweighs all else, so such nodes come last.
	trespass = 1 << 20
	// balanceWeight is what an average task's worth of CPU or memory counts for, against one device.
	balanceWeight = 0.02
)

// Model is what has been learned of the work. The zero value knows nothing.
type Model struct {
	// learned holds the registry's sequences as they were, and the rest how much there was of each.
	learned                *plumbing.Meta
	services, tasks, nodes uint64

	demand demand
	memo   memo
	scorer Scorer
}

// Learn takes in the work that a snapshot shows. It costs little unless much is new.
func (m *Model) Learn(snapshot *registry.Snapshot) {
	now, then := snapshot.Meta(), m.learned
	if now.GetLastService()-then.GetLastService() <= m.services/staleness &&
		now.GetLastTask()-then.GetLastTask() <= m.tasks/staleness &&
		now.GetLastProvider()-then.GetLastProvider() <= m.nodes/staleness {
		return
	}
	c := takeCensus(snapshot)
	m.learned, m.services, m.tasks, m.nodes = now, c.services, c.tasks, uint64(snapshot.NodeCount())
	m.demand = learnDemand(c, snapshot)
	m.memo = memo{}
}

// For returns the scorer of a service's tasks. It is good until the next call of Learn or For.
func (m *Model) For(spec *messages.ServiceSpec) *Scorer {
	if m.memo.seats == nil || m.memo.bytes > maxMemo {
		m.memo = newMemo(m.nodes)
		m.demand.forgetStalls()
	}
	s := &m.scorer
	s.model, s.need = m, registry.NeedOf(spec.Template)
	s.prices, s.tilt = m.memo.prices(s.need), m.demand.balance.tilt(s.need.Amount)
	return s
}

// Scorer prices one more task of a service, in rooms that have the CPU and memory for it.
type Scorer struct {
	model  *Model
	need   registry.Need
	prices *prices
	tilt   tilt
	after  vacancy
}

// Cost is lower for a better node. Among equals the planner takes the fullest. It is infinite if the
// room lacks the devices, which it finds out faster than the room itself can.
func (s *Scorer) Cost(room *registry.NodeResources) float64 {
	memo := &s.model.memo
	at := memo.state(room, &s.model.demand)
	switch {
	case at == plain && len(s.need.Devices) > 0:
		return math.Inf(1)
	case at == plain:
		return balanceWeight * s.tilt.cost(room.Total.Minus(room.Used))
	case at >= len(*s.prices):
		memo.extend(s.prices)
	}
	price := &(*s.prices)[at]
	if math.IsNaN(*price) {
		*price = s.price(&memo.states[at])
	}
	return *price
}

func (s *Scorer) price(before *state) float64 {
	if !before.holds(s.need.Devices) {
		return math.Inf(1)
	}
	s.after.copyFrom(&before.vacancy)
	s.after.take(s.need, func(string, int, int64) {})
	cost := settle(s.after.stranded()-before.stranded) + balanceWeight*s.tilt.cost(before.free)
	return cost + trespass*float64(len(before.racks)-len(s.need.Devices))
}

// Devices chooses the devices that Cost counted on.
func (s *Scorer) Devices(room *registry.NodeResources) []*messages.DeviceGrant {
	if len(s.need.Devices) == 0 {
		return nil
	}
	var grants []*messages.DeviceGrant
	// The rules that the node meets have no say in the choice.
	v := s.model.demand.vacancy(room, 0)
	v.take(s.need, func(kind string, index int, millis int64) {
		grants = append(grants, &messages.DeviceGrant{Kind: kind, Index: uint32(index), Millis: millis})
	})
	return grants
}
