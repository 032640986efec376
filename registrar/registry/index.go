package registry

import (
	"iter"

	"github.com/tidwall/btree"
)

// degree keeps tree nodes small, since a commit copies each one that it touches. They are smaller still
// where neighbouring rows seldom change together.
const degree, scatteredDegree = 16, 6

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
//
// It is an interface for the compiler's sake. A package that can reach a generic type through the
// fields of a Snapshot compiles all of its methods again, which for these trees takes ten seconds.
type index[K any, V comparable] interface {
	get(K) V
	// set returns the value that it replaces. Setting the zero value deletes the key.
	set(K, V) V
	// unset deletes the key only if it has that value. Another object may have taken the key over in
	// the same batch, and been replayed first.
	unset(K, V)
	len() int
	first() V
	// floor returns the last row up to a key.
	floor(K) (K, V)
	// from visits the rows from a key on. The index must not be changed meanwhile.
	from(K) iter.Seq2[K, V]
	values() iter.Seq[V]
	// freeze returns a copy that shares every node until one of the two changes it. Copying writes
	// to the original, to make it give up its claim on those nodes, so only the writer may do it. An
	// original that is shared with readers has no such claim, and is left alone.
	freeze(shared bool) index[K, V]
}

type ordering[K any, V comparable] struct {
	tree *btree.BTreeG[row[K, V]]
	// hint remembers the last path, since an operation works through neighbouring keys. Using it writes
	// to it, so only a writer's own index has one.
	hint *btree.PathHint
}

// numbered and named suit any value, and pointers best.
func numbered[V comparable]() index[key, V] { return boxed[key, V]{denseNumbered[any]()} }

func named[V comparable]() index[name, V] {
	return boxed[name, V]{newIndex(scatteredDegree, func(a, b row[name, any]) bool { return a.key.less(b.key) })}
}

// These keep values in the tree itself, which is smaller and quicker, and has it compiled once more.
func denseNumbered[V comparable]() index[key, V] {
	return newIndex(degree, func(a, b row[key, V]) bool { return a.key.less(b.key) })
}

func scattered[V comparable]() index[key, V] {
	return newIndex(scatteredDegree, func(a, b row[key, V]) bool { return a.key.less(b.key) })
}

func newIndex[K any, V comparable](degree int, less func(a, b row[K, V]) bool) index[K, V] {
	return ordering[K, V]{btree.NewBTreeGOptions(less, btree.Options{Degree: degree, NoLocks: true}), &btree.PathHint{}}
}

func (x ordering[K, V]) get(k K) V {
	found, _ := x.tree.GetHint(row[K, V]{key: k}, x.hint)
	return found.value
}

func (x ordering[K, V]) set(k K, value V) V {
	var zero V
	if value == zero {
		old, _ := x.tree.Delete(row[K, V]{key: k})
		return old.value
	}
	old, _ := x.tree.SetHint(row[K, V]{k, value}, x.hint)
	return old.value
}

func (x ordering[K, V]) unset(k K, value V) {
	if x.get(k) == value {
		x.tree.Delete(row[K, V]{key: k})
	}
}

func (x ordering[K, V]) len() int { return x.tree.Len() }

func (x ordering[K, V]) first() V {
	found, _ := x.tree.Min()
	return found.value
}

func (x ordering[K, V]) from(k K) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		x.tree.Ascend(row[K, V]{key: k}, func(r row[K, V]) bool { return yield(r.key, r.value) })
	}
}

func (x ordering[K, V]) values() iter.Seq[V] {
	return func(yield func(V) bool) {
		x.tree.Scan(func(r row[K, V]) bool { return yield(r.value) })
	}
}

func (x ordering[K, V]) floor(k K) (at K, value V) {
	x.tree.Descend(row[K, V]{key: k}, func(r row[K, V]) bool {
		at, value = r.key, r.value
		return false
	})
	return at, value
}

func (x ordering[K, V]) freeze(shared bool) index[K, V] {
	if shared {
		header := *x.tree
		return ordering[K, V]{header.Copy(), &btree.PathHint{}}
	}
	return ordering[K, V]{x.tree.Copy(), nil}
}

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
