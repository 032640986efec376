package validate

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/troupe/troupe/internal/syntax"
	"github.com/troupe/troupe/messages"
)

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
