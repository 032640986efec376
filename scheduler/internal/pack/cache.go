package pack

import (
	"encoding/binary"
	"math"
	"math/bits"
	"slices"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
)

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
