package jobfile

import (
	"encoding/json"
	"regexp"

	"go.yaml.in/yaml/v4"

	"github.com/troupe/troupe/messages"
)

// readActor takes a kind alone, too.
func readActor(f field) (_ *messages.ActorSpec, err error) {
	actor := &messages.ActorSpec{}
	if f.node.kind == yaml.ScalarNode && !f.node.null {
		actor.Kind, err = f.name()
		return actor, err
	}
	return actor, schema{example: "{kind: tenant, version: 2}", keys: keys{
		"kind":    into(&actor.Kind, field.name),
		"version": into(&actor.Version, func(f field) (string, error) { return f.filled("a version") }),
		"config":  into(&actor.Config, readConfig),
	}}.read(f)
}

func readDriver(f field) (_ *messages.CustomDriver, err error) {
	custom := &messages.CustomDriver{}
	if f.node.kind == yaml.ScalarNode && !f.node.null {
		custom.Name, err = f.name()
		return custom, err
	}
	return custom, schema{example: "{name: wasm, config: {module: app.wasm}}", keys: keys{
		"name":   into(&custom.Name, field.name),
		"config": into(&custom.Config, readConfig),
	}}.read(f)
}

// readConfig passes text on as it is, and a map or a list as JSON.
func readConfig(f field) ([]byte, error) {
	if f.node.kind != yaml.ScalarNode {
		return json.Marshal(f.node)
	}
	text, err := f.verbatim()
	return []byte(text), err
}

// MarshalJSON puts keys in order, so that a change in theirs changes nothing. A scalar is text unless it
// has no quotes and is spelled as a number, a boolean or null is in JSON.
func (n *node) MarshalJSON() ([]byte, error) {
	switch {
	case n.kind == yaml.SequenceNode:
		return json.Marshal(append([]*node{}, n.items...))
	case n.kind == yaml.MappingNode:
		entries := make(map[string]*node, len(n.entries))
		for _, e := range n.entries {
			entries[e.key] = e.value
		}
		return json.Marshal(entries)
	case n.null:
		return []byte("null"), nil
	case n.bare && (n.text == "true" || n.text == "false" || jsonNumber.MatchString(n.text)):
		return []byte(n.text), nil
	}
	return json.Marshal(n.text)
}

var jsonNumber = regexp.MustCompile(`^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?$`)

func (s spelling) addHosted(t *messages.TaskTemplate) {
	if actor := t.GetActor(); actor != nil {
		s["actor.kind"], s["actor.version"], s["actor.config"] = spellFilled(actor.Kind), spellFilled(actor.Version), spellFilled(string(actor.Config))
	}
	if custom := t.GetCustom(); custom != nil {
		s["driver.name"], s["driver.config"] = spellFilled(custom.Name), spellFilled(string(custom.Config))
	}
}
