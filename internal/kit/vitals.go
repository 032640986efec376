package kit

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// vitals is what anyone may read of an actor at any time, even of one that is stuck. It is kept with the
// mailbox, which lasts through restarts.
type vitals struct {
	name string
	// siblings is where the actor is listed, and place where in there. Their mutex guards place.
	siblings *brood
	children atomic.Pointer[brood]
	handled  atomic.Uint64
	place    int32
	restarts atomic.Uint32
	// restarting is set from a failure until the next start.
	restarting atomic.Bool
}

// brood is an actor's children, in no order.
type brood struct {
	mu      sync.Mutex
	members []*mailbox
}

// adopt is called by the parent alone, and before the child runs.
func (v *vitals) adopt(child *mailbox) {
	b := v.children.Load()
	if b == nil {
		b = &brood{}
		v.children.Store(b)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	child.siblings, child.place = b, int32(len(b.members))
	b.members = append(b.members, child)
}

func (v *vitals) leave() {
	b := v.siblings
	if b == nil {
		return
	}
	v.siblings = nil
	b.mu.Lock()
	defer b.mu.Unlock()
	last := len(b.members) - 1
	b.members[last].place, b.members[v.place] = v.place, b.members[last]
	b.members[last] = nil
	b.members = b.members[:last]
}

// offspring returns a copy, so that a reader holds up no spawn.
func (v *vitals) offspring() []*mailbox {
	b := v.children.Load()
	if b == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.members)
}

// kind is the name without the numbers at its end.
func (v *vitals) kind() string {
	kind := v.name
	for {
		end := len(kind)
		for end > 0 && '0' <= kind[end-1] && kind[end-1] <= '9' {
			end--
		}
		rest, numbered := strings.CutSuffix(kind[:end], "-")
		if !numbered || end == len(kind) {
			return kind
		}
		kind = rest
	}
}

func (t *Tree) noteStart(box *mailbox) {
	if !box.restarting.Swap(false) {
		return
	}
	box.restarts.Add(1)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.restarts == nil {
		t.restarts = make(map[string]uint64)
	}
	t.restarts[box.kind()]++
}
