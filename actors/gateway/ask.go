package gateway

import (
	"context"
	"errors"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	// askTimeout outlasts the deadlines of whichever actor is asked.
	askTimeout = 40 * time.Second
	// stopGrace is how long actors that are stopping get to answer, before their questions are failed.
	stopGrace = 50 * time.Millisecond
)

var errLeaderChanged = errors.New("the leader changed")

// question is a request that one of the leader's or the follower's actors has yet to answer.
type question struct {
	reply  *kit.Pending
	finish func(proto.Message, error)
}

// ask is kit.Ask for actors that exist only in the server's present role, and fails early if the role changes. It
// passes done the reply or a Failure. A request that goes to the leader carries the call's caller.
func (g *gateway) ask(c call, to *actor.PID, request proto.Message, done func(proto.Message)) {
	if to == g.Uplink {
		request = &plumbing.Envelope{Message: request, Caller: c.caller}
	}
	g.lastKey++
	key := g.lastKey
	finish := func(reply proto.Message, err error) {
		g.questions.Delete(key)
		if err != nil {
			reply = messages.AsFailure(err)
		}
		done(reply)
	}
	g.questions.Set(key, question{kit.Ask(c.Context, to, request, askTimeout, finish), finish})
}

// abandonQuestions fails the open questions after a change of role. An actor that stops drops its mailbox without
// answering, so callers would otherwise wait for their deadlines just when they should try again.
func (g *gateway) abandonQuestions(c *kit.Context) {
	asked := g.questions.Values()
	if len(asked) > 0 {
		c.After(stopGrace, func() {
			for _, q := range asked {
				if q.reply.Waiting() {
					q.reply.Cancel()
					q.finish(nil, errLeaderChanged)
				}
			}
		})
	}
}

// submit sends an operation to the registrar, or on a follower to the replica.
func (g *gateway) submit(c call, op *plumbing.Operation, done func(*plumbing.Outcome)) {
	g.ask(c, g.source().PID, op, func(reply proto.Message) {
		if failure, failed := reply.(*messages.Failure); failed {
			reply = &plumbing.Outcome{Failure: failure}
		}
		done(reply.(*plumbing.Outcome))
	})
}

// store submits an operation, and answers the call with its failure or with the response that respond makes.
func (g *gateway) store(c call, op *plumbing.Operation, respond func(*plumbing.Outcome) proto.Message) {
	g.submit(c, op, func(outcome *plumbing.Outcome) {
		if outcome.Failure != nil {
			c.answer(outcome.Failure)
		} else {
			c.answer(respond(outcome))
		}
	})
}

// leaderActor returns the address of one of the leader's actors. On a follower that is the link to the leader.
func (g *gateway) leaderActor(pid *actor.PID) *actor.PID {
	if g.leading {
		return pid
	}
	return g.Uplink
}

// compute makes a response that takes too long to work out inside the actor, and passes it to done.
func compute(c call, label string, work func() proto.Message, done func(proto.Message)) {
	run := func(context.Context) (proto.Message, error) { return work(), nil }
	kit.Go(c.Context, label, askTimeout, run, func(reply proto.Message, err error) {
		if err != nil {
			reply = messages.AsFailure(err)
		}
		done(reply)
	})
}
