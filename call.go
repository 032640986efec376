package troupe

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

// Actors are those of one service. Each has a name: its identity if the service is on demand, and otherwise its item or
// the number of its slot. The actor of a service with one slot also answers to "".
//
// The messages from one node to one actor keep their order, and wait while that actor starts or moves.
type Actors struct {
	courier            named.Courier
	namespace, service string
}

func (a Actors) target(name string) named.Target {
	return named.Target{Namespace: a.namespace, Service: a.service, Name: name}
}

func (a Actors) check(name string) *messages.Failure {
	if a.courier == nil {
		return named.Invalid("these Actors are the zero value: get them from Cluster.Actors")
	}
	if err := cmp.Or(validate.Name(a.service), validate.Name(a.namespace)); err != nil {
		return named.Invalid("%v", err)
	}
	return named.CheckName("the name of an actor", name)
}

// Option changes one call.
type Option func(*named.Call)

// RequestID makes a call safe to make again, from any node and after any failure. For an hour, an actor with state
// gives its first reply to each later request with that ID, and does not handle that. The empty ID is none.
//
// Without an ID, a call still takes effect once however often Troupe has to try it.
func RequestID(id string) Option {
	return func(call *named.Call) {
		if id != "" {
			call.Key = named.KeyOf(id, named.KeepRequestID)
		}
	}
}

// Timeout bounds a call. The default is the context's deadline, or else 30 s. No call waits for more than ten minutes.
func Timeout(timeout time.Duration) Option {
	return func(call *named.Call) { call.Timeout = timeout }
}

func pack(message proto.Message) (*plumbing.Payload, *messages.Failure) {
	if message != nil && !message.ProtoReflect().IsValid() {
		return nil, named.Invalid("a message cannot be a nil %T", message)
	}
	return named.Pack(message)
}

func (a Actors) newCall(name string, message proto.Message, options []Option) (named.Call, *messages.Failure) {
	payload, failure := pack(message)
	call := named.Call{Target: a.target(name), Message: payload}
	for _, option := range options {
		call = withOption(call, option)
	}
	return call, cmp.Or(failure, a.check(name))
}

// withOption works on a copy, so that a call without options stays off the heap.
func withOption(call named.Call, option Option) named.Call {
	option(&call)
	return call
}

// Request gives an actor a message, and returns its reply. It blocks, so an actor uses [Ask] instead.
//
// After an error, [MayHaveTakenEffect] says whether the actor may have acted on the message.
func Request[R proto.Message](
	ctx context.Context, to Actors, name string, message proto.Message, options ...Option,
) (R, error) {
	call, failure := to.newCall(name, message, options)
	call.WantsReply = true
	result := named.Result{Failure: failure}
	if failure == nil {
		result = to.courier.Do(ctx, call)
	}
	return replyOf[R](result, ctx.Err)
}

// Send gives an actor a message that needs no reply. It returns once the actor has handled it, and what that changed is
// stored. It blocks, so an actor uses [Tell] or [State.Send] instead.
func Send(ctx context.Context, to Actors, name string, message proto.Message, options ...Option) error {
	call, failure := to.newCall(name, message, options)
	if failure == nil {
		failure = to.courier.Do(ctx, call).Failure
	}
	return errorOf(failure, ctx.Err)
}

// Ask is [Request] for an actor, any at all. It returns at once, and the actor goes on with other messages. Later, then
// runs inside the actor, where c.Respond still answers the message that was in hand.
//
// The message leaves at once, whether or not the asker's own changes come to be stored. To change two actors together,
// use [State.Send].
func Ask[R proto.Message](
	c actor.Context, to Actors, name string, message proto.Message, then func(R, error), options ...Option,
) {
	call, failure := to.newCall(name, message, options)
	call.WantsReply = true
	to.submit(c, call, failure, func(result named.Result) { then(replyOf[R](result, nil)) })
}

// Tell is to [Send] what [Ask] is to [Request]. If then is nil, a failure is written to the actor system's log.
func Tell(c actor.Context, to Actors, name string, message proto.Message, then func(error), options ...Option) {
	call, failure := to.newCall(name, message, options)
	to.submit(c, call, failure, func(result named.Result) {
		err := errorOf(result.Failure, nil)
		if then != nil {
			then(err)
		} else if err != nil {
			c.Logger().Warn("a message by name has failed", "to", call.String(), "error", err)
		}
	})
}

// submit has then run inside the actor, with the call's result or else the failure to make it.
func (a Actors) submit(c actor.Context, call named.Call, failure *messages.Failure, then func(named.Result)) {
	// A future is the only way back into an actor. The courier keeps the time, so this one has no timer.
	const noTimeout = -1
	system := c.ActorSystem()
	future := actor.NewFuture(system, noTimeout)
	c.ReenterAfter(future, func(result any, _ error) { then(result.(named.Result)) })
	done := func(result named.Result) { system.Root.Send(future.PID(), result) }
	if failure != nil {
		done(named.Result{Failure: failure})
	} else {
		a.courier.Submit(call, done)
	}
}

func replyOf[R proto.Message](result named.Result, contextErr func() error) (reply R, _ error) {
	if result.Failure != nil {
		return reply, errorOf(result.Failure, contextErr)
	}
	decoded, failure := named.Unpack(result.Reply, "this program")
	if failure != nil {
		return reply, handledBut(failure.Message)
	}
	typed, matches := decoded.(R)
	if !matches {
		return reply, handledBut(fmt.Sprintf("its reply is a %s, and not a %T", result.Reply.Type, reply))
	}
	return typed, nil
}
