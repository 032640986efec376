package troupe

import (
	"cmp"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// minPeriod is the shortest period of a reminder. Each firing is a write to the store.
const minPeriod = 100 * time.Millisecond

// Self is what an actor knows of itself.
type Self struct{ activation named.Activation }

// Identity is the name by which the actor is called: its identity if it is on demand, and otherwise its item or the
// number of its slot.
func (s *Self) Identity() string { return s.activation.Identity() }

// Task has the actor's service and node, and the service's config and variables. It must not be changed.
func (s *Self) Task() *messages.ActorStart { return s.activation.Task() }

// Now is the time, which under troupetest is the test's own.
func (s *Self) Now() time.Time { return s.activation.Now() }

// Actors are those of a service in the actor's own namespace.
func (s *Self) Actors(service string) Actors {
	return Actors{courier: s.activation.Courier(), namespace: s.Task().Namespace, service: service}
}

// Printf adds a line to what `troupe logs` shows of the service.
func (s *Self) Printf(format string, args ...any) { s.activation.Print(fmt.Sprintf(format, args...)) }

// State is an actor's durable state. Only that actor may use it, and only while it handles a message or runs a
// continuation.
//
// All that the actor changes with one message is stored together, before its reply is sent: its Value, its reminders
// and what it sends with Send. If it panics, or responds with an error, none of that is. If a method here is given what
// it cannot store, the message fails in the same way.
type State[S proto.Message] struct {
	Self
	// Value is the actor's to change. An empty one takes no room in the store.
	Value S
}

// stateHolder keeps the method that the host needs out of the API.
type stateHolder[S proto.Message] State[S]

func (s *stateHolder[S]) Current() proto.Message {
	if value := s.Value.ProtoReflect(); !value.IsValid() {
		s.Value = value.New().Interface().(S)
	}
	return s.Value
}

// Send gives another actor a message that takes effect exactly once, if that actor has state. The message is stored
// with this actor's own changes, and is tried until it has been handled without a panic or an error. Messages to one
// actor keep their order. An actor without state gets it at least once.
func (s *State[S]) Send(to Actors, name string, message proto.Message) {
	payload, failure := pack(message)
	if failure = cmp.Or(failure, to.check(name)); failure == nil && name == "" {
		failure = named.Invalid("State.Send needs the name of an actor: that of a singleton is 0")
	}
	if failure != nil {
		s.activation.Fail(failure)
		return
	}
	s.activation.Send(to.target(name), payload)
}

// Remind has the actor get a message after some time, even if it has been stopped or moved by then. It replaces any
// reminder of the same name.
func (s *State[S]) Remind(name string, after time.Duration, message proto.Message) {
	s.remind(name, after, 0, message)
}

// RemindEvery is Remind at the end of each period. Times that are missed, as while the cluster is down, count as one.
func (s *State[S]) RemindEvery(name string, period time.Duration, message proto.Message) {
	if period < minPeriod {
		s.activation.Fail(named.Invalid("the period of a reminder must be at least %v, and not %v", minPeriod, period))
		return
	}
	s.remind(name, period, period, message)
}

func (s *State[S]) remind(name string, after, every time.Duration, message proto.Message) {
	payload, failure := pack(message)
	if failure = cmp.Or(failure, named.CheckName("the name of a reminder", name)); failure != nil {
		s.activation.Fail(failure)
		return
	}
	// It is rounded up, so that it never fires early.
	at := s.Now().Add(max(after, 0)).Add(time.Millisecond - 1).UnixMilli()
	reminder := &plumbing.Reminder{Name: name, At: at, EveryMillis: every.Milliseconds(), Message: payload}
	s.activation.SetReminder(reminder)
}

// CancelReminder does nothing if the actor has none of that name.
func (s *State[S]) CancelReminder(name string) {
	s.activation.SetReminder(&plumbing.Reminder{Name: name})
}
