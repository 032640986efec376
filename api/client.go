package api

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/blob/blobhttp"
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

// Client calls a cluster's API. It has a method for each call, and is safe for concurrent use.
//
// A call goes to the server that answered last, and is tried again on each in turn if it fails in a
// way that may pass. That goes on until its context ends, or the client's patience does. A write
// without a request ID is given one, so it is applied once however often it is sent.
//
// Every error is a *connect.Error. Its code is Unavailable if no server could serve the call, and
// Unauthenticated if the servers refuse the token or the token does not trust them. If the cluster
// refused the request, errors.As finds the *messages.Failure.
type Client struct {
	// The generated clients provide a method for each call. Their requests pass through interceptUnary.
	messagesconnect.TroupeServiceClient
	messagesconnect.ClusterServiceClient

	transport *http.Transport
	servers   []*server
	blobs     *blobhttp.Client

	patience, leaderPatience time.Duration
	// preferred is the index of the server that answered last.
	preferred atomic.Int64
}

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
	client := &Client{
		transport:      newTransport(token.CA),
		patience:       cmp.Or(config.Patience, defaultPatience),
		leaderPatience: cmp.Or(config.LeaderPatience, defaultLeaderPatience),
	}
	for _, address := range addresses {
		server, err := newServer(address, config.Token, client.transport)
		if err != nil {
			return nil, err
		}
		client.servers = append(client.servers, server)
	}
	client.blobs = client.newBlobClient(config.Token, token.CA)
	options := connect.WithClientOptions(
		connect.WithSendMaxBytes(maxRequestBytes),
		noCompression(),
		connect.WithInterceptors(connect.UnaryInterceptorFunc(client.interceptUnary)),
	)
	// The router puts the address of each attempt's server in place of this one.
	baseURL := "https://" + client.servers[0].address
	client.TroupeServiceClient = messagesconnect.NewTroupeServiceClient(router{client}, baseURL, options)
	client.ClusterServiceClient = messagesconnect.NewClusterServiceClient(router{client}, baseURL, options)
	return client, nil
}

// Close releases the client's connections. Calls in progress are ended by their contexts, not by it.
func (c *Client) Close() {
	for _, server := range c.servers {
		server.writes.closeIdle()
	}
	c.transport.CloseIdleConnections()
	_ = c.blobs.Close() // It does not fail.
}

// interceptUnary makes every unary call with retries, and sends small writes on a stream where it can.
func (c *Client) interceptUnary(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, original connect.AnyRequest) (connect.AnyResponse, error) {
		attempt := func(ctx context.Context, request proto.Message) (connect.AnyResponse, error) {
			response, err := c.serverFor(ctx).writes.send(ctx, request)
			if errors.Is(err, errNoStream) {
				return next(ctx, replacedRequest{original, request})
			}
			return response, err
		}
		if call, ok := original.Any().(*messages.CallActorRequest); ok {
			return c.callActor(ctx, call, attempt)
		}
		return callWithRetries(ctx, c, original.Any().(proto.Message), attempt)
	}
}

// replacedRequest is a request with another message, so that the caller's own is never changed.
type replacedRequest struct {
	connect.AnyRequest
	message proto.Message
}

func (r replacedRequest) Any() any { return r.message }

// Logs streams the output of a service's tasks. It returns once a server has found the service, and
// the caller must close the stream. Until the first Receive, its Msg has the slot of the request's item.
// A stream that breaks ends with Unavailable, and is not reopened.
func (c *Client) Logs(
	ctx context.Context, request *messages.LogsRequest,
) (*connect.ServerStreamForClient[messages.LogsResponse], error) {
	// The first response has no lines, so nothing is lost by receiving it here.
	return callWithRetries(ctx, c, request, receivingFirst(c.TroupeServiceClient.Logs))
}

// Backup writes a backup file, which holds the key of the cluster's authority. It tries again only
// until the first byte has arrived, so after an error what was written is to be thrown away. An error
// of the writer is returned as it is.
func (c *Client) Backup(ctx context.Context, to io.Writer) error {
	stream, err := callWithRetries(ctx, c, &messages.BackupRequest{}, receivingFirst(c.ClusterServiceClient.Backup))
	if err != nil {
		return err
	}
	defer stream.Close()
	for more := true; more; more = stream.Receive() {
		if _, err := to.Write(stream.Msg().Data); err != nil {
			return err
		}
	}
	return stream.Err()
}

type streamOpener[Req, Res any] func(context.Context, Req) (*connect.ServerStreamForClient[Res], error)

// receivingFirst makes open wait for the stream's first response, which shows that the server has accepted the call.
func receivingFirst[Request, Response any](open streamOpener[Request, Response]) streamOpener[Request, Response] {
	return func(ctx context.Context, request Request) (*connect.ServerStreamForClient[Response], error) {
		stream, err := open(ctx, request)
		if err != nil {
			return nil, err
		}
		if !stream.Receive() && stream.Err() != nil {
			_ = stream.Close() // The error that matters is the one that ended the stream.
			return nil, stream.Err()
		}
		return stream, nil
	}
}
