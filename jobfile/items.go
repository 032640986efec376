package jobfile

import (
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"

	"github.com/troupe/troupe/internal/units"
)

// The server has the same limits. They are checked here too, where an item's line is known.
const (
	maxItems     = 1_000_000
	maxItemBytes = 16 << 10
)

// ReadItems reads a list with one item on each line, from stdin if the path is "-". Blank lines,
// and spaces around an item, are dropped. So are repeats, with a warning.
func ReadItems(path string, stdin io.Reader) ([]string, []Warning, error) {
	text, err := readText(path, stdin, maxRequestBytes)
	if err != nil {
		return nil, nil, err
	}
	list := field{at: position{file: displayName(path)}}
	var set itemSet
	line := list
	for item := range strings.Lines(text) {
		line.at.line++
		// Files that were joined end to end have byte-order marks in the middle.
		item = strings.TrimFunc(item, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' })
		if item == "" {
			continue
		}
		if strings.Contains(item, "\x1b[") {
			return nil, nil, line.errorf("has a terminal's colour codes: make the list again without colour, as with --color=never")
		}
		if err := set.add(item, line); err != nil {
			return nil, nil, err
		}
	}
	return set.items, set.warnings(list), nil
}

func (r *reader) readEach(f field, from source) ([]string, error) {
	if f.node.kind == yaml.MappingNode {
		return r.readEachFile(f, from)
	}
	if f.node.kind != yaml.SequenceNode {
		return nil, f.want("a list, or {file: items.txt}")
	}
	var set itemSet
	for _, n := range f.node.items {
		element := f
		element.node, element.at.line = n, n.line
		item, err := element.verbatim()
		if err == nil || n.null {
			err = set.add(item, element)
		}
		if err != nil {
			return nil, err
		}
	}
	r.warnings = append(r.warnings, set.warnings(f)...)
	return set.items, nil
}

func (r *reader) readEachFile(f field, from source) ([]string, error) {
	var path string
	if err := (schema{keys: keys{"file": into(&path, field.path)}}).read(f); err != nil {
		return nil, err
	}
	if path == "" || path == stdinPath {
		return nil, f.errorf("needs the name of a file, as in {file: items.txt}")
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(from.base, path)
	}
	items, warnings, err := ReadItems(path, nil)
	if err != nil {
		return nil, f.errorf("%v", err)
	}
	r.warnings = append(r.warnings, warnings...)
	return items, nil
}

// itemSet gathers items in their order, without repeats.
type itemSet struct {
	items   []string
	seen    map[string]bool
	repeats int
	// The first repeat, and where it is.
	repeat     string
	repeatedAt field
}

func (s *itemSet) add(item string, f field) error {
	switch {
	case item == "":
		return f.errorf("an item is empty: remove it")
	case len(item) > maxItemBytes:
		return f.errorf("an item has %d bytes, and the limit is %d: pass the name of a file instead of its content", len(item), maxItemBytes)
	case s.seen[item]:
		s.repeats++
		if s.repeats == 1 {
			s.repeat, s.repeatedAt = item, f
		}
		return nil
	case len(s.items) == maxItems:
		return f.errorf("there are more than %d items: split them among several jobs", maxItems)
	case s.seen == nil:
		s.seen = map[string]bool{}
	}
	s.seen[item] = true
	s.items = append(s.items, item)
	return nil
}

func (s *itemSet) warnings(list field) []Warning {
	switch {
	case len(s.items) == 0:
		return []Warning{{list.at, list.describe("has no items, so nothing will run")}}
	case s.repeats > 0:
		text := fmt.Sprintf("dropped %s, beginning with %s", units.Count(s.repeats, "repeated item"), quote(s.repeat))
		return []Warning{{s.repeatedAt.at, s.repeatedAt.describe(text)}}
	}
	return nil
}
