package kit

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// actorStats is what anyone may read about an actor at any time, even about one that is stuck. It is kept with the
// mailbox, which lasts through restarts.
type actorStats struct {
	name     string
	handled  atomic.Uint64
	restarts atomic.Uint32
	// restarting is set from a failure until the next start.
	restarting atomic.Bool

	// parent is nil for the root of a tree.
	parent        *mailbox
	childrenMutex sync.Mutex
	children      map[*mailbox]struct{}
}

// addChild is called before the child runs.
func (m *mailbox) addChild(child *mailbox) {
	m.childrenMutex.Lock()
	defer m.childrenMutex.Unlock()
	if m.children == nil {
		m.children = make(map[*mailbox]struct{})
	}
	m.children[child] = struct{}{}
	child.parent = m
}

func (m *mailbox) removeFromParent() {
	m.parent.childrenMutex.Lock()
	defer m.parent.childrenMutex.Unlock()
	delete(m.parent.children, m)
}

// listChildren returns them in no order. It is a copy, so that a reader holds up no spawn.
func (m *mailbox) listChildren() []*mailbox {
	m.childrenMutex.Lock()
	defer m.childrenMutex.Unlock()
	return slices.AppendSeq(make([]*mailbox, 0, len(m.children)), maps.Keys(m.children))
}

// kind is the name without the numbers at its end.
func (s *actorStats) kind() string {
	kind := s.name
	for {
		stem := strings.TrimRight(kind, "0123456789")
		rest, numbered := strings.CutSuffix(stem, "-")
		if !numbered || stem == kind {
			return kind
		}
		kind = rest
	}
}

func (t *Tree) countRestart(box *mailbox) {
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
