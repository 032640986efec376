package gateway

import (
	"github.com/asynkron/protoactor-go/actor"
	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/meter"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/seal"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
)

// maxCalls bounds the requests in hand, and so what clients can add to any queue behind the gateway.
const maxCalls = 4096

const (
	invalid     = messages.FailureCode_FAILURE_CODE_INVALID
	overloaded  = messages.FailureCode_FAILURE_CODE_OVERLOADED
	unavailable = messages.FailureCode_FAILURE_CODE_UNAVAILABLE
)

// Config names the actors that the gateway works through. The parent says, with Serving, whether the
// leader's exist or the follower's.
type Config struct {
	// Name is the server's.
	Name string
	// Requests counts what it says to requests.
	Requests *meter.Requests

	Registry      registrar.Client
	Ballot, Nodes *actor.PID

	Replica registrar.Client
	Uplink  *actor.PID

	// SecretsKey seals secrets. It may be nil.
	SecretsKey *seal.Key
}

// New returns a gateway.
func New(config Config) kit.Actor { return &gateway{Config: config} }

type gateway struct {
	Config
	leading, following bool
	// linked is set while a follower has a link to the leader.
	linked bool
	// servers is the list as last seen, and serversAt the version at which it was new.
	servers   *messages.ListServersResponse
	serversAt uint64

	calls, idle, previews int
	// questions wait for other actors, and watches for a change. Both are in order of arrival.
	questions btree.Map[uint64, question]
	watches   btree.Map[uint64, *watch]
	arrivals  uint64
	// onlookers wait for the census that is being taken.
	onlookers []call

	subscriptions btree.Map[string, *subscription]
}

// call is a request in hand. It is answered exactly once.
type call struct {
	*kit.Context
	gateway *gateway
	sender  *actor.PID
	// caller is nil if the sender is trusted.
	caller *plumbing.Caller
}

func (c call) answer(reply proto.Message) {
	c.gateway.calls--
	failure, _ := reply.(*messages.Failure)
	c.gateway.Requests.Answered(failure)
	c.Send(c.sender, reply)
}

func (g *gateway) Start(c *kit.Context) { c.SendAs(c.Self(), c.Parent(), &plumbing.Resend{}) }

func (g *gateway) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Serving:
		if g.leading != message.Serving || g.following != message.Following {
			g.abandonQuestions(c)
		}
		g.leading, g.following = message.Serving, message.Following
		if g.leading || g.following {
			c.SendAs(c.Self(), g.source().PID, &plumbing.Subscribe{})
		}
	case *plumbing.Directory:
		g.linked = message.Leader != ""
		g.checkWatches()
	case *plumbing.Changes:
		g.checkWatches()
		g.publish(c, message)
	case *messages.SubscribeRequest:
		g.subscribe(c, message)
	case *messages.UnsubscribeRequest:
		g.unsubscribe(c.Sender())
	case *actor.Terminated:
		g.unsubscribe(message.Who)
	case *actor.DeadLetterResponse:
	default:
		g.serve(c, message)
	}
}

// source is where reads come from. Both have the same handle.
func (g *gateway) source() registrar.Client {
	if g.leading {
		return g.Registry
	}
	return g.Replica
}

// serve takes a request through the steps that its row in the table of methods calls for.
func (g *gateway) serve(context *kit.Context, message proto.Message) {
	request, caller := plumbing.OpenEnvelope(message)
	c := call{Context: context, gateway: g, sender: context.Sender(), caller: caller}
	g.calls++
	method := MethodOf(request.ProtoReflect().Descriptor())
	switch failure := g.check(method, caller, request); {
	case failure != nil:
		c.answer(failure)
	case method.leaderOnly && !g.leading:
		g.relay(c, g.Uplink, request)
	default:
		method.handle(g, c, request)
	}
}

// check returns the reason why a request is refused before it is handled or forwarded, or nil.
func (g *gateway) check(method *Method, caller *plumbing.Caller, request proto.Message) *messages.Failure {
	switch {
	case !g.leading && !g.following:
		return notServing()
	case g.calls > maxCalls:
		return messages.Failf(overloaded, "the server has %d requests in hand", maxCalls)
	// A message of another Go type can have the same name, as a dynamic one does.
	case method == nil || method.handle == nil || method.Request != request.ProtoReflect().Type():
		return messages.Failf(invalid, "%s is not a request", proto.MessageName(request))
	}
	if failure := method.Authorize(caller, request); failure != nil {
		return failure
	}
	if method.validate != nil {
		if err := method.validate(request); err != nil {
			return messages.Failf(invalid, "%v", err)
		}
	}
	return nil
}

func notServing() *messages.Failure {
	return messages.Failf(unavailable, "no quorum, or the server is starting: it has no registry to read")
}
