// Package bplus is the ordered map beneath the registry: a B+ tree that is copied in constant time.
//
// A general B-tree calls a function for each comparison, and copies whole rows with each node that a
// commit touches. With a million tasks that was a fifth of a server's time. This one calls a function
// for each node, keeps keys apart from values, so that a copy which changes only values shares them, and
// lets a writer that works through neighbouring keys stay in their leaf.
package bplus

import "sync/atomic"

// Order is what the trees of one kind of key have in common.
type Order[K any] struct {
	// Search returns where a key is among sorted keys, or where it would be inserted.
	Search func(keys []K, key K) (at int, found bool)
	// Width is the number of entries at which a node splits, and at least 4.
	Width int
}

// Tree is for one goroutine at a time, even to read, unless it is frozen. A frozen tree must not be changed.
type Tree[K, V any] struct {
	order *Order[K]
	root  *node[K, V]
	size  int
	// owner marks the nodes that no other tree can reach. It is zero in a frozen tree.
	owner uint64
	// finger is the leaf that was last used, or nil.
	finger *node[K, V]
	// frozen is a copy, until the next change.
	frozen *Tree[K, V]
}

var owners atomic.Uint64

// New returns an empty tree.
func New[K, V any](order *Order[K]) *Tree[K, V] {
	return &Tree[K, V]{order: order, owner: owners.Add(1)}
}

// Freeze returns a copy that no later change shows in.
func (t *Tree[K, V]) Freeze() *Tree[K, V] {
	if t.owner == 0 {
		return t
	}
	if t.frozen == nil {
		t.frozen = &Tree[K, V]{order: t.order, root: t.root, size: t.size}
		t.owner = owners.Add(1)
	}
	return t.frozen
}

// Thaw returns a copy that can be changed.
func (t *Tree[K, V]) Thaw() *Tree[K, V] {
	return &Tree[K, V]{order: t.order, root: t.root, size: t.size, owner: owners.Add(1), frozen: t.Freeze()}
}

// Len returns the number of keys.
func (t *Tree[K, V]) Len() int { return t.size }

// Get returns a key's value, or the zero value.
func (t *Tree[K, V]) Get(key K) (value V) {
	if leaf, at, found := t.find(key); found {
		return leaf.values[at]
	}
	return value
}

// find returns the leaf that a key belongs in, which is nil in an empty tree, and its place there.
func (t *Tree[K, V]) find(key K) (leaf *node[K, V], at int, found bool) {
	if at, found, sure := t.atFinger(key); sure {
		return t.finger, at, found
	}
	leaf = t.root
	if leaf == nil {
		return nil, 0, false
	}
	for leaf.children != nil {
		leaf = leaf.children[t.branch(leaf, key)]
	}
	if t.owner != 0 {
		t.finger = leaf
	}
	at, found = t.order.Search(leaf.keys, key)
	return leaf, at, found
}

// atFinger is sure of a key's place only within the keys of the leaf. Beyond them it may be a neighbour's.
func (t *Tree[K, V]) atFinger(key K) (at int, found, sure bool) {
	if t.finger == nil {
		return 0, false, false
	}
	at, found = t.order.Search(t.finger.keys, key)
	return at, found, found || at > 0 && at < len(t.finger.keys)
}

// branch returns which child of an inner node a key belongs under.
func (t *Tree[K, V]) branch(n *node[K, V], key K) int {
	at, found := t.order.Search(n.keys[1:], key)
	if found {
		return at + 1
	}
	return at
}

// From visits the entries from a key on, until visit returns false. The tree must not be changed meanwhile.
func (t *Tree[K, V]) From(key K, visit func(K, V) bool) {
	if t.root != nil {
		t.from(t.root, key, visit)
	}
}

func (t *Tree[K, V]) from(n *node[K, V], key K, visit func(K, V) bool) bool {
	if n.children == nil {
		at, _ := t.order.Search(n.keys, key)
		return n.visit(at, visit)
	}
	at := t.branch(n, key)
	return t.from(n.children[at], key, visit) && n.visit(at+1, visit)
}
