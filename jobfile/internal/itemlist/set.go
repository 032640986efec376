package itemlist

import (
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/jobfile/internal/tree"
)

// A server has the same limits. They are checked here too, where an item's line is known.
const (
	maxItems     = 1_000_000
	maxItemBytes = 16 << 10
)

// Set gathers items in their order, without repeats.
type Set struct {
	items   []string
	seen    map[string]bool
	repeats int
	// The first repeat, and where it is.
	repeat     string
	repeatedAt tree.Field
}

// Add takes the item that is at a place in a file.
func (s *Set) Add(item string, f tree.Field) error {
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

// List returns the items, with a warning if there are none or some were repeated. The field is the whole list.
func (s *Set) List(f tree.Field) List {
	list := List{Items: s.items}
	switch {
	case len(s.items) == 0:
		list.Warnings = []error{f.Errorf("has no items, so nothing will run")}
	case s.repeats > 0:
		dropped := units.Count(s.repeats, "repeated item")
		list.Warnings = []error{s.repeatedAt.Errorf("dropped %s, beginning with %s", dropped, units.Quote(s.repeat))}
	}
	return list
}
