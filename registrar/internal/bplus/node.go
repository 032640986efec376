package bplus

import "slices"

// node is a leaf, with a value for each key, or an inner node, with a child for each. None is empty.
// In an inner node a key is no more than any under its child, and more than all under the child before.
// The first key of an inner node means nothing.
type node[K, V any] struct {
	keys     []K
	values   []V
	children []*node[K, V]
	owner    uint64
	// sharesKeys is set while the keys are those of the node that this one is a copy of.
	sharesKeys bool
}

// visit goes through the entries, or through all that is under the children, from a position on.
func (n *node[K, V]) visit(from int, visit func(K, V) bool) bool {
	for at := from; at < len(n.values); at++ {
		if !visit(n.keys[at], n.values[at]) {
			return false
		}
	}
	for at := from; at < len(n.children); at++ {
		if !n.children[at].visit(0, visit) {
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
	return &node[K, V]{
		keys: n.keys, values: copyWithRoom(n.values), children: copyWithRoom(n.children), owner: owner,
		sharesKeys: true,
	}
}

// ownKeys comes before any change to the keys.
func (n *node[K, V]) ownKeys() {
	if n.sharesKeys {
		n.keys, n.sharesKeys = copyWithRoom(n.keys), false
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
	n.children, upper.children = divide(n.children, keep)
	return upper
}

// appendNode appends the entries of the next node, whose key in their parent is given.
func (n *node[K, V]) appendNode(key K, next *node[K, V]) {
	joint := len(n.keys)
	n.keys, n.sharesKeys = slices.Concat(n.keys, next.keys), false
	n.values, n.children = append(n.values, next.values...), append(n.children, next.children...)
	if n.children != nil {
		n.keys[joint] = key
	}
}

func (n *node[K, V]) remove(at int) {
	n.ownKeys()
	n.keys = slices.Delete(n.keys, at, at+1)
	if n.children == nil {
		n.values = slices.Delete(n.values, at, at+1)
	} else {
		n.children = slices.Delete(n.children, at, at+1)
	}
}

// copyWithRoom copies a list, with room for one more. Nil stays nil.
func copyWithRoom[T any](list []T) []T {
	if list == nil {
		return nil
	}
	copied := make([]T, len(list)+1)
	copy(copied, list)
	return copied[:len(list)]
}

func divide[T any](list []T, keep int) (lower, upper []T) {
	if list == nil {
		return nil, nil
	}
	upper = copyWithRoom(list[keep:])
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
