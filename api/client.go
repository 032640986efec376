package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/messagesconnect"
)

const (
	defaultPatience       = 5 * time.Second
	defaultLeaderPatience = 10 * time.Second
)

// ClientConfig says how to reach a cluster.
type ClientConfig struct {
	// Servers are addresses, as host:port. If there are none, those in the token are used.
	Servers []string
	// Token is the credential. It also tells the cluster's servers from any others.
	Token string
	// Patience is how long a call keeps trying while no server answers. Default five seconds.
	Patience time.Duration
	// LeaderPatience is how long a call keeps trying while servers answer that they cannot serve it,
	// as they do without a leader. Default ten seconds.
	LeaderPatience time.Duration
}

// Client calls a cluster's API. It is safe for concurrent use.
//
// A call goes to the server that answered last, and is tried again on each in turn if it fails in a
// way that may pass. That goes on until its context ends, or the client's patience does. A write
// without a request ID is given one, so it is applied once however often it is sent.
//
// Every error is a *connect.Error. Its code is Unavailable if no server could serve the call, and
// Unauthenticated if the servers refuse the token or the token does not trust them. If the cluster
// refused the request, errors.As finds the *messages.Failure.
type Client struct {
	transport *http.Transport
	servers   []*server

	patience, leaderPatience time.Duration
	// preferred is the index of the server that answered last.
	preferred atomic.Int64
}

var _ messagesconnect.TroupeServiceClient = (*Client)(nil)

// NewClient checks the config and returns a client, which connects when it is first used.
func NewClient(config ClientConfig) (*Client, error) {
	token, err := pki.ParseToken(config.Token)
	if err != nil {
		return nil, err
	}
	addresses := config.Servers
	if len(addresses) == 0 {
		addresses = token.Servers
	}
	if len(addresses) == 0 {
		return nil, errors.New("the token names no server: give the address of one")
	}
	transport, upgrader := newTransports(token.CA)
	client := &Client{
		transport:      transport,
		patience:       cmp.Or(config.Patience, defaultPatience),
		leaderPatience: cmp.Or(config.LeaderPatience, defaultLeaderPatience),
	}
	for _, address := range addresses {
		server, err := newServer(address, config.Token, transport, upgrader)
		if err != nil {
			return nil, err
		}
		client.servers = append(client.servers, server)
	}
	return client, nil
}

// Close releases the client's connections. Calls in progress are ended by their contexts, not by it.
func (c *Client) Close() {
	c.transport.CloseIdleConnections()
	for _, server := range c.servers {
		server.stub.lines.closeIdle()
	}
}

// newRequestID begins with the time, so that the receipts of one commit lie together in the registry's index.
func newRequestID() string { return strconv.FormatInt(time.Now().UnixMilli(), 36) + rand.Text() }

// identified returns a write with a request ID: the same one if it has one, or else a shallow copy.
func identified[Request proto.Message](request Request) Request {
	if original := request.ProtoReflect(); original.Has(original.Descriptor().Fields().ByName("request_id")) {
		return request
	}
	return withField(request, "request_id", protoreflect.ValueOfString(newRequestID()))
}

// withField returns a shallow copy of a request, with one field set.
func withField[Request proto.Message](request Request, name protoreflect.Name, value protoreflect.Value) Request {
	original := request.ProtoReflect()
	duplicate := original.New()
	original.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		duplicate.Set(field, value)
		return true
	})
	duplicate.SetUnknown(original.GetUnknown())
	duplicate.Set(original.Descriptor().Fields().ByName(name), value)
	return duplicate.Interface().(Request)
}

// Apply stores pools and services, all or none.
func (c *Client) Apply(ctx context.Context, request *messages.ApplyRequest) (*messages.ApplyResponse, error) {
	return call(ctx, c, stub.Apply, identified(request))
}

// Preview says what an Apply would change and where its tasks would go, and stores nothing.
func (c *Client) Preview(ctx context.Context, request *messages.PreviewRequest) (*messages.PreviewResponse, error) {
	return call(ctx, c, stub.Preview, request)
}

// Act scales, starts, loads, stops, restarts, reruns, rebalances or removes services, all or none.
func (c *Client) Act(ctx context.Context, request *messages.ActRequest) (*messages.ActResponse, error) {
	return call(ctx, c, stub.Act, identified(request))
}

// RemovePool removes a pool that no service claims.
func (c *Client) RemovePool(ctx context.Context, request *messages.RemovePoolRequest) (*messages.RemovePoolResponse, error) {
	return call(ctx, c, stub.RemovePool, identified(request))
}

// ListServices returns the status of services, and can wait for a change.
func (c *Client) ListServices(ctx context.Context, request *messages.ListServicesRequest) (*messages.ListServicesResponse, error) {
	return call(ctx, c, stub.ListServices, request)
}

// Why accounts for every voter and every node, as a service's next task would find them.
func (c *Client) Why(ctx context.Context, request *messages.WhyRequest) (*messages.WhyResponse, error) {
	return call(ctx, c, stub.Why, request)
}

// ListTasks returns a page of tasks, live and from the history.
func (c *Client) ListTasks(ctx context.Context, request *messages.ListTasksRequest) (*messages.ListTasksResponse, error) {
	return call(ctx, c, stub.ListTasks, request)
}

// ListNodes returns a page of nodes.
func (c *Client) ListNodes(ctx context.Context, request *messages.ListNodesRequest) (*messages.ListNodesResponse, error) {
	return call(ctx, c, stub.ListNodes, request)
}

// ListPools returns the pools.
func (c *Client) ListPools(ctx context.Context, request *messages.ListPoolsRequest) (*messages.ListPoolsResponse, error) {
	return call(ctx, c, stub.ListPools, request)
}

// ListEvents returns events, oldest first, and can wait for the next.
func (c *Client) ListEvents(ctx context.Context, request *messages.ListEventsRequest) (*messages.ListEventsResponse, error) {
	return call(ctx, c, stub.ListEvents, request)
}

// GetQueues returns the statistics of the leader's queues.
func (c *Client) GetQueues(ctx context.Context, request *messages.GetQueuesRequest) (*messages.GetQueuesResponse, error) {
	return call(ctx, c, stub.GetQueues, request)
}

// GetTree returns the live supervision tree of a server or an agent.
func (c *Client) GetTree(ctx context.Context, request *messages.GetTreeRequest) (*messages.GetTreeResponse, error) {
	return call(ctx, c, stub.GetTree, request)
}

// Logs streams the output of a service's tasks. It returns once a server has found the service, and
// the caller must close the stream. A stream that breaks ends with Unavailable, and is not reopened.
func (c *Client) Logs(ctx context.Context, request *messages.LogsRequest) (*connect.ServerStreamForClient[messages.LogsResponse], error) {
	return call(ctx, c, openLogs, request)
}

// openLogs passes over a stream's first response, which has no lines.
func openLogs(server stub, ctx context.Context, request *messages.LogsRequest) (*connect.ServerStreamForClient[messages.LogsResponse], error) { //nolint:revive // It has the shape of a method expression.
	return accepted(server.Logs(ctx, request))
}

// accepted receives a stream's first response, to learn whether the server has taken the call.
func accepted[Response any](stream *connect.ServerStreamForClient[Response], err error) (*connect.ServerStreamForClient[Response], error) {
	if err != nil {
		return nil, err
	}
	if !stream.Receive() && stream.Err() != nil {
		_ = stream.Close() // The error that matters is the one that ended it.
		return nil, stream.Err()
	}
	return stream, nil
}
