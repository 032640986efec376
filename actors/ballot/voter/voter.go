// Package voter lets a program that embeds Troupe have a say in whether a task may be placed.
package voter

import (
	"context"
	"time"

	"github.com/troupe/troupe/messages"
)

// Voter is asked about every new task, on the server that leads. Every server needs the same voters.
type Voter struct {
	// Name is shown with its reasons and grants, and names its state.
	Name string
	// Vote is called for one task at a time, outside any actor. It may block, but the new tasks of a
	// service have one second between them, after which ctx ends and the rest are asked about again.
	// A yes is taken back if the task cannot be placed yet, so the same task may come again.
	Vote func(ctx context.Context, ballot Ballot) Vote
}

// Ballot is a question. It is good only during the call, and its messages must not be changed.
type Ballot struct {
	Spec *messages.ServiceSpec
	Task *messages.Task
	// Holders counts the tasks that have a grant of this voter's: live ones, and those on their way to a node.
	// It leaves out the task that this one replaces, if that is to stop first.
	Holders func(grant string) int
	State   State
}

// State is a voter's own section of the registry. Changes are stored before the vote counts, and
// survive restarts and changes of leader. Others read and change it with messages.GetVoterStateRequest
// and messages.EditVoterStateRequest.
type State interface {
	// Get returns nil for a key that has no value.
	Get(key string) []byte
	// Put sets a value of up to 64 KiB, or with an empty one deletes the key.
	Put(key string, value []byte)
}

// Vote is an answer. Its zero value is a yes.
type Vote struct {
	// Grant goes with a yes. It is stored with the task and passed to it, until the task ends.
	Grant string
	// Wait holds the task back, and is the reason that users see. The voter is asked again when one of its
	// grants comes back, when its state or the service changes, and after Retry if that is set.
	Wait  string
	Retry time.Duration
	// No fails the task, and is the reason.
	No string
}
