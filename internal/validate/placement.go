package validate

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/syntax"
	"github.com/troupe/troupe/messages"
)

// maxRules bounds each list of a placement.
const maxRules = 256

var globPattern = regexp.MustCompile(`^[A-Za-z0-9_.@*?\[\]^!-]+$`)

func validatePlacement(s *messages.ServiceSpec) *Error {
	p := s.Placement
	if p == nil {
		return nil
	}
	if _, known := messages.Strategy_name[int32(p.Strategy)]; !known {
		return invalid("placement.strategy", "must be spread or pack")
	}
	if err := Name(p.Node); p.Node != "" && err != nil {
		return errorAt("placement.node", err)
	}
	if err := checkKey(p.Spread); p.Spread != "" && err != nil {
		return errorAt("placement.spread", err)
	}
	err := cmp.Or(
		validateConstraints(p.Constraints),
		validateNames("placement.with", p.With), validateNames("placement.replaces", p.Replaces),
		validatePatterns("placement.conflicts", p.Conflicts), validatePatterns("placement.avoid", p.Avoid),
	)
	if err != nil {
		return err
	}
	return findContradiction(s)
}

func validateConstraints(constraints []*messages.Constraint) *Error {
	const key = "placement.constraints"
	if len(constraints) > maxRules {
		return invalid(key, "has more than %d entries", maxRules)
	}
	for _, constraint := range constraints {
		if err := checkKey(constraint.GetKey()); err != nil {
			return errorAt(key, err)
		}
		switch {
		case len(constraint.Values) == 0 || len(constraint.Values) > maxPoolValues:
			return invalid(key, "%s needs from 1 to %d values", constraint.Key, maxPoolValues)
		case slices.ContainsFunc(constraint.Values, syntax.NotText):
			return invalid(key, notTextProblem)
		}
	}
	return nil
}

func validateNames(key string, names []string) *Error {
	if len(names) > maxRules {
		return invalid(key, "has more than %d entries", maxRules)
	}
	for _, name := range names {
		if err := Name(name); err != nil {
			return errorAt(key, err)
		}
	}
	return nil
}

func validatePatterns(key string, patterns []string) *Error {
	if len(patterns) > maxRules {
		return invalid(key, "has more than %d entries", maxRules)
	}
	for _, pattern := range patterns {
		_, err := syntax.MatchGlob(pattern, "")
		if err != nil || len(pattern) > syntax.MaxNameLength || !globPattern.MatchString(pattern) {
			return invalid(key, "%.140q is not a name, or a pattern such as db*, web-? or shard-[abc]", pattern)
		}
	}
	return nil
}

// findContradiction finds rules of one service that no node could meet.
func findContradiction(s *messages.ServiceSpec) *Error {
	p := s.Placement
	if clash := conflictingConstraints(p); clash != "" {
		return invalid("placement.constraints", "no node can meet %s", clash)
	}
	for _, partner := range p.With {
		switch {
		case messages.Matches(p.Conflicts, partner) && partner != s.Name:
			return invalid("placement.with", "%s is ruled out by conflicts as well", partner)
		case slices.Contains(p.Replaces, partner):
			return invalid("placement.with", "%s would move away, because it is under replaces as well", partner)
		}
	}
	switch {
	case !s.Gang || p.Node == "" || s.GetCount() <= 1:
	case messages.Matches(p.Conflicts, s.Name):
		return invalid("placement.node", "a gang of %d that conflicts with itself cannot run on one node", s.GetCount())
	case s.Template.SharedPort(s.Template) != 0:
		return invalid("placement.node", "a gang of %d with a static port cannot run on one node", s.GetCount())
	}
	return nil
}

// conflictingConstraints names constraints that no node can meet together, or returns nothing.
func conflictingConstraints(placements ...*messages.Placement) string {
	var all []*messages.Constraint
	for _, p := range placements {
		all = append(all, p.GetConstraints()...)
		if p.GetNode() != "" {
			all = append(all, &messages.Constraint{Key: syntax.NodeNameKey, Values: []string{p.Node}})
		}
	}
	tried := map[string]bool{}
	for _, first := range all {
		// Only a constraint that lists what is allowed leaves a finite choice for the others to use up.
		if first.Negated || tried[first.Key] {
			continue
		}
		tried[first.Key] = true
		if culprits := constraintsExcludingAll(first, all); culprits != nil {
			return strings.Join(culprits, " and ")
		}
	}
	return ""
}

// constraintsExcludingAll returns the constraints that leave none of the values of the first, or nil if any is left.
func constraintsExcludingAll(first *messages.Constraint, all []*messages.Constraint) []string {
	left, culprits := slices.Clone(first.Values), []string{first.Text()}
	for _, other := range all {
		if other.Key != first.Key {
			continue
		}
		before, listed := len(left), slices.Compact(slices.Sorted(slices.Values(other.Values)))
		left = slices.DeleteFunc(left, func(value string) bool {
			_, found := slices.BinarySearch(listed, value)
			return found == other.Negated
		})
		if len(left) < before {
			culprits = append(culprits, other.Text())
		}
	}
	if len(left) > 0 {
		return nil
	}
	return culprits
}

// constraintPattern gives a key, and then a comparison with its value or a membership test with its list.
var constraintPattern = regexp.MustCompile(`(?s)^\s*([^\s=!]+)(?:\s*(==|!=)\s*(.*?)|\s+(in|not\s+in)\s*\((.*)\))\s*$`)

// labelKeyPattern takes no more than a constraint can spell, so that a list or a comparison is no key.
var labelKeyPattern = regexp.MustCompile(`^labels\.[^\s=!,]+$`)

// valuePattern gives the first value of a list, which needs quotes if it is empty or has any of =!,()"'.
var valuePattern = regexp.MustCompile(`^\s*(?:"([^"]*)"|'([^']*)'|([^\s=!,()"']+))\s*(,|$)`)

// ParseConstraint reads a constraint as a job file spells it, such as "labels.zone in (a, b)".
func ParseConstraint(text string) (*messages.Constraint, error) {
	parts := constraintPattern.FindStringSubmatch(text)
	if parts == nil {
		const forms = "KEY == VALUE, KEY != VALUE, KEY in (A, B) or KEY not in (A, B)"
		return nil, fmt.Errorf("%q is not a constraint: write %s", text, forms)
	}
	constraint := &messages.Constraint{Key: parts[1], Negated: parts[2] == "!=" || strings.HasPrefix(parts[4], "not")}
	if err := checkKey(constraint.Key); err != nil {
		return nil, err
	}
	for rest, more := parts[3]+parts[5], true; more; {
		value := valuePattern.FindStringSubmatch(rest)
		if value == nil {
			return nil, fmt.Errorf("%q lacks a value, or has one that needs quotes", text)
		}
		constraint.Values = append(constraint.Values, value[1]+value[2]+value[3])
		rest, more = rest[len(value[0]):], value[4] == ","
	}
	if parts[2] != "" && len(constraint.Values) > 1 {
		return nil, fmt.Errorf("%q compares with several values: write %s", text, constraint.Text())
	}
	return constraint, nil
}

func checkKey(key string) error {
	if key == syntax.NodeNameKey || labelKeyPattern.MatchString(key) && !syntax.NotText(key) {
		return nil
	}
	return fmt.Errorf("%q is not known of a node: write labels.NAME or %s", key, syntax.NodeNameKey)
}
