// Package tree parses YAML or JSON into values that know their lines, with aliases, merges and variables resolved.
//
// A scalar keeps the text that was typed until a key says what it means, so 1.10 and no are never turned into 1.1 and
// false. Begin with Parse.
package tree

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/jobfile/internal/source"
)

const (
	// maxExpandedBytes bounds a file with every alias and variable written out, where each value
	// counts for its text and valueBytes more.
	maxExpandedBytes = 64 << 20
	valueBytes       = 16
)

var (
	nullWords = []string{"", "~", "null", "Null", "NULL"}
	plainTags = []string{"!!str", "!!int", "!!float", "!!bool", "!!null", "!!seq", "!!map", "!!merge"}
)

// Node is a scalar, a list or a map. Those that an alias repeats are shared.
type Node struct {
	kind yaml.Kind
	Line int
	Text string
	// Null marks a scalar that YAML reads as no value. Its text is what was typed, if anything.
	Null bool
	// bare marks a scalar that has neither quotes nor a tag.
	bare    bool
	Items   []*Node
	Entries []Entry
}

// Entry is a key of a map with its value.
type Entry struct {
	Key   string
	Line  int
	Value *Node
}

// IsScalar reports whether it is a single value, or none.
func (n *Node) IsScalar() bool { return n.kind == yaml.ScalarNode }

// IsList reports whether it is a list.
func (n *Node) IsList() bool { return n.kind == yaml.SequenceNode }

// IsMap reports whether it is a map.
func (n *Node) IsMap() bool { return n.kind == yaml.MappingNode }

// SetLine puts the node and all that is inside it on one line.
func (n *Node) SetLine(line int) {
	n.Line = line
	for _, item := range n.Items {
		item.SetLine(line)
	}
	for i, e := range n.Entries {
		n.Entries[i].Line = line
		e.Value.SetLine(line)
	}
}

// resolver turns the parser's tree into one with no aliases, merges or variables.
type resolver struct {
	file      string
	variables *Variables
	anchors   map[*yaml.Node]anchor
	size      int
}

type anchor struct {
	node *Node
	size int
}

func (r *resolver) at(raw *yaml.Node) source.Position {
	return source.Position{File: r.file, Line: raw.Line}
}

// charge counts a value towards maxExpandedBytes.
func (r *resolver) charge(raw *yaml.Node, size int) error {
	r.size += size
	if r.size > maxExpandedBytes {
		return r.at(raw).Errorf("aliases and variables expand the file to more than %d MiB: repeat less",
			maxExpandedBytes>>20)
	}
	return nil
}

func (r *resolver) resolve(raw *yaml.Node) (*Node, error) {
	if raw.Kind == yaml.AliasNode {
		target, complete := r.anchors[raw.Alias]
		if !complete {
			return nil, r.at(raw).Errorf("*%s is inside the value that it stands for: move it out", raw.Value)
		}
		return target.node, r.charge(raw, target.size)
	}
	if raw.Tag == "!" || raw.Style&yaml.TaggedStyle != 0 && !slices.Contains(plainTags, raw.Tag) {
		return nil, r.at(raw).Errorf("%s is a YAML tag, which job files do not use: "+
			"put quotes around text that begins with !", units.Quote(raw.Tag))
	}
	before := r.size
	n := &Node{kind: raw.Kind, Line: raw.Line}
	var err error
	switch raw.Kind {
	case yaml.SequenceNode:
		n.Items, err = r.list(raw)
	case yaml.MappingNode:
		n.Entries, err = r.mapping(raw)
	default:
		n.bare = raw.Style == 0
		n.Null = raw.Style == 0 && slices.Contains(nullWords, raw.Value)
		if n.Text, err = r.variables.replace(raw.Value); err != nil {
			err = r.at(raw).Errorf("%w", err)
		}
	}
	if err == nil {
		err = r.charge(raw, valueBytes+len(n.Text))
	}
	if raw.Anchor != "" {
		r.anchors[raw] = anchor{n, r.size - before}
	}
	return n, err
}

