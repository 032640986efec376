package messages

import (
	"cmp"
	"slices"
	"strings"
)

// FindCycle follows `after` from each of the specs. If that comes round, it returns a spec on the
// cycle and the cycle as text. Find returns the same pointer each time, or nil for an unknown name.
func FindCycle(specs []*ServiceSpec, find func(namespace, name string) *ServiceSpec) (*ServiceSpec, string) {
	var path []*ServiceSpec
	// A spec is false here while it is on the path, and true once nothing after it has come round.
	cleared := make(map[*ServiceSpec]bool)
	var visit func(spec *ServiceSpec) []*ServiceSpec
	visit = func(spec *ServiceSpec) []*ServiceSpec {
		if len(spec.GetAfter()) == 0 {
			return nil
		}
		if done, seen := cleared[spec]; done {
			return nil
		} else if seen {
			return append(path[slices.Index(path, spec):], spec)
		}
		cleared[spec] = false
		path = append(path, spec)
		for _, name := range spec.After {
			if cycle := visit(find(cmp.Or(spec.Namespace, DefaultNamespace), name)); cycle != nil {
				return cycle
			}
		}
		path = path[:len(path)-1]
		cleared[spec] = true
		return nil
	}

	for _, spec := range specs {
		if cycle := visit(spec); cycle != nil {
			names := make([]string, len(cycle))
			for i, member := range cycle {
				names[i] = member.Name
			}
			return cycle[0], strings.Join(names, " → ")
		}
	}
	return nil, ""
}
