package pack

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	// maxShapes bounds what is remembered of the work.
	maxShapes = 1024
	// maxRules is how many sets of constraints are told apart, with one bit for each.
	maxRules = 64
)

// shape is what some tasks ask for, and how many they are.
type shape struct {
	fit.Need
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

// work counts the tasks of each need under each rule. Its lists are in the order of first sight.
type work struct {
	// tasks counts at least one for every service.
	tasks, services uint64
	counts          []shape
	// ruleOf gives the rule of each of the counts, or nil.
	ruleOf []*rule
	rules  []*rule

	countAt   map[countKey]int
	ruleByKey map[string]*rule
}

type countKey struct {
	need string
	rule *rule
}

// rule is a set of constraints that some tasks with devices are under.
type rule struct {
	placement *messages.Placement
	tasks     int64
}

// countWork weighs each service by its tasks that have not ended. One that has none counts once, as
// a hint of what may come again. Global services are left out, since they do not compete for nodes.
func countWork(snapshot *registry.Snapshot) *work {
	w := &work{countAt: map[countKey]int{}, ruleByKey: map[string]*rule{}}
	for service := range snapshot.Services() {
		_, all := snapshot.TaskCounts(service)
		tasks := max(all.Active(), 1)
		w.services++
		w.tasks += uint64(tasks)
		if spec := snapshot.Spec(service); !service.Removed && !spec.Stopped && !spec.IsGlobal() {
			w.add(spec, tasks)
		}
	}
	return w
}

func (w *work) add(spec *messages.ServiceSpec, tasks int64) {
	need := fit.NeedOf(spec.Template)
	need.Ports = nil
	key := countKey{need: string(appendNeed(nil, need))}
	if p := spec.Placement; len(need.Devices) > 0 && (p.GetNode() != "" || len(p.GetConstraints()) > 0) {
		text := appendText(nil, p.Node)
		for _, constraint := range p.Constraints {
			text = appendText(text, constraint.Text())
		}
		if w.ruleByKey[string(text)] == nil {
			w.ruleByKey[string(text)] = &rule{placement: p}
			w.rules = append(w.rules, w.ruleByKey[string(text)])
		}
		key.rule = w.ruleByKey[string(text)]
		key.rule.tasks += tasks
	}
	if _, known := w.countAt[key]; !known {
		w.countAt[key] = len(w.counts)
		w.counts = append(w.counts, shape{Need: need})
		w.ruleOf = append(w.ruleOf, key.rule)
	}
	w.counts[w.countAt[key]].tasks += float64(tasks)
}

// shapes returns the shapes in order of need, and the commonest constraints by their bits. Tasks under
// rarer constraints count as if they had none. It uses the counts up.
func (w *work) shapes() (_ []shape, rules []*messages.Placement) {
	slices.SortStableFunc(w.rules, func(a, b *rule) int { return cmp.Compare(b.tasks, a.tasks) })
	bits := map[*rule]uint64{}
	for bit, r := range w.rules[:min(len(w.rules), maxRules)] {
		rules = append(rules, r.placement)
		bits[r] = 1 << bit
	}
	for i, r := range w.ruleOf {
		w.counts[i].rule = bits[r]
	}
	slices.SortStableFunc(w.counts, func(a, b shape) int { return compareNeeds(&a.Need, &b.Need) })
	return sample(w.counts, maxShapes, func(s *shape) *float64 { return &s.tasks }), rules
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
