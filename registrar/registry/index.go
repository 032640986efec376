package registry

import (
	"iter"

	"github.com/tidwall/btree"
)

// degree keeps tree nodes small, since a commit copies each one that it touches.
const degree = 16

// key orders by its first number, then by the second and the third.
type key struct{ a, b, c uint64 }

func (k key) less(o key) bool {
	if k.a != o.a {
		return k.a < o.a
	}
	if k.b != o.b {
		return k.b < o.b
	}
	return k.c < o.c
}

// name orders by its scope, and then by its text.
type name struct{ scope, text string }

func (n name) less(o name) bool {
	if n.scope != o.scope {
		return n.scope < o.scope
	}
	return n.text < o.text
}

type row[K, V any] struct {
	key   K
	value V
}

// index is an ordered map that can be copied in constant time. A missing key has the zero value.
type index[K any, V comparable] struct {
	tree *btree.BTreeG[row[K, V]]
}

func numbered[V comparable]() index[key, V] {
	return newIndex(func(a, b row[key, V]) bool { return a.key.less(b.key) })
}

func named[V comparable]() index[name, V] {
	return newIndex(func(a, b row[name, V]) bool { return a.key.less(b.key) })
}

func newIndex[K any, V comparable](less func(a, b row[K, V]) bool) index[K, V] {
	return index[K, V]{btree.NewBTreeGOptions(less, btree.Options{Degree: degree, NoLocks: true})}
}

func (x index[K, V]) get(k K) V {
	found, _ := x.tree.Get(row[K, V]{key: k})
	return found.value
}

// set returns the value that it replaces. Setting the zero value deletes the key.
func (x index[K, V]) set(k K, value V) V {
	var zero V
	if value == zero {
		old, _ := x.tree.Delete(row[K, V]{key: k})
		return old.value
	}
	old, _ := x.tree.Set(row[K, V]{k, value})
	return old.value
}

// unset deletes the key only if it has that value. Another object may have taken the key over in
// the same batch, and been replayed first.
func (x index[K, V]) unset(k K, value V) {
	if x.get(k) == value {
		x.tree.Delete(row[K, V]{key: k})
	}
}

func (x index[K, V]) len() int { return x.tree.Len() }

func (x index[K, V]) first() V {
	found, _ := x.tree.Min()
	return found.value
}

// from visits the rows from a key on. The index must not be changed meanwhile.
func (x index[K, V]) from(k K) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		x.tree.Ascend(row[K, V]{key: k}, func(r row[K, V]) bool { return yield(r.key, r.value) })
	}
}

func (x index[K, V]) values() iter.Seq[V] {
	return func(yield func(V) bool) {
		x.tree.Scan(func(r row[K, V]) bool { return yield(r.value) })
	}
}

// freeze returns a copy for readers. Copying writes to the original, so only the writer may do it.
func (x index[K, V]) freeze() index[K, V] { return index[K, V]{x.tree.Copy()} }

// under visits the values from a key on, for as long as their first number is the same.
func under[V comparable](x index[key, V], start key) iter.Seq[V] {
	return func(yield func(V) bool) {
		for k, value := range x.from(start) {
			if k.a != start.a || !yield(value) {
				return
			}
		}
	}
}
