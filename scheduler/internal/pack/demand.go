package pack

import (
	"cmp"
	"slices"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	// maxClassShapes bounds the work of finding one node's cost.
	maxClassShapes = 128
	// minLargeWeight is the least that requests for several devices weigh together, however rare they are.
	// Otherwise small tasks would break into every large node while there is still room elsewhere.
	minLargeWeight = 0.02
)

// demand is what one snapshot tells of the work to come.
type demand struct {
	balance balance
	// rules holds the commonest sets of constraints. A node's class has a bit for each that the node meets.
	rules  []*messages.Placement
	byKind map[string]*deviceDemand
}

// deviceDemand is the demand for one kind of device.
type deviceDemand struct {
	kind   string
	shapes []shape
	waste  *waste
	// reach gives, by a rule's bit, the share of all devices that are on nodes which meet the rule.
	reach   map[uint64]float64
	byClass map[uint64]*classDemand
}

// classDemand is the demand for one kind of device on the nodes of one class.
type classDemand struct {
	*deviceDemand
	requests []request
	// scarcity is the share of these nodes' devices that tasks with constraints will want.
	scarcity float64
	// largeBoost multiplies the weight of a request for several devices, where too few are idle.
	largeBoost float64
}

// request is a shape that may run on a class of nodes.
type request struct {
	*shape
	// millis is what it asks for of the kind of device.
	millis int64
	// weight is its share of the tasks that may run there. The weights of a class add up to one.
	weight float64
	// perCPU and perByte are the thousandths of a device that it keeps busy with one unit of each.
	perCPU, perByte float64
}

func learnDemand(w *work, snapshot *registry.Snapshot) demand {
	shapes, rules := w.shapes()
	d := demand{balance: learnBalance(shapes), rules: rules, byKind: map[string]*deviceDemand{}}
	for _, s := range shapes {
		for _, want := range s.Devices {
			if d.byKind[want.Kind] == nil {
				d.byKind[want.Kind] = d.learnKind(want.Kind, shapes, snapshot)
			}
		}
	}
	return d
}

func (d *demand) learnKind(kind string, shapes []shape, snapshot *registry.Snapshot) *deviceDemand {
	shapes = slices.DeleteFunc(slices.Clone(shapes), func(s shape) bool { return s.millis(kind) == 0 })
	reach := map[uint64]float64{0: 1}
	if slices.ContainsFunc(shapes, func(s shape) bool { return s.rule != 0 }) {
		all := 0
		within := make([]int, len(d.rules))
		for node := range snapshot.AllNodeResources() {
			if devices := node.DeviceCount(kind); devices > 0 && node.Schedulable {
				all += devices
				class := d.classOf(node.Provider)
				for bit := range within {
					within[bit] += devices * int(class>>bit&1)
				}
			}
		}
		for bit, devices := range within {
			reach[1<<bit] = float64(max(devices, 1)) / float64(max(all, 1))
		}
	}
	return &deviceDemand{kind, shapes, learnWaste(kind, shapes), reach, map[uint64]*classDemand{}}
}

func (d *demand) classOf(node *plumbing.Provider) (class uint64) {
	for bit, rule := range d.rules {
		if plumbing.MeetsPlacement(rule, node) {
			class |= 1 << bit
		}
	}
	return class
}

// freeOn returns what is free on a node of a class.
func (d *demand) freeOn(node *fit.NodeResources, class uint64) freeCapacity {
	free := freeCapacity{Amount: node.Free()}
	for kind, millis := range devicesOf(node) {
		if millis <= 0 {
			continue
		}
		if d.byKind[kind] == nil {
			// No work has asked for this kind.
			d.byKind[kind] = d.learnKind(kind, nil, nil)
		}
		byIndex := node.FreeDevices(kind, make([]int64, 0, node.DeviceCount(kind)))
		free.devices = append(free.devices, freeDevices{d.byKind[kind].onClass(class), byIndex})
	}
	slices.SortFunc(free.devices, func(a, b freeDevices) int { return cmp.Compare(a.kind, b.kind) })
	return free
}

func devicesOf(node *fit.NodeResources) map[string]int64 {
	return node.Provider.GetNode().GetResources().GetDeviceMillis()
}

// onClass returns the demand on a class of nodes. A shape that is constrained to a few nodes weighs that much more
// on each of them.
func (d *deviceDemand) onClass(class uint64) *classDemand {
	if c := d.byClass[class]; c != nil {
		return c
	}
	c := &classDemand{deviceDemand: d}
	var everywhere, here, constrained, large float64
	for i := range d.shapes {
		s := &d.shapes[i]
		everywhere += s.tasks
		if s.rule&^class != 0 {
			continue
		}
		weight := s.tasks / d.reach[s.rule]
		here += weight
		if s.rule != 0 {
			constrained += weight
		}
		if last := len(c.requests) - 1; last >= 0 && compareNeeds(&c.requests[last].Need, &s.Need) == 0 {
			c.requests[last].weight += weight
			continue
		}
		millis := s.millis(d.kind)
		perCPU, perByte := float64(millis)/float64(max(s.CPU, 1)), float64(millis)/float64(max(s.Memory, 1))
		c.requests = append(c.requests, request{s, millis, weight, perCPU, perByte})
	}
	c.requests = sample(c.requests, maxClassShapes, func(r *request) *float64 { return &r.weight })
	for i := range c.requests {
		c.requests[i].weight /= here
		if c.requests[i].millis > messages.WholeDevice {
			large += c.requests[i].weight
		}
	}
	if large > 0 {
		c.largeBoost = max(1, minLargeWeight/large)
	}
	if constrained > 0 {
		c.scarcity = min(constrained/everywhere, 1)
	}
	d.byClass[class] = c
	return c
}
