package shards

import (
	"sync"

	"github.com/asynkron/protoactor-go/actor"
)

// mailbox is an activation's. It behaves as Proto.Actor's unbounded one, which takes five times the memory while it
// is empty.
type mailbox struct {
	invoker    actor.MessageInvoker
	dispatcher actor.Dispatcher

	mu           sync.Mutex
	system, user fifo[any]
	userCount    int32
	// scheduled is set from the arrival of a message until none is left that may be handled.
	scheduled, suspended bool
}

func (m *mailbox) RegisterHandlers(invoker actor.MessageInvoker, dispatcher actor.Dispatcher) {
	m.invoker, m.dispatcher = invoker, dispatcher
}

func (*mailbox) Start() {}

func (m *mailbox) UserMessageCount() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return int(m.userCount)
}

func (m *mailbox) PostUserMessage(message any) {
	if batch, isBatch := actor.UnwrapEnvelopeMessage(message).(actor.MessageBatch); isBatch {
		for _, part := range batch.GetMessages() {
			m.PostUserMessage(part)
		}
	}
	m.post(&m.user, message)
}

func (m *mailbox) PostSystemMessage(message any) { m.post(&m.system, message) }

func (m *mailbox) post(queue *fifo[any], message any) {
	m.mu.Lock()
	queue.push(message)
	if queue == &m.user {
		m.userCount++
	}
	wasScheduled := m.scheduled
	m.scheduled = true
	m.mu.Unlock()
	if !wasScheduled {
		m.dispatcher.Schedule(m.run)
	}
}

func (m *mailbox) run() {
	for range m.dispatcher.Throughput() {
		message, isSystem, found := m.take()
		if !found {
			return
		}
		m.invoke(message, isSystem)
	}
	// The other actors have a turn first.
	m.dispatcher.Schedule(m.run)
}

// take returns the next message, or else notes that the mailbox is no longer scheduled.
func (m *mailbox) take() (message any, isSystem, found bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for !m.system.empty() {
		switch message := m.system.pop(); message.(type) {
		case *actor.SuspendMailbox:
			m.suspended = true
		case *actor.ResumeMailbox:
			m.suspended = false
		default:
			return message, true, true
		}
	}
	if m.suspended || m.user.empty() {
		m.scheduled = false
		return nil, false, false
	}
	m.userCount--
	return m.user.pop(), false, true
}

func (m *mailbox) invoke(message any, isSystem bool) {
	defer func() {
		if reason := recover(); reason != nil {
			m.invoker.EscalateFailure(reason, message)
		}
	}()
	if isSystem {
		m.invoker.InvokeSystemMessage(message)
	} else {
		m.invoker.InvokeUserMessage(message)
	}
}

// fifo is a queue that holds no memory while it is empty.
type fifo[T any] struct{ first, last *fifoEntry[T] }

type fifoEntry[T any] struct {
	value T
	next  *fifoEntry[T]
}

func (q *fifo[T]) empty() bool { return q.first == nil }

func (q *fifo[T]) push(value T) {
	entry := &fifoEntry[T]{value: value}
	if q.last == nil {
		q.first = entry
	} else {
		q.last.next = entry
	}
	q.last = entry
}

func (q *fifo[T]) pop() T {
	entry := q.first
	q.first = entry.next
	if q.first == nil {
		q.last = nil
	}
	return entry.value
}
