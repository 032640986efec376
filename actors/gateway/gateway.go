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

// maxActive bounds the active requests, and with them what clients can add to any queue behind the gateway.
const maxActive = 4096

// maxMessageBytes keeps a message well below the 4 MB that Proto.Actor's remote can carry.
const maxMessageBytes = 1 << 20

const (
	invalid     = messages.FailureCode_FAILURE_CODE_INVALID
	conflict    = messages.FailureCode_FAILURE_CODE_CONFLICT
	overloaded  = messages.FailureCode_FAILURE_CODE_OVERLOADED
	unavailable = messages.FailureCode_FAILURE_CODE_UNAVAILABLE
)

// Config names the actors that the gateway works through. Only the leader's or the follower's exist at
// a time, and the parent says which with a Serving message.
type Config struct {
	// Name is the server's.
	Name string
	// Requests counts the gateway's answers.
	Requests *meter.Requests

	// These are the leader's.
	Registry             registrar.Client
	Ballot, Nodes, Usage *actor.PID

	// These are the follower's. Replica has the same Handle as Registry.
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
	// servers is the list of servers as last seen, and serversAt the version at which it last changed.
	servers   *messages.ListServersResponse
	serversAt uint64

	// Each call that has not been answered counts as active, or as waiting while it waits for a change or for output.
	active, waiting int
	previews        int
	// largeReads counts the requests for output that may return much.
	largeReads int
	// questions wait for other actors, and watches for a change. Both are keyed in the order of their arrival.
	questions btree.Map[uint64, question]
	watches   btree.Map[uint64, *watch]
	lastKey   uint64
	// treeCalls wait for the description of the supervision tree that is being made.
	treeCalls []call

	subscriptions btree.Map[string, *subscription]
}

// call is a request that is being served. It is answered exactly once.
type call struct {
	*kit.Context
	gateway *gateway
	sender  *actor.PID
	// caller is nil if the sender is trusted.
	caller *plumbing.Caller
}

func (c call) answer(reply proto.Message) {
	c.gateway.active--
	failure, _ := reply.(*messages.Failure)
	c.gateway.Requests.Answered(failure)
	c.Send(c.sender, reply)
}

func (g *gateway) Start(c *kit.Context) { c.SendAs(c.Self(), c.Parent(), &plumbing.Resend{}) }

func (g *gateway) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Serving:
		if g.leading != message.Leading || g.following != message.Following {
			g.abandonQuestions(c)
		}
		g.leading, g.following = message.Leading, message.Following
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
		g.subscribe(c, message, false)
	case *plumbing.Envelope:
		// Only an agent's actors link brings a subscription in an envelope, and any node may read status.
		if request, subscribes := message.Message.(*messages.SubscribeRequest); subscribes {
			g.subscribe(c, request, true)
		} else {
			g.serve(c, message)
		}
	case *messages.UnsubscribeRequest:
		g.unsubscribe(c.Sender())
	case *actor.Terminated:
		g.unsubscribe(message.Who)
	case *actor.DeadLetterResponse:
	default:
		g.serve(c, message)
	}
}

// source returns the registrar on the leader, and the replica on a follower.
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
	g.active++
	method := MethodOf(request.ProtoReflect().Descriptor())
	switch failure := g.check(method, caller, request); {
	case failure != nil:
		c.answer(failure)
	case method.leaderOnly && !g.leading:
		g.ask(c, g.Uplink, request, c.answer)
	default:
		method.handle(g, c, request)
	}
}

// check returns the reason why a request is refused before it is handled or forwarded, or nil.
func (g *gateway) check(method *Method, caller *plumbing.Caller, request proto.Message) *messages.Failure {
	switch {
	case !g.leading && !g.following:
		return notServing()
	case g.active > maxActive:
		return messages.Failf(overloaded, "the server has %d requests in hand", maxActive)
	// A message of another Go type can have the same name, as a dynamic one does.
	case method == nil || method.handle == nil || method.Request != request.ProtoReflect().Type():
		return messages.Failf(invalid, "%s is not a request", proto.MessageName(request))
	}
	if failure := g.authorize(method, caller, request); failure != nil {
		return failure
	}
	if method.validate != nil {
		if err := method.validate(request); err != nil {
			return messages.Failf(invalid, "%v", err)
		}
	}
	if apply, ok := request.(*messages.ApplyRequest); ok && !g.leading {
		// An outdated leader would store the request without what it does not know.
		return g.Registry.Snapshot().CheckLevel(apply)
	}
	return nil
}

func notServing() *messages.Failure {
	return messages.Failf(unavailable, "no quorum, or the server is starting: it has no registry to read")
}
