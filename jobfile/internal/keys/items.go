package keys

import (
	"io"
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/jobfile/internal/source"
	"github.com/troupe/troupe/jobfile/internal/tree"
)

// A server has the same limits. They are checked here too, where an item's line is known.
const (
	maxItems     = maxSlots
	maxItemBytes = 16 << 10
)

var itemsFile = record("", func(path *string) []descriptor {
	return []descriptor{
		key("file", path, filePath, "A file with one item on each line, relative to the job file.").required(),
	}
})

// items is a list, or the file that has it.
func (s *Service) items() kind[[]string] {
	schema := func() shape { return either(array(verbatim.schema()), itemsFile.schema()) }
	return kind[[]string]{read: s.readItems, write: writeItems, schema: schema}
}

// itemsOf is nil only if the key is not set.
func itemsOf(s *Service) []string {
	if !s.Spec.Itemised {
		return nil
	}
	return append([]string{}, s.Items...)
}

// SetItems sets the key each.
func (s *Service) SetItems(items []string) {
	s.Spec.Itemised = true
	s.Items = items
}

func writeItems(items []string, as form) any {
	if as == forPlan {
		// The items are stored apart from the spec.
		return literal("[…]")
	}
	written := writeEach(verbatim, items, as)
	for i, item := range items {
		if n, err := strconv.Atoi(item); err == nil && strconv.Itoa(n) == item {
			written[i] = n
		}
	}
	return written
}

func (s *Service) readItems(f tree.Field) ([]string, error) {
	if f.IsMap() {
		return s.readItemsFile(f)
	}
	if !f.IsList() {
		return nil, f.Want("a list, or {file: items.txt}")
	}
	var set itemSet
	for _, element := range f.Elements() {
		item, err := element.Verbatim()
		if err == nil || element.Null {
			err = set.add(item, element)
		}
		if err != nil {
			return nil, err
		}
	}
	s.Warnings = append(s.Warnings, set.warnings(f)...)
	return set.items, nil
}

func (s *Service) readItemsFile(f tree.Field) ([]string, error) {
	path, err := itemsFile.read(f)
	if err != nil {
		return nil, err
	}
	if *path == "" || *path == source.Stdin {
		return nil, f.Errorf("needs the name of a file, as in {file: items.txt}")
	}
	items, warnings, err := ReadItems(source.Resolve(s.origin.Base, *path), nil)
	if err != nil {
		return nil, f.Errorf("%v", err)
	}
	s.Warnings = append(s.Warnings, warnings...)
	return items, nil
}

// ReadItems reads a file with one item on each line.
func ReadItems(path string, stdin io.Reader) (items []string, warnings []error, _ error) {
	text, err := source.ReadText(path, stdin, source.MaxRequestBytes)
	if err != nil {
		return nil, nil, err
	}
	list := tree.Field{At: source.Position{File: source.Name(path)}}
	var set itemSet
	for at, item := range source.Lines(list.At.File, text) {
		if strings.Contains(item, "\x1b[") {
			return nil, nil, at.Errorf(
				"has a terminal's colour codes: make the list again without colour, as with --color=never")
		}
		if err := set.add(item, tree.Field{At: at}); err != nil {
			return nil, nil, err
		}
	}
	return set.items, set.warnings(list), nil
}

// itemSet gathers items in their order, without repeats.
type itemSet struct {
	items   []string
	seen    map[string]bool
	repeats int
	// The first repeat, and where it is.
	repeat     string
	repeatedAt tree.Field
}

func (s *itemSet) add(item string, f tree.Field) error {
	switch {
	case item == "":
		return f.Errorf("an item is empty: remove it")
	case len(item) > maxItemBytes:
		return f.Errorf("an item has %d bytes, and the limit is %d: pass the name of a file instead of its content",
			len(item), maxItemBytes)
	case s.seen[item]:
		s.repeats++
		if s.repeats == 1 {
			s.repeat, s.repeatedAt = item, f
		}
		return nil
	case len(s.items) == maxItems:
		return f.Errorf("there are more than %d items: split them among several jobs", maxItems)
	case s.seen == nil:
		s.seen = map[string]bool{}
	}
	s.seen[item] = true
	s.items = append(s.items, item)
	return nil
}

func (s *itemSet) warnings(list tree.Field) []error {
	switch {
	case len(s.items) == 0:
		return []error{list.Errorf("has no items, so nothing will run")}
	case s.repeats > 0:
		dropped := units.Count(s.repeats, "repeated item")
		return []error{s.repeatedAt.Errorf("dropped %s, beginning with %s", dropped, units.Quote(s.repeat))}
	}
	return nil
}
