// Package pack gives a placement a cost: the capacity that it strands, which stays free on a node but is of no use
// to the kind of work that the cluster runs. docs/packing.md has examples. Begin with [Scorer.Cost].
//
// The requests seen so far stand in for those to come (demand.go). A device is stranded by a remainder that no share
// fills, or by a node that is too broken up, or too short of CPU and memory, for the tasks that want it (stranded.go).
// Without devices, CPU and memory strand each other (balance.go).
//
// Costs depend only on the node and on the snapshots that were learned from. Every cache is bounded, and none
// changes a result.
package pack

import (
	"encoding/binary"
	"math"
	"math/bits"
	"slices"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	// The model is learned again once one part in relearnShare of the services, tasks or nodes is new.
	relearnShare = 4
	// unusedKindCost is the cost of each kind of device that a node has and a task does not ask for. It
	// outweighs all else, so such nodes come last.
	unusedKindCost = 1 << 20
	// balanceWeight is what an average task's worth of CPU or memory counts for, against one device.
	balanceWeight = 0.02
)

// Model is what has been learned of the work. The zero value must Learn before it is used.
type Model struct {
	// learned holds the registry's sequences at that time, and the counts say how much there was of each.
	learned                *plumbing.Meta
	services, tasks, nodes uint64

	demand demand
	cache  cache
	scorer Scorer
}

// Learn takes in the work that a snapshot shows. It costs little unless much is new.
func (m *Model) Learn(snapshot *registry.Snapshot) {
	now, then := snapshot.Meta(), m.learned
	if m.demand.byKind != nil && now.GetLastService()-then.GetLastService() <= m.services/relearnShare &&
		now.GetLastTask()-then.GetLastTask() <= m.tasks/relearnShare &&
		now.GetLastProvider()-then.GetLastProvider() <= m.nodes/relearnShare {
		return
	}
	shapes, services, tasks := countShapes(snapshot)
	*m = Model{learned: now, services: services, tasks: tasks, nodes: uint64(snapshot.NodeCount())}
	m.demand = learnDemand(shapes, snapshot)
}

// For returns the scorer of a service's tasks. It is good until the next call of Learn or For.
func (m *Model) For(spec *messages.ServiceSpec) *Scorer {
	if m.cache.nodes == nil || m.cache.bytes > maxCacheBytes {
		m.cache = newCache(m.nodes)
		// This is also what drops the classes of nodes that have since been relabelled.
		for _, devices := range m.demand.byKind {
			clear(devices.byClass)
		}
	}
	need := fit.NeedOf(spec.Template)
	m.scorer = Scorer{m, need, m.cache.costsOf(need), m.demand.balance.changeBy(need.Amount), m.scorer.after}
	return &m.scorer
}

// Scorer gives the cost of one more task of a service, on nodes that have the CPU and memory for it.
type Scorer struct {
	model   *Model
	need    fit.Need
	costs   *[]float64
	balance balanceChange
	// after is scratch space.
	after freeCapacity
}

// Cost is lower for a better node. Among equals the planner takes the fullest. It is infinite if the
// node lacks the devices, which it finds out faster than the node itself can.
func (s *Scorer) Cost(node *fit.NodeResources) float64 {
	cache := &s.model.cache
	at := cache.stateOf(node, &s.model.demand)
	switch {
	case at == noDevices && len(s.need.Devices) > 0:
		return math.Inf(1)
	case at == noDevices:
		return balanceWeight * s.balance.cost(node.Total.Minus(node.Used))
	case at >= len(*s.costs):
		cache.extend(s.costs)
	}
	cost := &(*s.costs)[at]
	if math.IsNaN(*cost) {
		*cost = s.compute(&cache.states[at])
	}
	return *cost
}

func (s *Scorer) compute(before *state) float64 {
	if !before.holds(s.need.Devices) {
		return math.Inf(1)
	}
	s.after.copyFrom(&before.freeCapacity)
	s.after.take(s.need, func(string, int, int64) {})
	cost := round(s.after.stranded()-before.stranded) + balanceWeight*s.balance.cost(before.Amount)
	return cost + unusedKindCost*float64(len(before.devices)-len(s.need.Devices))
}

