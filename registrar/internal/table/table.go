package table

import (
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"
)

// Object is a pointer to a protobuf message. One that has been put is shared by snapshots, and must not be changed.
type Object interface {
	comparable
	proto.Message
}

// Kind describes one kind of stored object. List, Key and Stub are required.
type Kind[O any, K Key[K], V Object] struct {
	// List returns the list of such objects in a record.
	List func(*O) *[]V
	Key  func(V) K
	// Stub returns what a record keeps of a deleted object: at least the fields that Key reads.
	Stub func(V) V
	// Derive updates indexes when an object is put, replaced or deleted. Either object may be nil. It is also
	// called to undo and to replay, so the result must not depend on the order in which objects come.
	Derive func(db *DB, old, next V)
	// Size estimates an object's encoded size, where measuring it would be too slow.
	Size func(V) int
	// Inner returns a nested message whose unknown fields are kept like the object's own. It may be a nil pointer.
	Inner func(V) proto.Message
}

// Table is the stored objects of one kind.
type Table[O any, K Key[K], V Object] struct {
	reader[K, V]
	Kind[O, K, V]
	// logPosition is that of its log in every Tx.
	logPosition int
}

// New adds a table to a schema. That is all it takes for its objects to be in snapshots, records and chunks.
func New[O any, K Key[K], V Object](schema *Schema[O], kind Kind[O, K, V]) *Table[O, K, V] {
	t := &Table[O, K, V]{reader[K, V]{position: len(schema.indexes)}, kind, len(schema.tables)}
	schema.indexes = append(schema.indexes, t)
	schema.tables = append(schema.tables, anyTable[O]{t.newLog, t.replay, t.appendEach})
	return t
}

// Put stores an object, in place of any with the same key.
func (t *Table[O, K, V]) Put(tx *Tx[O], object V) {
	var none V
	key := t.Key(object)
	tx.size += t.encodedSize(object)
	old := t.set(tx.db, key, object)
	if old != none && t.dropsUnknownFields(old, object) {
		object = t.withUnknownFields(old, object)
		t.set(tx.db, key, object)
	}
	t.logIn(tx).add(key, old, object)
}

// Delete deletes the object that has the same key as this one. It does nothing if this one is nil.
func (t *Table[O, K, V]) Delete(tx *Tx[O], object V) {
	const stubSize = 16
	var none V
	if object == none {
		return
	}
	key := t.Key(object)
	tx.size += stubSize
	t.logIn(tx).add(key, t.set(tx.db, key, none), none)
}

// DeleteAll deletes objects, which may come from a visit to this table.
func (t *Table[O, K, V]) DeleteAll(tx *Tx[O], objects iter.Seq[V]) {
	for _, object := range slices.Collect(objects) {
		t.Delete(tx, object)
	}
}

// set puts or deletes an object, updates the indexes, and returns the object that it replaces.
func (t *Table[O, K, V]) set(db *DB, key K, next V) V {
	old := t.store(db, key, next)
	if t.Derive != nil && old != next {
		t.Derive(db, old, next)
	}
	return old
}

func (t *Table[O, K, V]) encodedSize(object V) int {
	const framing = 4
	if t.Size != nil {
		return t.Size(object)
	}
	return framing + proto.Size(object)
}

func (t *Table[O, K, V]) replay(db *DB, put, deleted *O) {
	var none V
	if deleted != nil {
		for _, stub := range *t.List(deleted) {
			t.set(db, t.Key(stub), none)
		}
	}
	if put != nil {
		for _, object := range *t.List(put) {
			t.set(db, t.Key(object), object)
		}
	}
}

// appendEach adds one object after another to whichever chunk is current, and yields the encoded size of each.
func (t *Table[O, K, V]) appendEach(db *DB, chunk **O) iter.Seq[int] {
	return func(yield func(int) bool) {
		t.Values(db)(func(object V) bool {
			list := t.List(*chunk)
			*list = append(*list, object)
			return yield(t.encodedSize(object))
		})
	}
}

// A newer program may have stored fields that this one does not know. An object that replaces another takes them
// over, so no caller of Put has to think of them, however it builds its object.
func (t *Table[O, K, V]) dropsUnknownFields(old, next V) bool {
	return dropsUnknown(old, next) || t.Inner != nil && dropsUnknown(t.Inner(old), t.Inner(next))
}

// withUnknownFields returns a copy of next, which its caller may share and go on using.
func (t *Table[O, K, V]) withUnknownFields(old, next V) V {
	next = proto.CloneOf(next)
	copyUnknown(old, next)
	if t.Inner != nil {
		copyUnknown(t.Inner(old), t.Inner(next))
	}
	return next
}

func dropsUnknown(old, next proto.Message) bool {
	return len(old.ProtoReflect().GetUnknown()) > 0 &&
		next.ProtoReflect().IsValid() && len(next.ProtoReflect().GetUnknown()) == 0
}

func copyUnknown(old, next proto.Message) {
	if dropsUnknown(old, next) {
		next.ProtoReflect().SetUnknown(old.ProtoReflect().GetUnknown())
	}
}
