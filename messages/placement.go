package messages

import (
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/syntax"
)

// RefersToServices reports whether the placement has rules about other services.
func (p *Placement) RefersToServices() bool {
	return len(p.GetWith())+len(p.GetConflicts())+len(p.GetAvoid())+len(p.GetReplaces()) > 0
}

// Matches reports whether a name matches any of the patterns of conflicts or avoid.
func Matches(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := syntax.MatchGlob(pattern, name)
		return matched
	})
}

// Conflicts reports whether either of two services forbids the other's tasks beside its own.
func (s *ServiceSpec) Conflicts(other *ServiceSpec) bool {
	return s.Namespace == other.Namespace &&
		(Matches(s.Placement.GetConflicts(), other.Name) || Matches(other.Placement.GetConflicts(), s.Name))
}

func (p *Placement) normalize() {
	for _, constraint := range p.Constraints {
		constraint.Values = sortedSet(constraint.Values)
	}
	slices.SortFunc(p.Constraints, func(a, b *Constraint) int { return strings.Compare(a.Text(), b.Text()) })
	p.Constraints = slices.CompactFunc(p.Constraints, func(a, b *Constraint) bool { return a.Text() == b.Text() })
	p.With = sortedSet(p.With)
	p.Conflicts = sortedSet(p.Conflicts)
	p.Avoid = sortedSet(p.Avoid)
	p.Replaces = sortedSet(p.Replaces)
}

// Text returns the constraint as a job file spells it.
func (c *Constraint) Text() string {
	values := make([]string, len(c.Values))
	for i, value := range c.Values {
		switch {
		case strings.Contains(value, `"`):
			value = "'" + value + "'"
		case value == "" || strings.ContainsAny(value, " \t\r\n\f=!,()'"):
			value = `"` + value + `"`
		}
		values[i] = value
	}
	switch list := strings.Join(values, ", "); {
	case len(values) == 1 && c.Negated:
		return c.Key + " != " + list
	case len(values) == 1:
		return c.Key + " == " + list
	case c.Negated:
		return c.Key + " not in (" + list + ")"
	default:
		return c.Key + " in (" + list + ")"
	}
}
