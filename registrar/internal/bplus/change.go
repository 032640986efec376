package bplus

// Set gives a key a value, and returns the one that it had.
func (t *Tree[K, V]) Set(key K, value V) (old V) {
	t.touch()
	if leaf := t.finger; leaf != nil && leaf.owner == t.owner {
		if at, found, sure := t.atFinger(key); found || sure && len(leaf.keys)+1 < t.order.Width {
			return t.put(leaf, at, found, key, value)
		}
	}
	if t.root == nil {
		t.root, t.size = &node[K, V]{keys: []K{key}, values: []V{value}, owner: t.owner}, 1
		return old
	}
	t.root = t.root.ownedBy(t.owner)
	old, upper := t.set(t.root, key, value)
	if upper != nil {
		var nothing K
		t.root = &node[K, V]{keys: []K{nothing, upper.keys[0]}, children: []*node[K, V]{t.root, upper}, owner: t.owner}
	}
	return old
}

// touch comes before any change. One to a frozen tree would show in snapshots that others are reading.
func (t *Tree[K, V]) touch() {
	if t.owner == 0 {
		panic("bplus: a frozen tree cannot be changed")
	}
	t.frozen = nil
}

// set works under a node that the tree owns. If that splits, upper is its new neighbour.
func (t *Tree[K, V]) set(n *node[K, V], key K, value V) (old V, upper *node[K, V]) {
	var at int
	if n.children == nil {
		var found bool
		at, found = t.order.Search(n.keys, key)
		t.finger, old = n, t.put(n, at, found, key, value)
	} else {
		at = t.branch(n, key)
		old, upper = t.set(t.child(n, at), key, value)
		if upper == nil {
			return old, nil
		}
		at++
		n.ownKeys()
		n.keys, n.children = insert(n.keys, at, upper.keys[0], t.order.Width), insert(n.children, at, upper,
			t.order.Width)
	}
	if len(n.keys) < t.order.Width {
		return old, nil
	}
	return old, n.splitAfter(at)
}

// child returns a child that may be changed.
func (t *Tree[K, V]) child(n *node[K, V], at int) *node[K, V] {
	if n.children[at].owner != t.owner {
		n.children[at] = n.children[at].ownedBy(t.owner)
	}
	return n.children[at]
}

func (t *Tree[K, V]) put(leaf *node[K, V], at int, found bool, key K, value V) (old V) {
	if found {
		old, leaf.values[at] = leaf.values[at], value
		return old
	}
	t.size++
	leaf.ownKeys()
	leaf.keys, leaf.values = insert(leaf.keys, at, key, t.order.Width), insert(leaf.values, at, value, t.order.Width)
	return old
}

// Delete removes a key, and returns the value that it had.
func (t *Tree[K, V]) Delete(key K) (old V) {
	leaf, at, found := t.find(key)
	if !found {
		return old
	}
	old = leaf.values[at]
	t.touch()
	t.size--
	if leaf.owner == t.owner && !t.underfull(len(leaf.keys)-1) {
		leaf.remove(at)
		return old
	}
	t.root, t.finger = t.root.ownedBy(t.owner), nil
	t.delete(t.root, key)
	for len(t.root.children) == 1 {
		t.root = t.root.children[0]
	}
	if t.size == 0 {
		t.root = nil
	}
	return old
}

// delete removes a key that is under a node which the tree owns, and may leave that node empty.
func (t *Tree[K, V]) delete(n *node[K, V], key K) {
	if n.children == nil {
		at, _ := t.order.Search(n.keys, key)
		n.remove(at)
		return
	}
	at := t.branch(n, key)
	child := t.child(n, at)
	t.delete(child, key)
	switch {
	case len(child.keys) == 0:
		n.remove(at)
	case t.underfull(len(child.keys)) && !t.merge(n, at):
		t.merge(n, at-1)
	}
}

// underfull reports whether a node of so many entries should join a neighbour, if one has room.
func (t *Tree[K, V]) underfull(entries int) bool { return entries <= t.order.Width/4 }

// merge joins a child and the next, if both exist and one node can hold them.
func (t *Tree[K, V]) merge(n *node[K, V], at int) bool {
	if at < 0 || at+1 >= len(n.children) || len(n.children[at].keys)+len(n.children[at+1].keys) >= t.order.Width {
		return false
	}
	t.child(n, at).appendNode(n.keys[at+1], n.children[at+1])
	n.remove(at + 1)
	return true
}
