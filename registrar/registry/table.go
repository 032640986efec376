package registry

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
)

type ordered[K any] interface {
	comparable
	less(K) bool
}

type object interface {
	comparable
	proto.Message
}

// kind describes one kind of stored object.
type kind[K ordered[K], V object] struct {
	rows   func(*Snapshot) index[K, V]
	column func(*plumbing.Objects) *[]V
	key    func(V) K
	// stub returns what a record keeps of a deleted object.
	stub func(V) V
	// derive, if set, updates indexes and totals. Either object may be nil.
	derive func(s *Snapshot, old, next V)
	// weigh, if set, estimates the encoded size faster than measuring it.
	weigh func(V) int
}

func (k *kind[K, V]) set(s *Snapshot, at K, next V) V {
	old := k.rows(s).set(at, next)
	if k.derive != nil && old != next {
		k.derive(s, old, next)
	}
	return old
}

func (k *kind[K, V]) size(value V) int {
	const framing = 4
	if k.weigh != nil {
		return k.weigh(value)
	}
	return framing + proto.Size(value)
}

func (k *kind[K, V]) restore(s *Snapshot, effects *plumbing.Effects) {
	var none V
	if effects.Deleted != nil {
		for _, stub := range *k.column(effects.Deleted) {
			k.set(s, k.key(stub), none)
		}
	}
	if effects.Put != nil {
		for _, value := range *k.column(effects.Put) {
			k.set(s, k.key(value), value)
		}
	}
}

func (k *kind[K, V]) dump(s *Snapshot, into *chunker) bool {
	column := k.column
	for value := range k.rows(s).values() {
		*column(into.objects) = append(*column(into.objects), value)
		if !into.added(k.size(value)) {
			return false
		}
	}
	return true
}

// table changes the objects of one kind. Its log serves to undo an operation that refuses, and to
// write the batch's effects.
type table[K ordered[K], V object] struct {
	*kind[K, V]
	writer *Writer
	log    []edit[K, V]
	kept   int
}

type edit[K, V any] struct {
	key       K
	old, next V
	// place is the edit's position in the log, which keeps those of one key in order through a sort.
	place int
}

// editor is what operations need of a table. Like index, it keeps the generic code out of other packages.
type editor[V object] interface {
	put(V)
	// delete does nothing to nil.
	delete(V)
}

// journal is a table of any kind.
type journal interface {
	keep()
	undo()
	drain(*plumbing.Effects)
}

func newTable[K ordered[K], V object](w *Writer, k *kind[K, V]) editor[V] {
	t := &table[K, V]{kind: k, writer: w}
	w.tables = append(w.tables, t)
	return t
}

func (t *table[K, V]) put(value V) { t.record(t.key(value), value, t.size(value)) }

func (t *table[K, V]) delete(value V) {
	const stubSize = 16
	var none V
	if value != none {
		t.record(t.key(value), none, stubSize)
	}
}

func (t *table[K, V]) record(at K, next V, size int) {
	var none V
	old := t.set(t.writer.live, at, next)
	if old != none && next != none && forgets(old, next) {
		// The caller may share its object, and goes on to use it.
		next = proto.CloneOf(next)
		inherit(old, next)
		t.set(t.writer.live, at, next)
	}
	t.log = append(t.log, edit[K, V]{at, old, next, len(t.log)})
	t.writer.size += size
}

func (t *table[K, V]) keep() { t.kept = len(t.log) }

func (t *table[K, V]) undo() {
	for _, e := range slices.Backward(t.log[t.kept:]) {
		t.set(t.writer.live, e.key, e.old)
	}
	t.log = t.log[:t.kept]
}

// drain adds the last change of each object to the effects, in order of key.
func (t *table[K, V]) drain(effects *plumbing.Effects) {
	slices.SortFunc(t.log, func(a, b edit[K, V]) int {
		switch {
		case a.key == b.key:
			return a.place - b.place
		case a.key.less(b.key):
			return -1
		}
		return 1
	})
	var none V
	put, deleted := t.column(effects.Put), t.column(effects.Deleted)
	for i, e := range t.log {
		switch {
		case i+1 < len(t.log) && t.log[i+1].key == e.key:
		case e.next != none:
			*put = append(*put, e.next)
		case e.old != none:
			*deleted = append(*deleted, t.stub(e.old))
		}
	}
	// The next batch is likely as large, but one that was huge should not be held on to.
	const keptEdits = 1 << 15
	clear(t.log)
	if cap(t.log) > keptEdits {
		t.log = nil
	}
	t.log, t.kept = t.log[:0], 0
}
