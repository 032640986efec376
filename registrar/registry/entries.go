package registry

import (
	"iter"

	"github.com/troupe/troupe/messages"
)

// EntriesFrom visits the entries by key, from the given one on.
func (s *Snapshot) EntriesFrom(first string) iter.Seq[*messages.Entry] {
	return func(yield func(*messages.Entry) bool) {
		for _, entry := range s.entries.from(name{text: first}) {
			if !yield(entry) {
				return
			}
		}
	}
}