func (r *resolver) list(raw *yaml.Node) ([]*Node, error) {
	items := make([]*Node, len(raw.Content))
	for i, child := range raw.Content {
		var err error
		if items[i], err = r.resolve(child); err != nil {
			return nil, err
		}
	}
	return items, nil
}

// mapping returns a map's own entries, and then those of its merges that it does not override.
func (r *resolver) mapping(raw *yaml.Node) ([]Entry, error) {
	var entries, merged []Entry
	lines := make(map[string]int, len(raw.Content)/2)
	for pair := range slices.Chunk(raw.Content, 2) {
		key, err := r.resolve(pair[0])
		if err != nil {
			return nil, err
		}
		at := r.at(pair[0])
		if key.kind != yaml.ScalarNode {
			return nil, at.Errorf("a key must be text: put quotes around a value that begins with { or [")
		}
		if first, twice := lines[key.Text]; twice {
			return nil, at.Errorf("the key %s is already on line %d: keep one of them", units.Quote(key.Text), first)
		}
		lines[key.Text] = at.Line
		value, err := r.resolve(pair[1])
		if err != nil {
			return nil, err
		}
		if pair[0].Value != "<<" || pair[0].Style&^yaml.TaggedStyle != 0 {
			entries = append(entries, Entry{key.Text, at.Line, value})
		} else if merged, err = mergedEntries(value, at); err != nil {
			return nil, err
		}
	}
	for _, e := range merged {
		if _, overridden := lines[e.Key]; !overridden {
			lines[e.Key] = e.Line
			entries = append(entries, e)
		}
	}
	return entries, nil
}

func mergedEntries(value *Node, at source.Position) ([]Entry, error) {
	sources := value.Items
	if value.kind != yaml.SequenceNode {
		sources = []*Node{value}
	}
	var entries []Entry
	for _, from := range sources {
		if from.kind != yaml.MappingNode {
			return nil, at.Errorf("<< takes a map or a list of maps, such as <<: *defaults")
		}
		entries = append(entries, from.Entries...)
	}
	return entries, nil
}

// Variables are the values that --var gives, and which of them have been asked for. Nil leaves text as it is.
type Variables struct {
	Values map[string]string
	Used   map[string]bool
}

// Lookup returns a value, and notes that it is used.
func (v *Variables) Lookup(name string) (string, bool) {
	value, given := v.Values[name]
	if given {
		v.Used[name] = true
	}
	return value, given
}

// replace makes one pass, so what a value contains is never taken for another variable.
func (v *Variables) replace(text string) (string, error) {
	const opening = "${var."
	if v == nil || !strings.Contains(text, opening) {
		return text, nil
	}
	var replaced strings.Builder
	for {
		before, rest, found := strings.Cut(text, opening)
		if plain, escaped := strings.CutSuffix(before, "$"); found && escaped {
			replaced.WriteString(plain + opening)
			text = rest
			continue
		}
		replaced.WriteString(before)
		if !found {
			return replaced.String(), nil
		}
		name, after, closed := strings.Cut(rest, "}")
		value, given := v.Lookup(name)
		switch {
		case !closed || !given && (name == "" || strings.ContainsAny(name, " \t\n:=${")):
			return "", fmt.Errorf("%s is not a variable: write ${var.NAME}", units.Quote(opening+rest))
		case !given:
			return "", fmt.Errorf("${var.%s} has no value: give it one with --var %[1]s=VALUE", name)
		case !utf8.ValidString(value):
			return "", fmt.Errorf("the value of --var %s is not UTF-8", name)
		case replaced.Len()+len(value) > maxExpandedBytes:
			return "", fmt.Errorf("variables expand this value to more than %d MiB", maxExpandedBytes>>20)
		}
		replaced.WriteString(value)
		text = after
	}
}
