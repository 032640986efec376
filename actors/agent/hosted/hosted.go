// Package hosted describes the tasks that are actors of the host's own system.
//
// A host lists its kinds in supervisor.AgentConfig. For each task, an actor is made from the kind's
// Props. It receives *actor.Started and then *messages.ActorStart, and *messages.ActorStop when it is to
// stop. It reports by sending its parent one of these:
//
//	*messages.ActorDone       the task has succeeded
//	*messages.ActorFailed     the task has failed, as it also does if the actor panics or stops unasked
//	*messages.ActorHealthy    for a service that has a health check
//	*messages.ActorUnhealthy
//	*messages.ActorOutput     lines for `troupe logs`
//
// Proto.Actor never restarts it: that is up to the service's restart policy. A task ends once its actor
// and that actor's children have stopped. If they have not by the end of its grace, it ends all the
// same, and they are abandoned.
package hosted

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/internal/named"
)

// Kind is something that a node can run as an actor.
type Kind struct {
	// Name and Version are what a spec asks for. A spec without a version gets the last of that name
	// in the node's list.
	Name, Version string
	// Props must come from a producer or a function. A router can be the actor's child.
	Props *actor.Props
	// StopsItself lets the actor carry on after ActorStop, until it stops or the grace is over.
	// Otherwise it is stopped as soon as it has handled that message.
	StopsItself bool
	// HungAfter is how long a service's actor may stay in one message before its task fails. The default is a
	// minute, and a negative value is no limit. A job's actor never has one.
	HungAfter time.Duration
	// Named is set by troupe.Kinds, in place of Props.
	Named *named.Kind
}
