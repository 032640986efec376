package kit

import (
	"cmp"
	"maps"
	"path"
	"slices"

	"github.com/troupe/troupe/messages"
)

const (
	// Of more than wholeFamily siblings of one kind, only the most notable few are listed.
	wholeFamily = 16
	notableFew  = 8
)

// Describe describes the tree. It sends no message, and takes time in proportion to the number of actors.
func (t *Tree) Describe() *messages.SupervisionTree {
	c := census{tree: &messages.SupervisionTree{}, kinds: make(map[string]*messages.ActorTotals)}
	c.visit(&t.ground, "", true)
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

// DescribeTree describes the actor's whole tree, as Tree.Census does. It may be called from any goroutine.
func (c *Context) DescribeTree() *messages.SupervisionTree { return c.tree.Describe() }

type census struct {
	tree  *messages.SupervisionTree
	kinds map[string]*messages.ActorTotals
}

// reading is an actor's vitals at one moment.
type reading struct {
	box                         *mailbox
	depth, restarts, restarting uint32
	handled                     uint64
}

func read(box *mailbox) reading {
	// The count follows the push, so for a moment it can be below zero.
	r := reading{box: box, depth: uint32(max(box.UserMessageCount(), 0)), restarts: box.restarts.Load(), handled: box.handled.Load()}
	if box.restarting.Load() {
		r.restarting = 1
	}
	return r
}

func (r reading) addTo(totals *messages.ActorTotals) {
	totals.Count++
	totals.Mailbox += uint64(r.depth)
	totals.DeepestMailbox = max(totals.DeepestMailbox, r.depth)
	totals.Restarts += uint64(r.restarts)
	totals.Handled += r.handled
	totals.Restarting += r.restarting
}

func byNote(a, b reading) int {
	if order := cmp.Or(cmp.Compare(b.restarting, a.restarting), cmp.Compare(b.restarts, a.restarts),
		cmp.Compare(b.depth, a.depth), cmp.Compare(b.handled, a.handled)); order != 0 {
		return order
	}
	return byNumber(a, b)
}

// byNumber orders the names of one kind.
func byNumber(a, b reading) int {
	return cmp.Or(cmp.Compare(len(a.box.name), len(b.box.name)), cmp.Compare(a.box.name, b.box.name))
}

// family is the siblings of one kind.
type family struct {
	totals, overall *messages.ActorTotals
	// notable has the first wholeFamily of them, by note.
	notable []reading
}

func (f *family) add(r reading) {
	r.addTo(f.totals)
	r.addTo(f.overall)
	if len(f.notable) == wholeFamily {
		if byNote(r, f.notable[wholeFamily-1]) > 0 {
			return
		}
		f.notable = f.notable[:wholeFamily-1]
	}
	place, _ := slices.BinarySearchFunc(f.notable, r, byNote)
	f.notable = slices.Insert(f.notable, place, r)
}

func (c *census) totalsOf(kind string) *messages.ActorTotals {
	if c.kinds[kind] == nil {
		c.kinds[kind] = &messages.ActorTotals{Kind: kind}
	}
	return c.kinds[kind]
}

// visit counts all that is below an actor, and lists what is notable if the actor is listed itself.
func (c *census) visit(parent *mailbox, at string, listed bool) {
	children := parent.offspring()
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
		if child.children.Load() != nil && !slices.Contains(shown, child) {
			c.visit(child, "", false)
		}
	}
}

func (c *census) list(f *family, parent string) (shown []*mailbox) {
	if f.totals.Count > wholeFamily {
		f.notable = f.notable[:notableFew]
		c.tree.Families = append(c.tree.Families, &messages.ActorFamily{Parent: parent, Totals: f.totals})
	}
	slices.SortFunc(f.notable, byNumber)
	for _, r := range f.notable {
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
