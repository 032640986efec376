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
	reply *kit.Pending
	fail  func(error)
}

// ask is kit.Ask for actors that exist only in the server's present role. If the role changes, it fails early.
// A request that goes to the leader carries the call's caller.
func ask[T proto.Message](c call, to *actor.PID, request proto.Message, done func(T, *messages.Failure)) {
	g := c.gateway
	if to == g.Uplink {
		request = &plumbing.Envelope{Message: request, Caller: c.caller}
	}
	g.lastKey++
	id := g.lastKey
	finish := func(reply T, err error) {
		g.questions.Delete(id)
		if err != nil {
			done(reply, messages.AsFailure(err))
		} else {
			done(reply, nil)
		}
	}
	var none T
	reply := kit.Ask(c.Context, to, request, askTimeout, finish)
	g.questions.Set(id, question{reply, func(err error) { finish(none, err) }})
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
					q.fail(errLeaderChanged)
				}
			}
		})
	}
}

// submit sends an operation to the registrar, or on a follower to the replica.
func (g *gateway) submit(c call, op *plumbing.Operation, done func(*plumbing.Outcome)) {
	ask(c, g.source().PID, op, func(outcome *plumbing.Outcome, failure *messages.Failure) {
		if failure != nil {
			outcome = &plumbing.Outcome{Failure: failure}
		}
		done(outcome)
	})
}

// relay answers a call with another actor's answer.
func (g *gateway) relay(c call, to *actor.PID, request proto.Message) {
	ask(c, to, request, func(reply proto.Message, failure *messages.Failure) {
		if failure != nil {
			reply = failure
		}
		c.answer(reply)
	})
}

// leaders returns the address of one of the leader's actors. On a follower that is the link to the leader.
func (g *gateway) leaders(pid *actor.PID) *actor.PID {
	if g.leading {
		return pid
	}
	return g.Uplink
}

// compute answers a call with a response that takes too long to work out inside the actor. The function
// then runs in the actor, before the answer is sent.
func compute[T proto.Message](c call, label string, work func() (T, *messages.Failure), then func()) {
	kit.Go(c.Context, label, askTimeout, func(context.Context) (proto.Message, error) {
		response, failure := work()
		if failure != nil {
			return failure, nil
		}
		return response, nil
	}, func(reply proto.Message, err error) {
		then()
		if err != nil {
			reply = messages.AsFailure(err)
		}
		c.answer(reply)
	})
}
