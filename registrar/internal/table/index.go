package table

import (
	"iter"

	"github.com/troupe/troupe/registrar/internal/bplus"
)

// Key is what rows are sorted by. Its zero value must be the least.
type Key[K any] interface {
	comparable
	Compare(K) int
	// SameGroup reports whether two keys have the same first part. The keys of a group must be adjacent.
	SameGroup(K) bool
	// Order returns how trees with such keys are searched. It is the same for every key.
	Order() *bplus.Order[K]
}

type anyTree interface {
	freeze() anyTree
	thaw() anyTree
}

type tree[K, V any] struct{ rows *bplus.Tree[K, V] }

func (t tree[K, V]) freeze() anyTree { return tree[K, V]{t.rows.Freeze()} }
func (t tree[K, V]) thaw() anyTree   { return tree[K, V]{t.rows.Thaw()} }

// reader is the methods that tables and indexes have in common. A missing key reads as the zero value, and
// nothing may be set or deleted in a tree while it is being visited.
type reader[K Key[K], V comparable] struct {
	// position is that of its tree in every DB.
	position int
}

func (r reader[K, V]) newTree() anyTree {
	var key K
	return tree[K, V]{bplus.New[K, V](key.Order())}
}

func (r reader[K, V]) in(db *DB) *bplus.Tree[K, V] { return db.trees[r.position].(tree[K, V]).rows }

// store sets a key's value, or deletes the key if that is the zero value. It returns the value that it replaces.
func (r reader[K, V]) store(db *DB, key K, value V) V {
	var zero V
	if value == zero {
		return r.in(db).Delete(key)
	}
	return r.in(db).Set(key, value)
}

// Get returns a key's value.
func (r reader[K, V]) Get(db *DB, key K) V { return r.in(db).Get(key) }

// Len returns the number of rows.
func (r reader[K, V]) Len(db *DB) int { return r.in(db).Len() }

// First returns the value of the least key.
func (r reader[K, V]) First(db *DB) (first V) {
	for first = range r.Values(db) {
		break
	}
	return first
}

// Values visits all values, in order of key.
func (r reader[K, V]) Values(db *DB) iter.Seq[V] {
	var least K
	return r.From(db, least)
}

// From visits the values from a key on.
func (r reader[K, V]) From(db *DB, start K) iter.Seq[V] {
	return func(yield func(V) bool) {
		r.in(db).From(start, func(_ K, value V) bool { return yield(value) })
	}
}

// Group visits the values from a key on, to the end of that key's group.
func (r reader[K, V]) Group(db *DB, start K) iter.Seq[V] {
	return func(yield func(V) bool) {
		r.in(db).From(start, func(key K, value V) bool { return key.SameGroup(start) && yield(value) })
	}
}

// GroupRows is Group with the keys.
func (r reader[K, V]) GroupRows(db *DB, start K) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		r.in(db).From(start, func(key K, value V) bool { return key.SameGroup(start) && yield(key, value) })
	}
}

// Rows visits all keys and values, in order.
func (r reader[K, V]) Rows(db *DB) iter.Seq2[K, V] {
	var least K
	return func(yield func(K, V) bool) { r.in(db).From(least, yield) }
}

// Index is an ordered map that is derived from tables. Its changes are neither logged nor stored.
type Index[K Key[K], V comparable] struct{ reader[K, V] }

// NewIndex adds an index to a schema.
func NewIndex[K Key[K], V comparable, O any](schema *Schema[O]) *Index[K, V] {
	index := &Index[K, V]{reader[K, V]{position: len(schema.indexes)}}
	schema.indexes = append(schema.indexes, index)
	return index
}

// Set gives a key a value. The zero value deletes the key.
func (x *Index[K, V]) Set(db *DB, key K, value V) { x.store(db, key, value) }

// Unset deletes a key only if it has the given value. Another object may have taken the key over in the same
// batch, and been replayed first.
func (x *Index[K, V]) Unset(db *DB, key K, value V) {
	if x.Get(db, key) == value {
		x.in(db).Delete(key)
	}
}
