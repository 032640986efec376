package named

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// Kind is a kind of package troupe, without its types.
type Kind struct {
	// NewState returns an empty state. It is nil for a kind that has none.
	NewState func(Activation) State
	// New makes the actor, once its state has been read. Both are called on that actor's own goroutine.
	New func(Activation, State) actor.Actor
	// IdleAfter and HungAfter are zero for their defaults.
	IdleAfter, HungAfter time.Duration
}

// State holds an actor's state, which that may replace.
type State interface {
	Current() proto.Message
}

// Activation is an actor from its start on some node until it is stopped there. Only that actor may use it.
type Activation interface {
	// Identity is that of an on-demand actor, or else its item or the number of its slot.
	Identity() string
	// Task is the shard, or the actor's own task.
	Task() *messages.ActorStart
	Courier() Courier
	Now() time.Time
	// Print adds to the output of the task.
	Print(text string)
	// Fail undoes what the message in hand has changed, and gives its caller the failure.
	Fail(*messages.Failure)

	// The rest is only for a kind that has state. What it changes is stored when the actor has handled its message.

	// SetReminder replaces the reminder of that name. One without a message deletes it.
	SetReminder(*plumbing.Reminder)
	// Send adds a message to the outbox.
	Send(to Target, message *plumbing.Payload)
}

// Host is a node's host of actors, as its actor driver sees it. It is safe for concurrent use.
type Host interface {
	// SetPrefix is called once, before any task starts, with what [messages.ActorID] takes.
	SetPrefix(prefix string)
	// Props are those of a task of the kind. Its actor stops itself after an ActorStop.
	Props(*Kind) *actor.Props
	// Unwrap is receiver middleware for the actor of any other task, to be run after the driver has decided to deliver
	// a message. It turns a call into the caller's own message. A call implements [actor.IgnoreDeadLetterLogging].
	Unwrap(next actor.ReceiverFunc) actor.ReceiverFunc
	// Abandoned says that a task has ended although its actor has not stopped, so that its watchers have heard nothing.
	// It does not block.
	Abandoned(task *actor.PID)
}
