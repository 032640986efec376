// Package gateway is the one actor that clients talk to, from the API or from a program that embeds
// Troupe. It answers each request with its response or a Failure.
//
// It validates writes and hands them to the registrar, or on a follower to the leader. Before a read it
// has the registrar or the replica confirm its version, unless the caller will take a stale one.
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
		g.admit(c, message)
	}
}

// source is where reads come from. Both have the same handle.
func (g *gateway) source() registrar.Client {
	if g.leading {
		return g.Registry
	}
	return g.Replica
}

func (g *gateway) admit(c *kit.Context, request proto.Message) {
	g.calls++
	switch inHand := (call{c, g, c.Sender()}); {
	case !g.leading && !g.following:
		inHand.answer(notServing())
	case g.calls > maxCalls:
		inHand.answer(messages.Failf(messages.FailureCode_FAILURE_CODE_OVERLOADED, "the server has %d requests in hand", maxCalls))
	default:
		g.serve(inHand, request)
	}
}

func (g *gateway) serve(c call, request proto.Message) {
	switch request := request.(type) {
	case *messages.SetSecretRequest:
		g.setSecret(c, request)
	case *messages.StartExecRequest:
		g.startExec(c, request)
	case *plumbing.AuthenticateRequest:
		g.authenticate(c, request)
	case *plumbing.CheckPeerRequest:
		g.checkPeer(c, request)
	case *messages.StepExecRequest:
		g.stepExec(c, request)
	case *messages.ListSecretsRequest:
		g.listSecrets(c, request)
	case *messages.ListTokensRequest:
		g.listTokens(c)
	case *messages.ListServersRequest:
		g.listServers(c, request)
	case *plumbing.Explain:
		g.relay(c, g.leaders(g.Ballot), request)
	case *messages.ListServicesRequest:
		g.listServices(c, request)
	case *messages.WhyRequest:
		g.why(c, request)
	case *messages.PreviewRequest:
		g.preview(c, request)
	case *messages.ListTasksRequest:
		g.listTasks(c, request)
	case *messages.ListNodesRequest:
		g.listNodes(c, request)
	case *messages.GetNodeMapRequest:
		g.getNodeMap(c, request)
	case *messages.GetOverviewRequest:
		g.getOverview(c, request)
	case *messages.ListVolumesRequest:
		g.listVolumes(c, request)
	case *messages.ListPoolsRequest:
		g.listPools(c, request)
	case *messages.ListEndpointsRequest:
		g.listEndpoints(c, request)
	case *messages.ListEventsRequest:
		g.listEvents(c, request)
	case *messages.GetVoterStateRequest:
		g.getVoterState(c, request)
	case *messages.GetQueuesRequest:
		g.getQueues(c)
	case *messages.GetTreeRequest:
		g.getTree(c, request)
	case *plumbing.LocateLogsRequest:
		g.locateLogs(c, request)
	case *plumbing.ReadLogsRequest:
		g.readLogs(c, request)
	default:
		g.write(c, request)
	}
}

func notServing() *messages.Failure {
	return messages.Failf(unavailable, "no quorum, or the server is starting: it has no registry to read")
}

func notARequest(message proto.Message) *messages.Failure {
	return messages.Failf(invalid, "%s is not a request", message.ProtoReflect().Descriptor().FullName())
}
