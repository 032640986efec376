package tree

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/troupe/troupe/jobfile/internal/source"
)

// jsonParser builds from valid JSON the tree that the YAML parser would.
type jsonParser struct {
	decoder *json.Decoder
	text    string
	offset  int
	at      source.Position
}

func parseJSON(start source.Position, text string, vars *Variables) ([]Field, error) {
	p := &jsonParser{decoder: json.NewDecoder(strings.NewReader(text)), text: text, at: start}
	p.decoder.UseNumber()
	root, err := p.value(1)
	if err != nil {
		return nil, p.at.Errorf("%w", err)
	}
	return resolveAll(start.File, vars, root)
}

// ParseJSONLine parses a line of JSON Lines, which must be an object like the example.
func ParseJSONLine(at source.Position, line, example string) (Field, error) {
	if line[0] == '[' {
		return Field{}, at.Errorf(
			"begins an array, but the file must have one object on each line: convert it with jq -c '.[]'")
	}
	if line[0] != '{' || !json.Valid([]byte(line)) {
		problem := cmp.Or(json.Unmarshal([]byte(line), new(json.RawMessage)), errors.New("is no object"))
		return Field{}, at.Errorf("%v: each line must be one whole JSON object, such as %s", problem, example)
	}
	objects, err := parseJSON(at, line, nil)
	if err != nil {
		return Field{}, err
	}
	return objects[0], nil
}

func (p *jsonParser) value(depth int) (*yaml.Node, error) {
	token, err := p.decoder.Token()
	if err != nil {
		return nil, err
	}
	end := int(p.decoder.InputOffset())
	p.at.Line += strings.Count(p.text[p.offset:end], "\n")
	p.offset = end

	value := &yaml.Node{Kind: yaml.ScalarNode, Line: p.at.Line}
	switch token := token.(type) {
	case nil:
	case string:
		value.Value, value.Style = token, yaml.DoubleQuotedStyle
	case json.Delim:
		value.Kind = yaml.SequenceNode
		if token == '{' {
			value.Kind = yaml.MappingNode
		}
		return value, p.content(value, depth)
	default:
		value.Value = fmt.Sprint(token)
	}
	return value, nil
}

func (p *jsonParser) content(parent *yaml.Node, depth int) error {
	if depth > maxDepth {
		return errTooDeep
	}
	for p.decoder.More() {
		child, err := p.value(depth + 1)
		if err != nil {
			return err
		}
		parent.Content = append(parent.Content, child)
	}
	_, err := p.decoder.Token()
	return err
}

var jsonNumber = source.Pattern(`^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?$`)

// MarshalJSON sorts keys, so that a change in their order changes nothing. A scalar is text unless it
// has no quotes and is spelled as a number, a boolean or null is in JSON.
func (n *Node) MarshalJSON() ([]byte, error) {
	switch {
	case n.IsList():
		return json.Marshal(n.Items)
	case n.IsMap():
		entries := make(map[string]*Node, len(n.Entries))
		for _, e := range n.Entries {
			entries[e.Key] = e.Value
		}
		return json.Marshal(entries)
	case n.Null:
		return []byte("null"), nil
	case n.bare && (n.Text == "true" || n.Text == "false" || jsonNumber().MatchString(n.Text)):
		return []byte(n.Text), nil
	}
	return json.Marshal(n.Text)
}
