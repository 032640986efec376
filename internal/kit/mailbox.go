package kit

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"
)

// mailbox holds back what is sent to an actor while it is being spawned. Proto.Actor publishes the
// name first, and a message in that moment would panic its sender or come before the actor's start.
// Our actors address each other by path, and so do send then.
type mailbox struct {
	actor.Mailbox
	actorStats
	open atomic.Bool

	mu   sync.Mutex
	held []func()
}

func newMailbox(name string) *mailbox {
	return &mailbox{Mailbox: actor.Unbounded()(), actorStats: actorStats{name: name}}
}

func (m *mailbox) PostUserMessage(message any) {
	if m.open.Load() {
		m.Mailbox.PostUserMessage(message)
		return
	}
	m.onceOpen(func() { m.Mailbox.PostUserMessage(message) })
}

func (m *mailbox) PostSystemMessage(message any) {
	if _, first := message.(*actor.Started); first || m.open.Load() {
		m.Mailbox.PostSystemMessage(message)
		return
	}
	m.onceOpen(func() { m.Mailbox.PostSystemMessage(message) })
}

func (m *mailbox) onceOpen(post func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.open.Load() {
		post()
	} else {
		m.held = append(m.held, post)
	}
}

// Start is the last step of a spawn.
func (m *mailbox) Start() {
	m.Mailbox.Start()
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, post := range m.held {
		post()
	}
	m.held = nil
	m.open.Store(true)
}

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
