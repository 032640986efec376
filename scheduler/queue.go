package scheduler

import (
	"cmp"
	"iter"

	"github.com/tidwall/btree"
)

// Rank is a place in a Queue. Sequence comes from a counter, never from a clock, so no two ranks are equal.
type Rank struct {
	Priority uint32
	Sequence uint64
}

// Compare is negative if this rank is served first: by higher priority, and then by lower sequence.
func (r Rank) Compare(other Rank) int {
	return cmp.Or(cmp.Compare(other.Priority, r.Priority), cmp.Compare(r.Sequence, other.Sequence))
}

// Queue keeps values in order of rank. There is no ageing: a lower priority waits for as long as a
// higher one is there.
type Queue[T any] struct {
	tree *btree.BTreeG[ranked[T]]
}

type ranked[T any] struct {
	rank  Rank
	value T
}

// NewQueue returns an empty queue.
func NewQueue[T any]() Queue[T] {
	less := func(a, b ranked[T]) bool { return a.rank.Compare(b.rank) < 0 }
	return Queue[T]{btree.NewBTreeGOptions(less, btree.Options{NoLocks: true})}
}

// Push adds a value, in place of any with the same rank.
func (q Queue[T]) Push(rank Rank, value T) { q.tree.Set(ranked[T]{rank, value}) }

// Remove takes out the value with that rank, if there is one.
func (q Queue[T]) Remove(rank Rank) { q.tree.Delete(ranked[T]{rank: rank}) }

// Peek returns the value that Pop would.
func (q Queue[T]) Peek() (T, bool) {
	first, ok := q.tree.Min()
	return first.value, ok
}

// Pop takes out the first value.
func (q Queue[T]) Pop() (T, bool) {
	first, ok := q.tree.PopMin()
	return first.value, ok
}

// Len returns how many values wait.
func (q Queue[T]) Len() int { return q.tree.Len() }

// All visits the values in order. The queue must not be changed meanwhile.
func (q Queue[T]) All() iter.Seq2[Rank, T] {
	return func(yield func(Rank, T) bool) {
		q.tree.Scan(func(r ranked[T]) bool { return yield(r.rank, r.value) })
	}
}
