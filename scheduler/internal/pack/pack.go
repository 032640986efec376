// Package pack gives a placement a cost: the capacity that it strands, which stays free on a node but is of no use
// to the kind of work that the cluster runs. docs/packing.md has examples. Begin with [Scorer.Cost].
//
// The requests seen so far (shapes.go) stand in for those to come (demand.go). A device is stranded by a remainder
// that no share fills (waste.go), or by a node that is too broken up, or too short of CPU and memory, for the tasks
// that want it (stranded.go). Without devices, CPU and memory strand each other (balance.go).
//
// Costs depend only on the node and on the snapshots that were learned from. Every cache is bounded, and none
// changes a result.
package pack

import (
	"math"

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
	w := countWork(snapshot)
	*m = Model{learned: now, services: w.services, tasks: w.tasks, nodes: uint64(snapshot.NodeCount())}
	m.demand = learnDemand(w, snapshot)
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
