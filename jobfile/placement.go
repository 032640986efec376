package jobfile

import (
	"fmt"
	"strings"

	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

var strategies = map[string]messages.Strategy{
	"spread": messages.Strategy_STRATEGY_SPREAD,
	"pack":   messages.Strategy_STRATEGY_PACK,
}

func readPlacement(f field) (*messages.Placement, error) {
	placement := &messages.Placement{}
	patterns := listOf(func(f field) (string, error) { return f.word("a name, or a pattern such as db*") })
	return placement, schema{example: "{conflicts: [db], spread: labels.zone}", keys: keys{
		"constraints": into(&placement.Constraints, listOf(readConstraint)),
		"node":        into(&placement.Node, func(f field) (string, error) { return f.filled("the name of a node") }),
		"with":        into(&placement.With, listOf(field.name)),
		"conflicts":   into(&placement.Conflicts, patterns),
		"avoid":       into(&placement.Avoid, patterns),
		"replaces":    into(&placement.Replaces, listOf(field.name)),
		"spread":      into(&placement.Spread, func(f field) (string, error) { return f.filled("a key such as labels.zone") }),
		"strategy":    into(&placement.Strategy, func(f field) (messages.Strategy, error) { return choice(f, strategies) }),
	}}.read(f)
}

func readConstraint(f field) (*messages.Constraint, error) {
	return parsed(f, `a constraint such as "labels.zone == a"`, func(text string) (*messages.Constraint, error) {
		constraint, err := validate.ParseConstraint(text)
		if err != nil && strings.Count(text, "(") > strings.Count(text, ")") {
			// YAML has most likely cut it at its first comma.
			err = fmt.Errorf("%s has no closing bracket: inside [...] or {...}, put quotes around the whole constraint", quote(text))
		}
		return constraint, err
	})
}

func readDevices(f field) (map[string]int64, error) {
	entries, err := f.entries("{gpu: 1}")
	if err != nil || len(entries) == 0 {
		return nil, err
	}
	devices := make(map[string]int64, len(entries))
	for _, e := range entries {
		if err := f.checkSpaced(e); err != nil {
			return nil, err
		}
		if devices[e.key], err = parsed(f.child(e), "a number of devices", parseDevices); err != nil {
			return nil, err
		}
	}
	return devices, nil
}
