package pack

import (
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	// maxBids bounds the work of pricing one node.
	maxBids = 128
	// minReserve is the least that requests for several devices weigh together, however rare they are.
	// Otherwise small tasks would break into every large node while there is still room elsewhere.
	minReserve = 0.02
)

// market is the demand for one kind of device.
type market struct {
	kind   string
	shapes []shape
	waste  *waste
	// reach is the part of all devices that are on nodes which meet a rule, by its bit.
	reach map[uint64]float64
	// stalls are by the rules that their nodes meet.
	stalls map[uint64]*stall
}

// stall is the demand that one class of node sees.
type stall struct {
	*market
	bids []bid
	// scarcity is the part of these nodes' devices that tasks with constraints will want.
	scarcity float64
	// reserve multiplies the weights of requests for several devices, where there are too few idle.
	reserve float64
}

// bid is a shape as one stall sees it. The weights of a stall add up to one.
type bid struct {
	*shape
	millis int64
	weight float64
	// perCPU and perByte are the thousandths of a device that the shape runs on one of each.
	perCPU, perByte float64
}

func newMarket(kind string, shapes []shape, rules []*messages.Placement, snapshot *registry.Snapshot) *market {
	shapes = slices.DeleteFunc(slices.Clone(shapes), func(s shape) bool { return s.millis(kind) == 0 })
	m := &market{kind: kind, shapes: shapes, waste: learnWaste(kind, shapes), reach: map[uint64]float64{0: 1}, stalls: map[uint64]*stall{}}
	if !slices.ContainsFunc(shapes, func(s shape) bool { return s.rule != 0 }) {
		return m
	}
	all, within := 0, make([]int, len(rules))
	for room := range snapshot.AllNodeResources() {
		if devices := room.DeviceCount(kind); devices > 0 && room.Schedulable {
			all += devices
			for bit, rule := range rules {
				if plumbing.MeetsPlacement(rule, room.Provider) {
					within[bit] += devices
				}
			}
		}
	}
	for bit, devices := range within {
		m.reach[1<<bit] = float64(max(devices, 1)) / float64(max(all, 1))
	}
	return m
}

// stall returns the demand on nodes that meet these rules. A shape that is confined to a few nodes
// weighs that much more on each of them.
func (m *market) stall(meets uint64) *stall {
	if s := m.stalls[meets]; s != nil {
		return s
	}
	s := &stall{market: m}
	var everywhere, here, confined float64
	for i := range m.shapes {
		shape := &m.shapes[i]
		everywhere += shape.tasks
		if shape.rule&^meets != 0 {
			continue
		}
		weight := shape.tasks / m.reach[shape.rule]
		here += weight
		if shape.rule != 0 {
			confined += weight
		}
		if last := len(s.bids) - 1; last >= 0 && compareNeeds(&s.bids[last].Need, &shape.Need) == 0 {
			s.bids[last].weight += weight
		} else {
			s.bids = append(s.bids, newBid(shape, m.kind, weight))
		}
	}
	s.bids = thin(s.bids, maxBids, func(b *bid) *float64 { return &b.weight })
	var large float64
	for i := range s.bids {
		s.bids[i].weight /= here
		if s.bids[i].millis > messages.WholeDevice {
			large += s.bids[i].weight
		}
	}
	if large > 0 {
		s.reserve = max(1, minReserve/large)
	}
	if confined > 0 {
		s.scarcity = min(confined/everywhere, 1)
	}
	m.stalls[meets] = s
	return s
}

func newBid(s *shape, kind string, weight float64) bid {
	millis := s.millis(kind)
	return bid{s, millis, weight, float64(millis) / float64(max(s.CPU, 1)), float64(millis) / float64(max(s.Memory, 1))}
}
