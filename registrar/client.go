package registrar

import (
	"errors"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// submitTimeout outlasts the time in which a registrar stores a batch or aborts.
const submitTimeout = storeTimeout + 10*time.Second

// Client is how an actor reads a registry and asks for changes to it.
type Client struct {
	PID    *actor.PID
	Handle *registry.Handle
}

// Snapshot returns the latest committed snapshot. It may be ahead of the Changes in the mailbox.
func (r Client) Snapshot() *registry.Snapshot { return r.Handle.Snapshot() }

// Submit sends an operation, and calls done with its outcome, which is a failure if none comes.
func (r Client) Submit(c *kit.Context, op *plumbing.Operation, done func(*plumbing.Outcome)) *kit.Pending {
	return kit.Ask(c, r.PID, op, submitTimeout, func(outcome *plumbing.Outcome, err error) {
		if err != nil {
			code := messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN
			if errors.Is(err, kit.ErrGone) {
				code = messages.FailureCode_FAILURE_CODE_UNAVAILABLE
			}
			outcome = &plumbing.Outcome{Failure: messages.Failf(code, "the registrar: %v", err)}
		}
		done(outcome)
	})
}

// Subscriber keeps something that is built from a registry and then kept up with its changes.
type Subscriber interface {
	// Rebuild starts again from a snapshot.
	Rebuild(c *kit.Context, snapshot *registry.Snapshot)
	// Update takes in what one commit did.
	Update(c *kit.Context, changes *plumbing.Changes)
}

// Feed shows a Subscriber each commit once, and has it rebuild across any gap.
type Feed struct {
	client     Client
	subscriber Subscriber
	version    uint64
}

// Subscribe subscribes the actor to a registrar that has recovered, and builds the subscriber.
func (r Client) Subscribe(c *kit.Context, subscriber Subscriber) *Feed {
	c.SendAs(c.Self(), r.PID, &plumbing.Subscribe{})
	f := &Feed{client: r, subscriber: subscriber}
	f.Rebuild(c)
	return f
}

// Rebuild builds the subscriber again from the latest snapshot.
func (f *Feed) Rebuild(c *kit.Context) {
	snapshot := f.client.Snapshot()
	f.version = snapshot.Version()
	f.subscriber.Rebuild(c, snapshot)
}

// Deliver handles the Changes that the actor receives.
func (f *Feed) Deliver(c *kit.Context, changes *plumbing.Changes) {
	switch {
	case changes.To <= f.version:
	case changes.From > f.version:
		f.Rebuild(c)
	default:
		f.version = changes.To
		f.subscriber.Update(c, changes)
	}
}
