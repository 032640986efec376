// Package gateway is the one actor that clients talk to, from the API or from a program that embeds
// Troupe. It answers each request with its response or a Failure.
//
// It validates writes and hands them to the registrar. Before a read it has the registrar confirm its
// version, unless the caller will take a stale one.
package gateway

import (
	"crypto/sha256"
	"crypto/subtle"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
)

// maxCalls bounds the requests in hand, and so what clients can add to any queue behind the gateway.
const maxCalls = 4096

const (
	invalid     = messages.FailureCode_FAILURE_CODE_INVALID
	unavailable = messages.FailureCode_FAILURE_CODE_UNAVAILABLE
)

// Config names the leader's actors, which exist only while the gateway's parent says that it leads.
type Config struct {
	Registry      registrar.Client
	Ballot, Nodes *actor.PID
}

// New returns a gateway.
func New(config Config) kit.Actor { return &gateway{Config: config} }

type gateway struct {
	Config
	leading bool
	calls   int
	// watches holds the reads that wait for a change, in order of arrival.
	watches  btree.Map[uint64, *watch]
	arrivals uint64
}

// call is a request in hand. It is answered exactly once.
type call struct {
	*kit.Context
	gateway *gateway
	sender  *actor.PID
}

func (c call) answer(reply proto.Message) {
	c.gateway.calls--
	c.Send(c.sender, reply)
}

func (g *gateway) Start(c *kit.Context) { c.SendAs(c.Self(), c.Parent(), &messages.Resend{}) }

func (g *gateway) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *messages.Serving:
		if g.leading = message.Serving; g.leading {
			c.SendAs(c.Self(), g.Registry.PID, &messages.Subscribe{})
		}
	case *messages.Changes:
		g.checkWatches()
	case *actor.DeadLetterResponse:
	case *messages.AuthenticateRequest:
		c.Respond(g.authenticate(message))
	default:
		g.admit(c, message)
	}
}

func (g *gateway) admit(c *kit.Context, request proto.Message) {
	switch {
	case !g.leading:
		c.Respond(messages.Failf(unavailable, "the server has no leader at the moment"))
	case g.calls >= maxCalls:
		c.Respond(messages.Failf(messages.FailureCode_FAILURE_CODE_OVERLOADED, "the server has %d requests in hand", maxCalls))
	default:
		g.calls++
		g.serve(call{c, g, c.Sender()}, request)
	}
}

func (g *gateway) serve(c call, request proto.Message) {
	switch request := request.(type) {
	case *messages.ApplyRequest:
		g.write(c, request.Validate(), &messages.Operation{Kind: &messages.Operation_Apply{Apply: request}},
			func(o *messages.Outcome) proto.Message { return &messages.ApplyResponse{Changes: o.Changes} })
	case *messages.ActRequest:
		g.write(c, request.Validate(), &messages.Operation{Kind: &messages.Operation_Act{Act: request}},
			func(o *messages.Outcome) proto.Message { return &messages.ActResponse{Changes: o.Changes} })
	case *messages.RemovePoolRequest:
		g.write(c, request.Validate(), &messages.Operation{Kind: &messages.Operation_RemovePool{RemovePool: request}},
			func(*messages.Outcome) proto.Message { return &messages.RemovePoolResponse{} })
	case *messages.PutCredentialRequest:
		hash := sha256.Sum256(request.Secret)
		credential := &messages.Credential{Id: request.Id, SecretHash: hash[:]}
		g.write(c, request.Validate(), &messages.Operation{Kind: &messages.Operation_PutCredential{PutCredential: credential}},
			func(*messages.Outcome) proto.Message { return &messages.PutCredentialResponse{} })
	case *messages.ListServicesRequest:
		g.listServices(c, request)
	case *messages.ListTasksRequest:
		g.listTasks(c, request)
	case *messages.ListNodesRequest:
		g.listNodes(c, request)
	case *messages.ListPoolsRequest:
		g.listPools(c, request)
	case *messages.ListEventsRequest:
		g.listEvents(c, request)
	case *messages.GetQueuesRequest:
		g.getQueues(c)
	case *messages.LocateLogsRequest:
		g.locateLogs(c, request)
	case *messages.ReadLogsRequest:
		g.readLogs(c, request)
	default:
		c.answer(messages.Failf(invalid, "%s is not a request", request.ProtoReflect().Descriptor().FullName()))
	}
}

func (g *gateway) write(c call, problem error, op *messages.Operation, response func(*messages.Outcome) proto.Message) {
	if problem != nil {
		c.answer(messages.Failf(invalid, "%v", problem))
		return
	}
	g.Registry.Submit(c.Context, op, func(outcome *messages.Outcome) {
		if outcome.Failure != nil {
			c.answer(outcome.Failure)
		} else {
			c.answer(response(outcome))
		}
	})
}

func (g *gateway) authenticate(request *messages.AuthenticateRequest) proto.Message {
	snapshot := g.Registry.Snapshot()
	if snapshot == nil {
		return messages.Failf(unavailable, "the server is starting")
	}
	hash := sha256.Sum256(request.Secret)
	if subtle.ConstantTimeCompare(hash[:], snapshot.Credential(request.Id).GetSecretHash()) != 1 {
		return messages.Failf(messages.FailureCode_FAILURE_CODE_UNAUTHENTICATED, "the credential is not one of this cluster's")
	}
	return &messages.AuthenticateResponse{}
}
