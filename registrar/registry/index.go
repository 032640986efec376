package registry

import (
	"iter"
	"strings"

	"github.com/troupe/troupe/registrar/internal/bplus"
)

// A commit copies each node that it touches, so nodes are narrow where neighbouring rows seldom change together.
var (
	neighbouring = &bplus.Order[key]{Search: searchKeys, Width: 32}
	byName       = &bplus.Order[name]{Search: searchNames, Width: 16}
)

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

func searchKeys(keys []key, k key) (int, bool) {
	low, high := 0, len(keys)
	for low < high {
		if middle := int(uint(low+high) / 2); keys[middle].less(k) {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low, low < len(keys) && keys[low] == k
}

// name orders by its scope, and then by its text.
type name struct{ scope, text string }

func (n name) less(o name) bool { return n.compare(o) < 0 }

func (n name) compare(o name) int {
	if n.scope != o.scope {
		return strings.Compare(n.scope, o.scope)
	}
	return strings.Compare(n.text, o.text)
}

func searchNames(names []name, n name) (int, bool) {
	low, high := 0, len(names)
	for low < high {
		middle := int(uint(low+high) / 2)
		switch order := names[middle].compare(n); {
		case order == 0:
			return middle, true
		case order < 0:
			low = middle + 1
		default:
			high = middle
		}
	}
	return low, false
}

// index is an ordered map that can be copied in constant time. A missing key has the zero value.
//
// It is an interface for the compiler's sake. A package that can reach a generic type through the
// fields of a Snapshot compiles all of its methods again.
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
	// freeze returns a copy for readers, or with thaw one that may be changed. Only the writer may copy
	// its own index.
	freeze(thaw bool) index[K, V]
}

type ordering[K any, V comparable] struct{ tree *bplus.Tree[K, V] }

func numbered[V comparable]() index[key, V] { return ordering[key, V]{bplus.New[key, V](neighbouring)} }

func named[V comparable]() index[name, V] { return ordering[name, V]{bplus.New[name, V](byName)} }

func (x ordering[K, V]) get(k K) V        { return x.tree.Get(k) }
func (x ordering[K, V]) len() int         { return x.tree.Len() }
func (x ordering[K, V]) first() V         { return x.tree.First() }
func (x ordering[K, V]) floor(k K) (K, V) { return x.tree.Floor(k) }

func (x ordering[K, V]) set(k K, value V) V {
	var zero V
	if value == zero {
		return x.tree.Delete(k)
	}
	return x.tree.Set(k, value)
}

func (x ordering[K, V]) unset(k K, value V) {
	if x.get(k) == value {
		x.tree.Delete(k)
	}
}

func (x ordering[K, V]) from(k K) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) { x.tree.From(k, yield) }
}

// values relies on the zero key being the least.
func (x ordering[K, V]) values() iter.Seq[V] {
	return func(yield func(V) bool) {
		var least K
		x.tree.From(least, func(_ K, value V) bool { return yield(value) })
	}
}

func (x ordering[K, V]) freeze(thaw bool) index[K, V] {
	if thaw {
		return ordering[K, V]{x.tree.Thaw()}
	}
	return ordering[K, V]{x.tree.Freeze()}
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
