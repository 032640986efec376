package pack

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	// maxShapes bounds what is remembered of the work.
	maxShapes = 1024
	// maxRules is how many sets of constraints are told apart, with one bit for each.
	maxRules = 64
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

func learnDemand(shapes []shape, snapshot *registry.Snapshot) demand {
	rules := assignRules(shapes)
	slices.SortStableFunc(shapes, func(a, b shape) int { return compareNeeds(&a.Need, &b.Need) })
	shapes = sample(shapes, maxShapes, func(s *shape) *float64 { return &s.tasks })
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

// shape is what some tasks ask for, and how many they are.
type shape struct {
	fit.Need
	// placement has their constraints, if they have any and ask for devices. Equal ones are the same pointer.
	placement *messages.Placement
	// rule has the bit of those constraints, or none.
	rule  uint64
	tasks float64
}

// millis returns the thousandths that the shape asks for of a kind of device.
func (s *shape) millis(kind string) int64 {
	for _, want := range s.Devices {
		if want.Kind == kind {
			return want.Millis
		}
	}
	return 0
}

func compareNeeds(a, b *fit.Need) int {
	devices := slices.CompareFunc(a.Devices, b.Devices, func(a, b fit.DeviceNeed) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Millis, b.Millis))
	})
	return cmp.Or(devices, cmp.Compare(a.CPU, b.CPU), cmp.Compare(a.Memory, b.Memory))
}

// appendNeed appends text that only equal needs have in common.
func appendNeed(key []byte, need fit.Need) []byte {
	key = binary.AppendVarint(binary.AppendVarint(key, need.CPU), need.Memory)
	for _, want := range need.Devices {
		key = binary.AppendVarint(appendText(key, want.Kind), want.Millis)
	}
	return key
}

func appendText(key []byte, text string) []byte {
	return append(binary.AppendUvarint(key, uint64(len(text))), text...)
}

// countShapes returns the shapes in the order of first sight. It weighs each service by its tasks that have not
// ended. One that has none counts once, as a hint of what may come again. Global services have no shape, since
// they do not compete for nodes.
func countShapes(snapshot *registry.Snapshot) (shapes []shape, services, allTasks uint64) {
	type key struct{ need, constraints string }
	index := map[key]int{}
	placements := map[string]*messages.Placement{}
	for service := range snapshot.Services() {
		_, all := snapshot.TaskCounts(service)
		tasks := max(all.Active(), 1)
		services++
		allTasks += uint64(tasks)
		spec := snapshot.Spec(service)
		if service.Removed || spec.Stopped || spec.IsGlobal() {
			continue
		}
		need := fit.NeedOf(spec.Template)
		k := key{need: string(appendNeed(nil, need))}
		if p := spec.Placement; len(need.Devices) > 0 && (p.GetNode() != "" || len(p.GetConstraints()) > 0) {
			text := appendText(nil, p.Node)
			for _, constraint := range p.Constraints {
				text = appendText(text, constraint.Text())
			}
			k.constraints = string(text)
			placements[k.constraints] = cmp.Or(placements[k.constraints], p)
		}
		if _, known := index[k]; !known {
			index[k] = len(shapes)
			shapes = append(shapes, shape{Need: need, placement: placements[k.constraints]})
		}
		shapes[index[k]].tasks += float64(tasks)
	}
	return shapes, services, allTasks
}

// assignRules gives a bit to each of the commonest sets of constraints, and returns them by bit. Tasks under rarer
// constraints count as if they had none.
func assignRules(shapes []shape) (rules []*messages.Placement) {
	tasks := map[*messages.Placement]float64{}
	for _, s := range shapes {
		if s.placement != nil && tasks[s.placement] == 0 {
			rules = append(rules, s.placement)
		}
		tasks[s.placement] += s.tasks
	}
	slices.SortStableFunc(rules, func(a, b *messages.Placement) int { return cmp.Compare(tasks[b], tasks[a]) })
	rules = rules[:min(len(rules), maxRules)]
	for i, s := range shapes {
		if bit := slices.Index(rules, s.placement); bit >= 0 {
			shapes[i].rule = 1 << bit
		}
	}
	return rules
}

// sample keeps at most so many of a list, taken at even steps of weight. Dropping the lightest
// would lose a kind of request that is common but never twice the same.
func sample[T any](list []T, limit int, weight func(*T) *float64) []T {
	if len(list) <= limit {
		return list
	}
	var total float64
	for i := range list {
		total += *weight(&list[i])
	}
	kept := make([]T, 0, limit)
	step := total / float64(limit)
	ahead := step / 2
	for _, element := range list {
		hits := 0
		for ahead -= *weight(&element); ahead < 0; ahead += step {
			hits++
		}
		if hits > 0 {
			*weight(&element) = float64(hits) * step
			kept = append(kept, element)
		}
	}
	return kept
}