// Devices chooses the devices that Cost counted on.
func (s *Scorer) Devices(node *fit.NodeResources) (grants []*messages.DeviceGrant) {
	if len(s.need.Devices) == 0 {
		return nil
	}
	// The node's class has no say in the choice.
	free := s.model.demand.freeOn(node, 0)
	free.take(s.need, func(kind string, index int, millis int64) {
		grants = append(grants, &messages.DeviceGrant{Kind: kind, Index: uint32(index), Millis: millis})
	})
	return grants
}

const (
	// maxCacheBytes bounds the states and costs. Beyond it they are all forgotten.
	maxCacheBytes = 16 << 20
	// entryBytes is about what a state or a need takes, and costBytes what a cost does.
	entryBytes, costBytes = 256, 8
	// noDevices stands for the state of every node without devices.
	noDevices = -1
)

// cache remembers costs. Nodes that are in the same state share them, and most nodes are the same
// from one plan to the next.
type cache struct {
	// nodes is indexed by the low bits of a node's ID. Nodes that have the same bits replace each other.
	nodes   []cachedNode
	states  []state
	stateAt map[string]int
	// costs gives the costs of each need, by state. One that is not known yet is NaN.
	costs map[string]*[]float64
	bytes int
	// key is scratch space.
	key []byte
}

// cachedNode is a node as it was last seen, and the index of its state.
type cachedNode struct {
	provider *plumbing.Provider
	held     *fit.DevicesAndPorts
	used     fit.Amount
	state    int
}

// state is all that a cost depends on: what is free on a node, and its class.
type state struct {
	freeCapacity
	class    uint64
	stranded float64
}

func newCache(nodes uint64) cache {
	size := 2 << bits.Len64(nodes)
	return cache{nodes: make([]cachedNode, size), stateAt: map[string]int{}, costs: map[string]*[]float64{}}
}

func (c *cache) costsOf(need fit.Need) *[]float64 {
	c.key = appendNeed(c.key[:0], need)
	if c.costs[string(c.key)] == nil {
		c.costs[string(c.key)] = new([]float64)
		c.bytes += entryBytes
	}
	return c.costs[string(c.key)]
}

// extend makes room for the cost of every state.
func (c *cache) extend(costs *[]float64) {
	missing := len(c.states) - len(*costs)
	*costs = append(*costs, slices.Repeat([]float64{math.NaN()}, missing)...)
	c.bytes += missing * costBytes
}

// stateOf returns the index of a node's state.
func (c *cache) stateOf(node *fit.NodeResources, d *demand) int {
	last := &c.nodes[node.ID&uint64(len(c.nodes)-1)]
	switch {
	case last.provider != node.Provider:
		*last = cachedNode{node.Provider, node.DevicesAndPorts, node.Used, noDevices}
		if len(devicesOf(node)) > 0 {
			last.state = c.intern(node, d, d.classOf(node.Provider))
		}
	case last.state != noDevices && (last.held != node.DevicesAndPorts || last.used != node.Used):
		state := c.intern(node, d, c.states[last.state].class)
		*last = cachedNode{node.Provider, node.DevicesAndPorts, node.Used, state}
	}
	return last.state
}

// intern returns the one state of all nodes that differ only in the order of their devices.
func (c *cache) intern(node *fit.NodeResources, d *demand, class uint64) int {
	free := d.freeOn(node, class)
	c.key = appendNeed(binary.AppendUvarint(c.key[:0], class), fit.Need{Amount: free.Amount})
	for _, devices := range free.devices {
		slices.Sort(devices.millis)
		c.key = binary.AppendUvarint(appendText(c.key, devices.kind), uint64(len(devices.millis)))
		for _, millis := range devices.millis {
			c.key = binary.AppendVarint(c.key, millis)
		}
	}
	at, known := c.stateAt[string(c.key)]
	if !known {
		at = len(c.states)
		c.stateAt[string(c.key)] = at
		c.states = append(c.states, state{free, class, free.stranded()})
		c.bytes += entryBytes + len(c.key)*costBytes
	}
	return at
}
