package jobfile

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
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

// node is a scalar, a list or a map. Those that an alias repeats are shared, and none is changed.
type node struct {
	kind yaml.Kind
	line int
	text string
	// null marks a scalar that YAML reads as no value. Its text is what was typed, if anything.
	null bool
	// bare marks one that has neither quotes nor a tag.
	bare    bool
	items   []*node
	entries []entry
}

type entry struct {
	key   string
	line  int
	value *node
}

// resolver turns the parser's tree into one with no aliases, merges or variables.
type resolver struct {
	file      string
	variables *variables
	anchors   map[*yaml.Node]anchor
	size      int
}

type anchor struct {
	node *node
	size int
}

func newResolver(file string, vars *variables) *resolver {
	return &resolver{file: file, variables: vars, anchors: map[*yaml.Node]anchor{}}
}

func (r *resolver) at(raw *yaml.Node) position { return position{r.file, raw.Line} }

func (r *resolver) spend(raw *yaml.Node, size int) error {
	r.size += size
	if r.size > maxExpandedBytes {
		return r.at(raw).errorf("aliases and variables expand the file to more than %d MiB: repeat less", maxExpandedBytes>>20)
	}
	return nil
}

func (r *resolver) resolve(raw *yaml.Node) (*node, error) {
	if raw.Kind == yaml.AliasNode {
		target, complete := r.anchors[raw.Alias]
		if !complete {
			return nil, r.at(raw).errorf("*%s is inside the value that it stands for: move it out", raw.Value)
		}
		return target.node, r.spend(raw, target.size)
	}
	if raw.Tag == "!" || raw.Style&yaml.TaggedStyle != 0 && !slices.Contains(plainTags, raw.Tag) {
		return nil, r.at(raw).errorf("%s is a YAML tag, which job files do not use: put quotes around text that begins with !", quote(raw.Tag))
	}
	before := r.size
	n := &node{kind: raw.Kind, line: raw.Line}
	var err error
	switch raw.Kind {
	case yaml.SequenceNode:
		n.items, err = r.list(raw)
	case yaml.MappingNode:
		n.entries, err = r.mapping(raw)
	default:
		n.bare = raw.Style == 0
		n.null = raw.Style == 0 && slices.Contains(nullWords, raw.Value)
		if n.text, err = r.variables.replace(raw.Value); err != nil {
			err = r.at(raw).errorf("%w", err)
		}
	}
	if err == nil {
		err = r.spend(raw, valueBytes+len(n.text))
	}
	if raw.Anchor != "" {
		r.anchors[raw] = anchor{n, r.size - before}
	}
	return n, err
}

func (r *resolver) list(raw *yaml.Node) ([]*node, error) {
	items := make([]*node, len(raw.Content))
	for i, child := range raw.Content {
		var err error
		if items[i], err = r.resolve(child); err != nil {
			return nil, err
		}
	}
	return items, nil
}

// mapping returns a map's own entries, and then those of its merges that it does not override.
func (r *resolver) mapping(raw *yaml.Node) ([]entry, error) {
	var entries, merged []entry
	lines := make(map[string]int, len(raw.Content)/2)
	for pair := range slices.Chunk(raw.Content, 2) {
		key, err := r.resolve(pair[0])
		if err != nil {
			return nil, err
		}
		at := r.at(pair[0])
		if key.kind != yaml.ScalarNode {
			return nil, at.errorf("a key must be text: put quotes around a value that begins with { or [")
		}
		if first, twice := lines[key.text]; twice {
			return nil, at.errorf("the key %s is already on line %d: keep one of them", quote(key.text), first)
		}
		lines[key.text] = at.line
		value, err := r.resolve(pair[1])
		if err != nil {
			return nil, err
		}
		if pair[0].Value != "<<" || pair[0].Style&^yaml.TaggedStyle != 0 {
			entries = append(entries, entry{key.text, at.line, value})
		} else if merged, err = mergedEntries(value, at); err != nil {
			return nil, err
		}
	}
	for _, e := range merged {
		if _, overridden := lines[e.key]; !overridden {
			lines[e.key] = e.line
			entries = append(entries, e)
		}
	}
	return entries, nil
}

func mergedEntries(value *node, at position) ([]entry, error) {
	sources := value.items
	if value.kind != yaml.SequenceNode {
		sources = []*node{value}
	}
	var entries []entry
	for _, from := range sources {
		if from.kind != yaml.MappingNode {
			return nil, at.errorf("<< takes a map or a list of maps, such as <<: *defaults")
		}
		entries = append(entries, from.entries...)
	}
	return entries, nil
}

// variables are the values of ${var.NAME}, and which of them have been asked for. Nil leaves text as it is.
type variables struct {
	values map[string]string
	used   map[string]bool
}

// replace makes one pass, so what a value contains is never taken for another variable.
func (v *variables) replace(text string) (string, error) {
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
		value, given := v.values[name]
		switch {
		case !closed || !given && (name == "" || strings.ContainsAny(name, " \t\n:=${")):
			return "", fmt.Errorf("%s is not a variable: write ${var.NAME}", quote(opening+rest))
		case !given:
			return "", fmt.Errorf("${var.%s} has no value: give it one with --var %[1]s=VALUE", name)
		case !utf8.ValidString(value):
			return "", fmt.Errorf("the value of --var %s is not UTF-8", name)
		case replaced.Len()+len(value) > maxExpandedBytes:
			return "", fmt.Errorf("variables expand this value to more than %d MiB", maxExpandedBytes>>20)
		}
		v.used[name] = true
		replaced.WriteString(value)
		text = after
	}
}
