package link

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
	// maxStateRequests bounds those of one node that the store works on at a time.
	maxStateRequests = 256
	stateTimeout     = 10 * time.Second
	// gatewayTimeout outlasts every deadline behind the gateway.
	gatewayTimeout = time.Minute
)

// actorsEnd is the leader's end of an actors link. It lives inside a serverEnd.
type actorsEnd struct {
	ServerConfig
	flow  *flow
	hello *plumbing.ActorsHello
	// trusted is set for an agent in the server's own process.
	trusted bool
	// heard is set by each frame, and cleared by each look for silence.
	heard bool

	shards        ownShards
	stateRequests int
	// subscribers is by call, and subscriptions counts those that there have been.
	subscribers   map[uint64]*actor.PID
	subscriptions int
}

func (s *serverEnd) admitActorsLink(c *kit.Context, hello *plumbing.ActorsHello) {
	trusted := s.peer.Key == ""
	if !trusted {
		hello.Node, hello.Key = s.peer.Node, s.peer.Key
	}
	end := &actorsEnd{
		ServerConfig: s.config, flow: s.flow, hello: hello, trusted: trusted, shards: ownShards{node: hello.Node},
		subscribers: make(map[uint64]*actor.PID),
	}
	if !end.checkNode(c) {
		return
	}
	s.actors = end
	s.flow.bulk = true
	s.pass(c, &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Welcome{Welcome: &plumbing.Welcome{
		Protocol: hello.Protocol,
	}}})
	c.SendAs(c.Self(), c.Parent(), &plumbing.ActorsHello{})
	end.closeWhenSilent(c)
}

// checkNode ends the link unless it is from the agent that was last admitted as its node.
func (e *actorsEnd) checkNode(c *kit.Context) bool {
	snapshot := e.Registry.Snapshot()
	failure := snapshot.CheckNode(e.hello.Node, e.hello.Key)
	node := snapshot.Provider(e.hello.Node).GetNode()
	if failure == nil && (node == nil || node.Process != e.hello.Process) {
		failure = messages.Failf(unavailable, "the leader has not admitted this agent")
	}
	if failure != nil {
		e.flow.sendFirst(c, e.flow.wrapped(failure))
		e.flow.close()
	}
	return failure == nil
}

func (e *actorsEnd) closeWhenSilent(c *kit.Context) {
	e.heard = false
	c.After(helloTimeout, func() {
		if e.heard {
			e.closeWhenSilent(c)
		} else {
			e.flow.close()
		}
	})
}

func (e *actorsEnd) handle(c *kit.Context, frame *plumbing.AgentFrame) {
	e.heard = true
	switch {
	case !e.checkNode(c):
	case frame.GetHeartbeat() != nil:
		e.flow.sendFirst(c, e.flow.wrapped(frame.GetHeartbeat()))
	case frame.GetActors() != nil:
		e.serve(c, frame.GetActors().Call, unpack(frame.GetActors()))
	}
}

func (e *actorsEnd) serve(c *kit.Context, call uint64, request proto.Message) {
	switch request := request.(type) {
	case *plumbing.WatchActors:
		c.SendAs(c.Self(), e.ActorRoutes, request)
	case *plumbing.CommitState:
		e.commit(c, call, request)
	case *plumbing.LoadState:
		e.load(c, call, request)
	case *plumbing.ListWakes:
		e.listWakes(c, call, request)
	case *plumbing.ReportActorUsage:
		request.Node = e.hello.Node
		kit.Ask(c, e.Usage, request, callTimeout, func(taken proto.Message, err error) {
			if err != nil {
				taken = messages.AsFailure(err)
			}
			e.send(c, call, taken)
		})
	case *plumbing.NotificationTaken:
		c.Send(e.subscribers[call], request)
	case *messages.UnsubscribeRequest:
		e.unsubscribe(c, call)
	case nil:
		e.send(c, call, unknownRequest())
	default:
		e.askGateway(c, call, request)
	}
}

// askGateway makes a request as the node, and with the rights of its token if it has one that is good.
func (e *actorsEnd) askGateway(c *kit.Context, call uint64, request proto.Message) {
	envelope := &plumbing.Envelope{Message: request}
	if !e.trusted {
		envelope.Caller = &plumbing.Caller{Role: messages.Role_ROLE_AGENT, Node: e.hello.Node}
	}
	if _, subscribes := request.(*messages.SubscribeRequest); subscribes {
		e.unsubscribe(c, call)
		e.subscribe(c, call, envelope)
		return
	}
	ask := func(tokenErr error) {
		kit.Ask(c, e.Gateway, envelope, gatewayTimeout, func(response proto.Message, err error) {
			switch {
			case err == nil:
				e.send(c, call, response)
			case tokenErr != nil && messages.AsFailure(err).Code == forbidden:
				e.send(c, call, messages.AsFailure(tokenErr))
			default:
				e.send(c, call, messages.AsFailure(err))
			}
		})
	}
	if e.trusted || e.hello.TokenId == "" {
		ask(nil)
		return
	}
	credential := &plumbing.AuthenticateRequest{Id: e.hello.TokenId, Secret: e.hello.TokenSecret}
	kit.Ask(c, e.Gateway, credential, gatewayTimeout, func(token *plumbing.AuthenticateResponse, err error) {
		if err == nil {
			envelope.Caller.Role, envelope.Caller.TokenId = token.Role, credential.Id
		}
		ask(err)
	})
}

// useStore answers a call with what the store makes of it. An error that may pass gets the code.
func (e *actorsEnd) useStore(
	c *kit.Context, call uint64, code messages.FailureCode, work func(context.Context) (proto.Message, error),
) {
	switch {
	case e.ActorState == nil:
		e.send(c, call, messages.Failf(conflict,
			"the leader's storage keeps no state of actors: give the servers an ActorState"))
		return
	case e.stateRequests >= maxStateRequests:
		e.send(c, call, messages.Failf(overloaded, "the store works on %d requests of this node", maxStateRequests))
		return
	}
	e.stateRequests++
	kit.Go(c, "actor state", stateTimeout, work, func(answer proto.Message, err error) {
		e.stateRequests--
		if failure, judged := errors.AsType[*messages.Failure](err); judged && !failure.Retryable() {
			answer = failure
		} else if err != nil {
			answer = messages.Failf(code, "%v", err)
		}
		e.send(c, call, answer)
	})
}

func (e *actorsEnd) send(c *kit.Context, call uint64, answer proto.Message) {
	e.sendFrame(c, answerFrame(call, answer))
}

func (e *actorsEnd) sendFrame(c *kit.Context, frame *plumbing.ActorsFrame) {
	e.flow.send(c, &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Actors{Actors: frame}})
}

func answerFrame(call uint64, answer proto.Message) *plumbing.ActorsFrame {
	frame := &plumbing.ActorsFrame{Call: call}
	if !pack(frame, answer) {
		pack(frame, messages.Failf(outcomeUnknown, "%T cannot be sent to a node", answer))
	}
	return frame
}
