package jobfile

import (
	"fmt"
	"maps"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
	"google.golang.org/protobuf/types/known/durationpb"
)

// Programs that write JSON may give a whole number a fraction or an exponent.
// A fraction of three zeros is left out, since "1.000" is a thousand in much of the world.
var wholeNumber = regexp.MustCompile(`^\+?[0-9][0-9_]{0,30}(\.00?|(\.[0-9]{1,30})?[eE]\+?[0-9]{1,2})?$`)

// field is a value together with what a message needs to name it.
type field struct {
	node *node
	at   position
	// owner is the declaration that it is part of, such as `job "render"`.
	owner string
	// key is its path within the owner, such as "restart.delay".
	key string
}

func (f field) describe(text string) string {
	for _, part := range []string{f.key, f.owner} {
		if part != "" {
			text = part + ": " + text
		}
	}
	return text
}

func (f field) errorf(format string, args ...any) error {
	return f.at.errorf("%s", f.describe(fmt.Sprintf(format, args...)))
}

// want refuses the value, and says what belongs in its place.
func (f field) want(expected string) error {
	found := quote(f.node.text)
	switch {
	case f.node.kind == yaml.MappingNode:
		found = "a map"
	case f.node.kind == yaml.SequenceNode:
		found = "a list"
	case f.node.null:
		return f.errorf("has no value: it must be %s", expected)
	}
	return f.errorf("must be %s, not %s", expected, found)
}

func (f field) child(e entry) field {
	key := e.key
	if quoted := quote(key); quoted != `"`+key+`"` || key == "" {
		key = quoted
	}
	if f.key != "" {
		key = f.key + "." + key
	}
	return field{node: e.value, at: position{f.at.file, e.line}, owner: f.owner, key: key}
}

func (f field) get(key string) (field, bool) {
	i := slices.IndexFunc(f.node.entries, func(e entry) bool { return e.key == key })
	if i < 0 {
		return f, false
	}
	return f.child(f.node.entries[i]), true
}

// find returns the place of a key such as "restart.delay", or of as much of it as was written.
func (f field) find(path string) position {
	// A name within the path may have dots of its own, so the longest key is tried first.
	for end := len(path); end > 0; end = strings.LastIndexByte(path[:end], '.') {
		if child, ok := f.get(path[:end]); ok {
			return child.find(strings.TrimPrefix(path[end:], "."))
		}
	}
	return f.at
}

// entries returns those of a map. A key with nothing under it is an empty map.
func (f field) entries(example string) ([]entry, error) {
	if f.node.kind != yaml.MappingNode && !f.node.null {
		return nil, f.want("a map, such as " + example)
	}
	return f.node.entries, nil
}

// scalar returns the text of a single value.
func (f field) scalar(expected string) (string, error) {
	if f.node.kind != yaml.ScalarNode || f.node.null {
		return "", f.want(expected)
	}
	return f.node.text, nil
}

// word returns a scalar in which the spaces around it cannot matter.
func (f field) word(expected string) (string, error) {
	text, err := f.scalar(expected)
	return strings.TrimSpace(text), err
}

// filled returns a word that the server would take for "not set" if it were empty.
func (f field) filled(expected string) (string, error) {
	text, err := f.word(expected)
	if err == nil && text == "" {
		err = f.want(expected)
	}
	return text, err
}

func (f field) name() (string, error) { return f.word("a name") }

func (f field) path() (string, error) { return f.scalar("a path") }

// verbatim returns a value as it was typed, even if YAML would call it a number, a boolean or null.
func (f field) verbatim() (string, error) {
	switch {
	case f.node.kind != yaml.ScalarNode:
		return "", fmt.Errorf("%w: put quotes around it", f.want("text"))
	case f.node.null && f.node.text == "":
		return "", f.errorf(`has no value: write "" for empty text`)
	}
	return f.node.text, nil
}

func (f field) textMap() (map[string]string, error) {
	entries, err := f.entries("{NAME: value}")
	if err != nil || len(entries) == 0 {
		return nil, err
	}
	values := make(map[string]string, len(entries))
	for _, e := range entries {
		if err := f.checkSpaced(e); err != nil {
			return nil, err
		}
		if values[e.key], err = f.child(e).verbatim(); err != nil {
			return nil, err
		}
	}
	return values, nil
}

// checkSpaced refuses an entry such as "a:1" or "a=1", which YAML takes for a key without a value.
func (f field) checkSpaced(e entry) error {
	if e.value.null && strings.ContainsAny(e.key, ":=") {
		return f.child(e).errorf(`has no value: write "NAME: value", with a space after the colon`)
	}
	return nil
}

func (f field) count() (uint32, error) { return f.atLeast(0) }

func (f field) atLeast(least uint64) (uint32, error) {
	expected := fmt.Sprintf("a whole number from %d up", least)
	text, err := f.word(expected)
	if err != nil {
		return 0, err
	}
	n, ok := new(big.Rat), wholeNumber.MatchString(text)
	if ok {
		n, ok = n.SetString(strings.ReplaceAll(text, "_", ""))
	}
	switch {
	case !ok || !n.IsInt():
		return 0, f.want(expected + " in plain digits")
	case n.Cmp(big.NewRat(math.MaxInt32, 1)) > 0:
		return 0, f.errorf("%s is too large: give a smaller number", quote(text))
	case n.Num().Uint64() < least:
		return 0, f.errorf("must be at least %d: raise it, or leave it out for the default", least)
	}
	return uint32(n.Num().Uint64()), nil
}

// positive reads a number whose zero the server would take for "not set".
func (f field) positive() (uint32, error) { return f.atLeast(1) }

func (f field) optionalCount() (*uint32, error) {
	n, err := f.count()
	return &n, err
}

func (f field) boolean() (bool, error) {
	switch strings.ToLower(strings.TrimSpace(f.node.text)) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, f.want("true or false")
}

func (f field) duration() (*durationpb.Duration, error) {
	d, err := parsed(f, "a time such as 90s", ParseDuration)
	return durationpb.New(d), err
}

func parsed[T any](f field, expected string, parse func(string) (T, error)) (value T, err error) {
	text, err := f.scalar(expected)
	if err != nil {
		return value, err
	}
	if value, err = parse(text); err != nil {
		return value, f.errorf("%v", err)
	}
	return value, nil
}

// choice reads one of a few words, in any case.
func choice[T any](f field, words map[string]T) (T, error) {
	value, known := words[strings.ReplaceAll(strings.ToLower(strings.TrimSpace(f.node.text)), "_", "-")]
	if !known {
		return value, f.want(alternatives(slices.Sorted(maps.Keys(words))))
	}
	return value, nil
}

func alternatives(words []string) string {
	last := len(words) - 1
	if last == 0 {
		return words[0]
	}
	return strings.Join(words[:last], ", ") + " or " + words[last]
}

// listOf reads a list. A single value is a list of one, and a key with nothing under it of none.
func listOf[T any](read func(field) (T, error)) func(field) ([]T, error) {
	return func(f field) ([]T, error) {
		items := f.node.items
		if f.node.kind != yaml.SequenceNode && !f.node.null {
			items = []*node{f.node}
		}
		var values []T
		for _, item := range items {
			f.node, f.at.line = item, item.line
			value, err := read(f)
			if err != nil {
				return nil, err
			}
			values = append(values, value)
		}
		return values, nil
	}
}
