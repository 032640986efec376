package pack

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	// maxShapes bounds what is remembered of the work.
	maxShapes = 1024
	// maxRules is how many sets of constraints are told apart, with one bit for each.
	maxRules = 64
)

// shape is a request, and how many tasks make it.
type shape struct {
	registry.Need
	// rule has the bit of the constraints that the tasks are under, or none.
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

func compareNeeds(a, b *registry.Need) int {
	devices := slices.CompareFunc(a.Devices, b.Devices, func(a, b registry.DeviceNeed) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Millis, b.Millis))
	})
	return cmp.Or(devices, cmp.Compare(a.CPU, b.CPU), cmp.Compare(a.Memory, b.Memory))
}

// appendNeed appends text that only equal needs have in common.
func appendNeed(key []byte, need registry.Need) []byte {
	key = binary.AppendVarint(binary.AppendVarint(key, need.CPU), need.Memory)
	for _, want := range need.Devices {
		key = binary.AppendVarint(appendText(key, want.Kind), want.Millis)
	}
	return key
}

func appendText(key []byte, text string) []byte {
	return append(binary.AppendUvarint(key, uint64(len(text))), text...)
}

// appendRule appends text that only equal constraints have in common, and nothing if there are none.
func appendRule(key []byte, placement *messages.Placement) []byte {
	if placement.GetNode() == "" && len(placement.GetConstraints()) == 0 {
		return key
	}
	key = appendText(key, placement.Node)
	for _, constraint := range placement.Constraints {
		key = appendText(key, constraint.Text())
	}
	return key
}

// census counts the tasks of each request. Its lists are in the order of first sight.
type census struct {
	requests []request
	rules    []rule
	// tasks counts at least one for every service.
	tasks, services uint64

	requestAt map[requestKey]int
	ruleAt    map[string]int
}

type requestKey struct {
	need string
	rule int
}

type request struct {
	need registry.Need
	// rule is an index into the rules, or negative.
	rule  int
	tasks int64
}

type rule struct {
	placement *messages.Placement
	tasks     int64
}

// takeCensus weighs each service by its tasks that have not ended. One that has none counts once, as
// a hint of what may come again. Global services are left out, since they do not compete for nodes.
func takeCensus(snapshot *registry.Snapshot) *census {
	c := &census{requestAt: map[requestKey]int{}, ruleAt: map[string]int{}}
	for service := range snapshot.Services() {
		_, all := snapshot.TaskCounts(service)
		tasks := max(all.Active(), 1)
		c.services, c.tasks = c.services+1, c.tasks+uint64(tasks)
		if spec := snapshot.Spec(service); !service.Removed && !spec.Stopped && !spec.IsGlobal() {
			c.add(spec, tasks)
		}
	}
	return c
}

func (c *census) add(spec *messages.ServiceSpec, tasks int64) {
	need := registry.NeedOf(spec.Template)
	need.Ports = nil
	key := requestKey{string(appendNeed(nil, need)), -1}
	if text := appendRule(nil, spec.Placement); len(text) > 0 && len(need.Devices) > 0 {
		var known bool
		key.rule, known = c.ruleAt[string(text)]
		if !known {
			key.rule, c.ruleAt[string(text)] = len(c.rules), len(c.rules)
			c.rules = append(c.rules, rule{placement: spec.Placement})
		}
		c.rules[key.rule].tasks += tasks
	}
	at, known := c.requestAt[key]
	if !known {
		at, c.requestAt[key] = len(c.requests), len(c.requests)
		c.requests = append(c.requests, request{need: need, rule: key.rule})
	}
	c.requests[at].tasks += tasks
}

// shapes returns the shapes in order of need, and the commonest constraints by their bits. Tasks under
// rarer constraints count as if they had none.
func (c *census) shapes() ([]shape, []*messages.Placement) {
	ranked := make([]int, len(c.rules))
	for i := range ranked {
		ranked[i] = i
	}
	slices.SortStableFunc(ranked, func(a, b int) int { return cmp.Compare(c.rules[b].tasks, c.rules[a].tasks) })
	var rules []*messages.Placement
	bits := map[int]uint64{}
	for bit, at := range ranked[:min(len(ranked), maxRules)] {
		rules, bits[at] = append(rules, c.rules[at].placement), 1<<bit
	}
	shapes := make([]shape, len(c.requests))
	for i, r := range c.requests {
		shapes[i] = shape{r.need, bits[r.rule], float64(r.tasks)}
	}
	slices.SortStableFunc(shapes, func(a, b shape) int { return compareNeeds(&a.Need, &b.Need) })
	return thin(shapes, maxShapes, func(s *shape) *float64 { return &s.tasks }), rules
}

// thin keeps at most so many of a list, by sampling it at even steps of weight. Dropping the lightest
// would lose a kind of request that is common but never twice the same.
func thin[T any](list []T, limit int, weight func(*T) *float64) []T {
	if len(list) <= limit {
		return list
	}
	var total float64
	for i := range list {
		total += *weight(&list[i])
	}
	kept, step := make([]T, 0, limit), total/float64(limit)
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
