package kit

import (
	"cmp"
	"maps"
	"path"
	"slices"

	"github.com/troupe/troupe/messages"
)

const (
	// If an actor has more than maxListed children of one kind, only the first listedOfMany of them by interest are
	// listed, and the others are added up.
	maxListed    = 16
	listedOfMany = 8
)

// Describe lists the tree's actors. It sends no message, and takes time in proportion to the number of actors.
func (t *Tree) Describe() *messages.SupervisionTree {
	c := describer{tree: &messages.SupervisionTree{}, kinds: make(map[string]*messages.ActorTotals)}
	c.visit(&t.rootMailbox, "", true)
	t.mu.Lock()
	defer t.mu.Unlock()
	for kind := range t.restarts {
		c.totalsOf(kind)
	}
	for _, kind := range slices.Sorted(maps.Keys(c.kinds)) {
		c.kinds[kind].Restarts = t.restarts[kind]
		c.tree.Kinds = append(c.tree.Kinds, c.kinds[kind])
	}
	return c.tree
}

// DescribeTree is Tree.Describe for the actor's whole tree. It may be called from any goroutine.
func (c *Context) DescribeTree() *messages.SupervisionTree { return c.tree.Describe() }

type describer struct {
	tree  *messages.SupervisionTree
	kinds map[string]*messages.ActorTotals
}

// sample is an actor's stats at one moment.
type sample struct {
	box                         *mailbox
	depth, restarts, restarting uint32
	handled                     uint64
}

func read(box *mailbox) sample {
	// The mailbox counts a message after it has queued it, so for a moment the count can be below zero.
	depth := uint32(max(box.UserMessageCount(), 0))
	r := sample{box: box, depth: depth, restarts: box.restarts.Load(), handled: box.handled.Load()}
	if box.restarting.Load() {
		r.restarting = 1
	}
	return r
}

func (r sample) addTo(totals *messages.ActorTotals) {
	totals.Count++
	totals.Mailbox += uint64(r.depth)
	totals.DeepestMailbox = max(totals.DeepestMailbox, r.depth)
	totals.Restarts += uint64(r.restarts)
	totals.Handled += r.handled
	totals.Restarting += r.restarting
}

// byInterest puts first the actors that are failing, then those that are behind, and then the busy ones.
func byInterest(a, b sample) int {
	order := cmp.Or(cmp.Compare(b.restarting, a.restarting), cmp.Compare(b.restarts, a.restarts),
		cmp.Compare(b.depth, a.depth), cmp.Compare(b.handled, a.handled))
	if order != 0 {
		return order
	}
	return byNumber(a, b)
}

// byNumber orders the names of one kind.
func byNumber(a, b sample) int {
	return cmp.Or(cmp.Compare(len(a.box.name), len(b.box.name)), cmp.Compare(a.box.name, b.box.name))
}

// family is the siblings of one kind.
type family struct {
	totals, overall *messages.ActorTotals
	// top has the first maxListed of them, by interest.
	top []sample
}

func (f *family) add(r sample) {
	r.addTo(f.totals)
	r.addTo(f.overall)
	if len(f.top) == maxListed {
		if byInterest(r, f.top[maxListed-1]) > 0 {
			return
		}
		f.top = f.top[:maxListed-1]
	}
	index, _ := slices.BinarySearchFunc(f.top, r, byInterest)
	f.top = slices.Insert(f.top, index, r)
}

func (c *describer) totalsOf(kind string) *messages.ActorTotals {
	if c.kinds[kind] == nil {
		c.kinds[kind] = &messages.ActorTotals{Kind: kind}
	}
	return c.kinds[kind]
}

// visit counts all that is below an actor, and lists its children if it is listed itself.
func (c *describer) visit(parent *mailbox, at string, listed bool) {
	children := parent.listChildren()
	if len(children) == 0 {
		return
	}
	families := make(map[string]*family)
	for _, child := range children {
		kind := child.kind()
		f := families[kind]
		if f == nil {
			f = &family{totals: &messages.ActorTotals{Kind: kind}, overall: c.totalsOf(kind)}
			families[kind] = f
		}
		f.add(read(child))
	}
	var shown []*mailbox
	if listed {
		for _, kind := range slices.Sorted(maps.Keys(families)) {
			shown = append(shown, c.list(families[kind], at)...)
		}
	}
	for _, child := range children {
		if !slices.Contains(shown, child) {
			c.visit(child, "", false)
		}
	}
}

func (c *describer) list(f *family, parent string) (shown []*mailbox) {
	if f.totals.Count > maxListed {
		f.top = f.top[:listedOfMany]
		c.tree.Families = append(c.tree.Families, &messages.ActorFamily{Parent: parent, Totals: f.totals})
	}
	slices.SortFunc(f.top, byNumber)
	for _, r := range f.top {
		info := &messages.ActorInfo{
			Path: path.Join(parent, r.box.name), Name: r.box.name, Parent: parent, Kind: f.totals.Kind,
			Mailbox: r.depth, Restarts: r.restarts, Handled: r.handled, Restarting: r.restarting > 0,
		}
		c.tree.Actors = append(c.tree.Actors, info)
		c.visit(r.box, info.Path, true)
		shown = append(shown, r.box)
	}
	return shown
}
