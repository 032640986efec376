package kit

import (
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
