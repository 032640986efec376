package registry

import (
	"iter"

	"github.com/troupe/troupe/messages"
)

// Chunks visits effects of about the given size that, restored in any order, make this snapshot.
func (s *Snapshot) Chunks(size int) iter.Seq[*messages.Effects] {
	return func(yield func(*messages.Effects) bool) {
		into := &chunker{objects: &messages.Objects{}, limit: size, yield: yield}
		for _, k := range kinds {
			if !k.dump(s, into) {
				return
			}
		}
		if into.size > 0 && !into.flush() {
			return
		}
		for at, section := range s.sections.from(name{}) {
			for inner := range section.Chunks(size) {
				if !yield(&messages.Effects{Sections: []*messages.SectionEffects{{Name: at.text, Effects: inner}}}) {
					return
				}
			}
		}
	}
}

type chunker struct {
	objects     *messages.Objects
	size, limit int
	yield       func(*messages.Effects) bool
}

// added notes the size of the object just added, and reports whether more are wanted.
func (c *chunker) added(size int) bool {
	c.size += size
	return c.size < c.limit || c.flush()
}

func (c *chunker) flush() bool {
	chunk := &messages.Effects{Put: c.objects}
	c.objects, c.size = &messages.Objects{}, 0
	return c.yield(chunk)
}
