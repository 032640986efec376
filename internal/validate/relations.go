package validate

import (
	"cmp"
	"slices"
	"strings"

	"github.com/troupe/troupe/messages"
)

// Finder returns the spec of a service, the same pointer each time, or nil for an unknown name.
type Finder func(namespace, name string) *messages.ServiceSpec

// relations are the keys that name other services, and what a cycle in each would mean.
var relations = []struct {
	key, consequence string
	names            func(*messages.ServiceSpec) []string
}{
	{"after", "none of them could start", (*messages.ServiceSpec).GetAfter},
	{"inputs", "none of them could start, since each needs the next",
		func(s *messages.ServiceSpec) []string { return slices.Concat(s.GetAfter(), s.Upstream()) }},
	{"placement.with", "none of them could be placed: leave it out of one, and the others follow that one",
		func(s *messages.ServiceSpec) []string { return s.GetPlacement().GetWith() }},
	{"placement.replaces", "they would drive each other away for ever", func(s *messages.ServiceSpec) []string {
		return s.GetPlacement().GetReplaces()
	}},
	{"placement.with", "none of them could start, since each is after the next or with it",
		func(s *messages.ServiceSpec) []string {
			return slices.Concat(s.GetAfter(), s.Upstream(), s.GetPlacement().GetWith())
		}},
}

// Relations follows the rules that lead from the specs to other services. If they come round or
// contradict each other, it returns a spec that has a part in that, and the error without its place.
func Relations(specs []*messages.ServiceSpec, find Finder) (*messages.ServiceSpec, *Error) {
	for _, relation := range relations {
		if first, cycle := findCycle(specs, relation.names, find); first != nil {
			return first, invalid(relation.key, "%s is a cycle, so %s", cycle, relation.consequence)
		}
	}
	for _, spec := range specs {
		if problem := whyPartnersCannotShareNode(spec, find); problem != "" {
			return spec, invalid("placement.with", "%s", problem)
		}
	}
	return nil, nil
}

func findCycle(
	specs []*messages.ServiceSpec, names func(*messages.ServiceSpec) []string, find Finder,
) (*messages.ServiceSpec, string) {
	var path []*messages.ServiceSpec
	// A spec is false here while it is on the path, and true once nothing after it has come round.
	cleared := make(map[*messages.ServiceSpec]bool)
	var visit func(spec *messages.ServiceSpec) []*messages.ServiceSpec
	visit = func(spec *messages.ServiceSpec) []*messages.ServiceSpec {
		next := names(spec)
		if len(next) == 0 {
			return nil
		}
		if done, seen := cleared[spec]; done {
			return nil
		} else if seen {
			return append(path[slices.Index(path, spec):], spec)
		}
		cleared[spec] = false
		path = append(path, spec)
		for _, name := range next {
			if cycle := visit(find(cmp.Or(spec.Namespace, messages.DefaultNamespace), name)); cycle != nil {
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

// whyPartnersCannotShareNode says why a service could never share a node with all that it must, or returns nothing.
func whyPartnersCannotShareNode(spec *messages.ServiceSpec, find Finder) string {
	group := []*messages.ServiceSpec{spec}
	for i := 0; i < len(group); i++ {
		for _, name := range group[i].GetPlacement().GetWith() {
			partner := find(cmp.Or(spec.Namespace, messages.DefaultNamespace), name)
			if partner != nil && !slices.Contains(group, partner) {
				group = append(group, partner)
			}
		}
		if len(group) > maxRules {
			return "it needs more services on one node than the limit of 256"
		}
	}
	if len(group) == 1 {
		return ""
	}

	placements := make([]*messages.Placement, len(group))
	for i, a := range group {
		placements[i] = a.Placement
		for _, b := range group {
			if reason := whyCannotShareNode(a, b); a != b && reason != "" {
				return a.Name + " and " + b.Name + " must share a node, but " + reason
			}
		}
	}
	if clash := conflictingConstraints(placements...); clash != "" {
		return "it must share a node with its partners, but none can meet " + clash
	}
	return ""
}

func whyCannotShareNode(s *messages.ServiceSpec, other *messages.ServiceSpec) string {
	switch {
	case messages.Matches(s.Placement.GetConflicts(), other.Name):
		return s.Name + " conflicts with " + other.Name
	case slices.Contains(s.Placement.GetReplaces(), other.Name):
		return s.Name + " replaces " + other.Name
	case s.Template.SharedPort(other.Template) != 0:
		return "they have the same static port"
	}
	return ""
}
