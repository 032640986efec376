package registry

import (
	"cmp"
	"slices"
	"strings"

	"github.com/troupe/troupe/registrar/internal/bplus"
)

// A commit copies each node of a tree that it touches, so nodes are narrower where neighbouring rows seldom change
// together.
var (
	keyOrder  = &bplus.Order[key]{Search: searchKeys, Width: 32}
	nameOrder = &bplus.Order[name]{Search: searchNames, Width: 16}
)

// key is a key of up to three numbers. Those with the same first number are a group.
type key struct{ a, b, c uint64 }

func (key) Order() *bplus.Order[key] { return keyOrder }
func (k key) SameGroup(o key) bool   { return k.a == o.a }

func (k key) Compare(o key) int {
	return cmp.Or(cmp.Compare(k.a, o.a), cmp.Compare(k.b, o.b), cmp.Compare(k.c, o.c))
}

// searchKeys is written out, since a call for each comparison would be much of the cost of finding a task.
func searchKeys(keys []key, k key) (int, bool) {
	low, high := 0, len(keys)
	for low < high {
		middle := int(uint(low+high) / 2)
		if m := &keys[middle]; m.a < k.a || m.a == k.a && (m.b < k.b || m.b == k.b && m.c < k.c) {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low, low < len(keys) && keys[low] == k
}

// name is a key of up to two strings. Those with the same scope are a group.
type name struct{ scope, text string }

func (name) Order() *bplus.Order[name] { return nameOrder }
func (n name) SameGroup(o name) bool   { return n.scope == o.scope }

func (n name) Compare(o name) int {
	if n.scope != o.scope {
		return strings.Compare(n.scope, o.scope)
	}
	return strings.Compare(n.text, o.text)
}

func searchNames(names []name, n name) (int, bool) {
	return slices.BinarySearchFunc(names, n, name.Compare)
}
