package registry

import "iter"

// boxed lets indexes of many types share one tree's code. The compiler makes a copy of that for each
// type of row, at about a second each.
type boxed[K any, V comparable] struct{ rows index[K, any] }

func box[V comparable](value V) any {
	var zero V
	if value == zero {
		return nil
	}
	return value
}

func unbox[V any](stored any) V {
	value, _ := stored.(V)
	return value
}

func (x boxed[K, V]) get(k K) V          { return unbox[V](x.rows.get(k)) }
func (x boxed[K, V]) set(k K, value V) V { return unbox[V](x.rows.set(k, box(value))) }
func (x boxed[K, V]) unset(k K, value V) { x.rows.unset(k, box(value)) }
func (x boxed[K, V]) len() int           { return x.rows.len() }
func (x boxed[K, V]) first() V           { return unbox[V](x.rows.first()) }

func (x boxed[K, V]) floor(k K) (K, V) {
	at, stored := x.rows.floor(k)
	return at, unbox[V](stored)
}

func (x boxed[K, V]) from(k K) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		x.rows.from(k)(func(at K, stored any) bool { return yield(at, unbox[V](stored)) })
	}
}

func (x boxed[K, V]) values() iter.Seq[V] {
	return func(yield func(V) bool) {
		x.rows.values()(func(stored any) bool { return yield(unbox[V](stored)) })
	}
}

func (x boxed[K, V]) freeze(shared bool) index[K, V] { return boxed[K, V]{x.rows.freeze(shared)} }
