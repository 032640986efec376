package registry

import (
	"iter"

	"github.com/troupe/troupe/internal/plumbing"
)

// Chunks visits effects of about the given size that, restored in any order, make this snapshot.
func (s *Snapshot) Chunks(size int) iter.Seq[*plumbing.Effects] {
	return func(yield func(*plumbing.Effects) bool) {
		into := &chunker{objects: &plumbing.Objects{}, limit: size, yield: yield}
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
				if !yield(&plumbing.Effects{Sections: []*plumbing.SectionEffects{{Name: at.text, Effects: inner}}}) {
					return
				}
			}
		}
	}
}

type chunker struct {
	objects     *plumbing.Objects
	size, limit int
	yield       func(*plumbing.Effects) bool
}

// added notes the size of the object just added, and reports whether more are wanted.
func (c *chunker) added(size int) bool {
	c.size += size
	return c.size < c.limit || c.flush()
}

func (c *chunker) flush() bool {
	chunk := &plumbing.Effects{Put: c.objects}
	c.objects, c.size = &plumbing.Objects{}, 0
	return c.yield(chunk)
}
