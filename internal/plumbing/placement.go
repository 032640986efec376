package plumbing

import (
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/syntax"
	"github.com/troupe/troupe/messages"
)

// MeetsPlacement reports whether a node has the name and meets the constraints that the placement asks for.
func MeetsPlacement(p *messages.Placement, node *Provider) bool {
	if name := p.GetNode(); name != "" && name != node.GetName() {
		return false
	}
	for _, constraint := range p.GetConstraints() {
		if !MeetsConstraint(constraint, node) {
			return false
		}
	}
	return true
}

// MeetsConstraint reports whether a node meets the constraint.
func MeetsConstraint(c *messages.Constraint, node *Provider) bool {
	value, has := node.Attribute(c.Key)
	return (has && slices.Contains(c.Values, value)) != c.Negated
}

// Attribute returns what a node has for the key of a constraint.
func (p *Provider) Attribute(key string) (value string, has bool) {
	label, ok := strings.CutPrefix(key, syntax.LabelPrefix)
	if !ok {
		return p.GetName(), key == syntax.NodeNameKey
	}
	node := p.GetNode()
	if slices.Contains(node.GetUnsetLabels(), label) {
		return "", false
	}
	value, has = node.GetSetLabels()[label]
	if !has {
		value, has = node.GetLabels()[label]
	}
	return value, has
}
