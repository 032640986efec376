package bplus

import "slices"

// node is a leaf, with a value for each key, or an inner node, with a child for each. None is empty.
// In an inner node a key is no more than any under its child, and more than all under the child before.
// The first key of an inner node means nothing.
type node[K, V any] struct {
	keys   []K
	values []V
	below  []*node[K, V]
	owner  uint64
	// borrowed is set while the keys are those of the node that this one is a copy of.
	borrowed bool
}

// visit goes through the entries, or through all that is under the children, from a position on.
func (n *node[K, V]) visit(from int, visit func(K, V) bool) bool {
	for at := from; at < len(n.values); at++ {
		if !visit(n.keys[at], n.values[at]) {
			return false
		}
	}
	for at := from; at < len(n.below); at++ {
		if !n.below[at].visit(0, visit) {
			return false
		}
	}
	return true
}

// ownedBy returns the node if it may be changed, or else a copy with room for one more entry.
func (n *node[K, V]) ownedBy(owner uint64) *node[K, V] {
	if n.owner == owner {
		return n
	}
	return &node[K, V]{keys: n.keys, values: spacious(n.values), below: spacious(n.below), owner: owner, borrowed: true}
}

// ownKeys comes before any change to the keys.
func (n *node[K, V]) ownKeys() {
	if n.borrowed {
		n.keys, n.borrowed = spacious(n.keys), false
	}
}

// splitAfter moves the upper entries to a new node. If the last to come was the highest, more are likely
// to follow it, and so most stay where they are.
func (n *node[K, V]) splitAfter(inserted int) *node[K, V] {
	size := len(n.keys)
	keep := size / 2
	if inserted == size-1 {
		keep = size - max(size/8, 2)
	}
	upper := &node[K, V]{owner: n.owner}
	n.keys, upper.keys = divide(n.keys, keep)
	n.values, upper.values = divide(n.values, keep)
	n.below, upper.below = divide(n.below, keep)
	return upper
}

// absorb appends the entries of the next node, whose key in their parent is given.
func (n *node[K, V]) absorb(key K, next *node[K, V]) {
	joint := len(n.keys)
	n.keys, n.borrowed = slices.Concat(n.keys, next.keys), false
	n.values, n.below = append(n.values, next.values...), append(n.below, next.below...)
	if n.below != nil {
		n.keys[joint] = key
	}
}

func (n *node[K, V]) remove(at int) {
	n.ownKeys()
	n.keys = slices.Delete(n.keys, at, at+1)
	if n.below == nil {
		n.values = slices.Delete(n.values, at, at+1)
	} else {
		n.below = slices.Delete(n.below, at, at+1)
	}
}

// spacious copies a list, with room for one more. Nil stays nil.
func spacious[T any](list []T) []T {
	if list == nil {
		return nil
	}
	roomy := make([]T, len(list)+1)
	copy(roomy, list)
	return roomy[:len(list)]
}

func divide[T any](list []T, keep int) (lower, upper []T) {
	if list == nil {
		return nil, nil
	}
	upper = spacious(list[keep:])
	clear(list[keep:])
	return list[:keep], upper
}

// insert lets no list grow beyond the width of a node.
func insert[T any](list []T, at int, entry T, width int) []T {
	if len(list) == cap(list) {
		list = append(make([]T, 0, min(4*len(list), width)), list...)
	}
	list = list[:len(list)+1]
	copy(list[at+1:], list[at:])
	list[at] = entry
	return list
}
