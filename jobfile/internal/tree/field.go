package tree

import (
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/jobfile/internal/source"
)

// Field is a value together with what a message needs to name it.
type Field struct {
	*Node
	At source.Position
	// Owner is the declaration that it is part of, such as `job "render"`.
	Owner string
	// Name is its key, such as "delay", and Path is its path within the owner, such as "restart.delay".
	Name, Path string
}

// Errorf returns an error that begins with the field's position, owner and path.
func (f Field) Errorf(format string, args ...any) error {
	text := fmt.Sprintf(format, args...)
	for _, part := range []string{f.Path, f.Owner} {
		if part != "" {
			text = part + ": " + text
		}
	}
	return f.At.Errorf("%s", text)
}

// Want refuses the value, and says what belongs in its place.
func (f Field) Want(expected string) error {
	found := units.Quote(f.Text)
	switch {
	case f.IsMap():
		found = "a map"
	case f.IsList():
		found = "a list"
	case f.Null:
		return f.Errorf("has no value: it must be %s", expected)
	}
	return f.Errorf("must be %s, not %s", expected, found)
}

// CheckMap refuses any other value than a map. A key with nothing under it is an empty map.
func (f Field) CheckMap(example string) error {
	if !f.IsMap() && !f.Null {
		return f.Want("a map, such as " + example)
	}
	return nil
}

// Children returns the values of a map, in the order of the file.
func (f Field) Children() []Field {
	children := make([]Field, len(f.Entries))
	for i, e := range f.Entries {
		path := e.Key
		if quoted := units.Quote(path); quoted != `"`+path+`"` || path == "" {
			path = quoted
		}
		if f.Path != "" {
			path = f.Path + "." + path
		}
		at := source.Position{File: f.At.File, Line: e.Line}
		children[i] = Field{Node: e.Value, At: at, Owner: f.Owner, Name: e.Key, Path: path}
	}
	return children
}

// Select returns the children that have one of the names.
func (f Field) Select(names ...string) []Field {
	return f.Without(func(e Entry) bool { return !slices.Contains(names, e.Key) }).Children()
}

// Without returns the field without some entries of its map.
func (f Field) Without(drop func(Entry) bool) Field {
	rest := *f.Node
	rest.Entries = slices.DeleteFunc(slices.Clone(f.Entries), drop)
	f.Node = &rest
	return f
}

// Elements returns the values of a list. Any other value is a list of one, and no value a list of none.
func (f Field) Elements() []Field {
	items := f.Items
	if !f.IsList() && !f.Null {
		items = []*Node{f.Node}
	}
	elements := make([]Field, len(items))
	for i, item := range items {
		f.Node = item
		f.At.Line = item.Line
		elements[i] = f
	}
	return elements
}

// Find returns the position of a path such as "restart.delay", or of as much of it as was written.
func (f Field) Find(path string) source.Position {
	// A name within the path may have dots of its own, so the longest key is tried first.
	for end := len(path); end > 0; end = strings.LastIndexByte(path[:end], '.') {
		if found := f.Select(path[:end]); len(found) > 0 {
			return found[0].Find(strings.TrimPrefix(path[end:], "."))
		}
	}
	return f.At
}

// LacksSpace reports whether it was written as "a:1" or "a=1", which YAML takes for a key without a value.
func (f Field) LacksSpace() bool { return f.Null && strings.ContainsAny(f.Name, ":=") }

// Scalar returns the text of a single value.
func (f Field) Scalar(expected string) (string, error) {
	if !f.IsScalar() || f.Null {
		return "", f.Want(expected)
	}
	return f.Text, nil
}

// Word returns a scalar without the spaces around it.
func (f Field) Word(expected string) (string, error) {
	text, err := f.Scalar(expected)
	return strings.TrimSpace(text), err
}

// Verbatim returns a value as it was typed, even if YAML would call it a number, a boolean or null.
func (f Field) Verbatim() (string, error) {
	switch {
	case !f.IsScalar():
		return "", fmt.Errorf("%w: put quotes around it", f.Want("text"))
	case f.Null && f.Text == "":
		return "", f.Errorf(`has no value: write "" for empty text`)
	}
	return f.Text, nil
}
