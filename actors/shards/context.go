package shards

import (
	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/messages"
)

// context is what a user's actor is given with one message. It keeps replies for the host to send, and makes each
// continuation a turn.
type context struct {
	actor.Context
	activation *activation
	message    any
	// delivery is set if the message has come by name. Otherwise it may have a sender.
	delivery *delivery
	sender   *actor.PID
}

func (c *context) Message() any       { return c.message }
func (c *context) Actor() actor.Actor { return c.activation.actor }

func (c *context) Sender() *actor.PID {
	if c.delivery != nil && c.sender == nil {
		c.sender = c.delivery.replyPID()
	}
	return c.sender
}

func (c *context) Forward(to *actor.PID) { c.RequestWithCustomSender(to, c.message, c.Sender()) }

func (c *context) Respond(reply any) {
	t := c.activation.inTurn()
	switch {
	case c.delivery == nil && c.sender == nil:
		c.Context.Respond(reply)
	case c.delivery == nil:
		if original, ok := reply.(proto.Message); ok && c.activation.state != nil {
			// It waits for the store, and may be a part of the state, which the actor goes on changing.
			reply = proto.Clone(original)
		}
		t.localReplies = append(t.localReplies, localReply{c.sender, reply})
	case c.delivery != t.delivery:
		t.lateReplies = append(t.lateReplies, lateReply{c.delivery, outcomeOf(reply)})
	case !t.replied:
		t.replied = true
		_, refuses := reply.(error)
		if !c.delivery.wantsReply && !refuses {
			return
		}
		result := outcomeOf(reply)
		t.reply = result.reply
		if result.failure == nil {
			return
		}
		if !refuses && c.activation.state == nil {
			result = replyLost(result.failure.Message)
		}
		c.activation.Fail(result.failure)
	}
}

// outcomeOf encodes a reply. One that is an error is a refusal.
func outcomeOf(reply any) outcome {
	switch reply := reply.(type) {
	case *actor.DeadLetterResponse:
		return outcome{failure: named.Invalid("the actor passed the request on to one that does not exist")}
	case error:
		return outcome{failure: messages.Failf(refused, "%s", clean(reply.Error()))}
	case proto.Message:
		payload, failure := named.Pack(reply)
		if failure != nil {
			return outcome{failure: named.Invalid("the actor's reply cannot be sent: %s", failure.Message)}
		}
		return outcome{reply: payload}
	}
	return outcome{failure: named.Invalid("the actor replied with a %T, which is no protobuf message", reply)}
}

func (c *context) ReenterAfter(future *actor.Future, continuation func(any, error)) {
	a := c.activation
	a.continuations.Add(1)
	c.Context.ReenterAfter(future, func(result any, err error) {
		a.run(&turn{}, func() { continuation(result, err) })
		// The host has the turn by then, and so does not take the actor for idle.
		a.host.post(func(*host) { a.continuations.Add(-1) })
	})
}
