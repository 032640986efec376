package api

import (
	"context"
	"net/http"

	"connectrpc.com/connect"
	"connectrpc.com/grpcreflect"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/messagesconnect"
)

const (
	maxRequestBytes  = 64 << 20
	minCompressBytes = 1 << 10
)

// Gateway answers requests on behalf of a cluster. It must be safe for concurrent use.
type Gateway interface {
	// Call returns the response to a request. Its error is a *messages.Failure, or the context's.
	Call(ctx context.Context, request proto.Message) (proto.Message, error)
}

// NewHandler returns the handler of the API. It is to be served over TLS, and gRPC needs HTTP/2.
// It serves backups if the gateway has a method WriteBackup(context.Context, io.Writer) error.
func NewHandler(gateway Gateway, logger hclog.Logger) http.Handler {
	return newHandler(gateway, logger, maxRequestBytes)
}

func newHandler(gateway Gateway, logger hclog.Logger, maxBytes int) http.Handler {
	if logger == nil {
		logger = hclog.NewNullLogger()
	}
	// The size of a request is bounded below Connect, whose own refusal has the code of one that is worth repeating.
	options := connect.WithHandlerOptions(
		connect.WithCodec(boundedProto{}),
		connect.WithCodec(strictJSON("json")),
		connect.WithCodec(strictJSON("json; charset=utf-8")),
		connect.WithCompression("gzip", func() connect.Decompressor { return &boundedGunzip{limit: maxBytes} }, newGzip),
		connect.WithCompressMinBytes(minCompressBytes),
	)
	calls := http.NewServeMux()
	calls.Handle(messagesconnect.NewTroupeServiceHandler(service{gateway}, options))
	calls.Handle(messagesconnect.NewClusterServiceHandler(service{gateway}, options))
	reflector := newReflector()
	calls.Handle(grpcreflect.NewHandlerV1(reflector, options))
	calls.Handle(grpcreflect.NewHandlerV1Alpha(reflector, options))
	refusals := guard.NewRefusalLog(logger)
	calls.Handle("POST "+linePath, serveLines(gateway))
	return guarded(gateway, refusals, budgeted(calls, int64(maxBytes)))
}

func forward[Response proto.Message](ctx context.Context, gateway Gateway, request proto.Message) (Response, error) {
	response, err := guard.Call[Response](ctx, gateway, request)
	return response, connectError(err)
}

type service struct {
	gateway Gateway
}

func (s service) Apply(ctx context.Context, request *messages.ApplyRequest) (*messages.ApplyResponse, error) {
	return forward[*messages.ApplyResponse](ctx, s.gateway, request)
}

func (s service) Preview(ctx context.Context, request *messages.PreviewRequest) (*messages.PreviewResponse, error) {
	return forward[*messages.PreviewResponse](ctx, s.gateway, request)
}

func (s service) Act(ctx context.Context, request *messages.ActRequest) (*messages.ActResponse, error) {
	return forward[*messages.ActResponse](ctx, s.gateway, request)
}

func (s service) RemovePool(ctx context.Context, request *messages.RemovePoolRequest) (*messages.RemovePoolResponse, error) {
	return forward[*messages.RemovePoolResponse](ctx, s.gateway, request)
}

func (s service) ListServices(ctx context.Context, request *messages.ListServicesRequest) (*messages.ListServicesResponse, error) {
	if request.WithSpecs || request.WithRevisions {
		if err := adminOnly(ctx, "read specs, which hold the services' environment"); err != nil {
			return nil, err
		}
	}
	return forward[*messages.ListServicesResponse](ctx, s.gateway, request)
}

func (s service) Why(ctx context.Context, request *messages.WhyRequest) (*messages.WhyResponse, error) {
	return forward[*messages.WhyResponse](ctx, s.gateway, request)
}

func (s service) ListTasks(ctx context.Context, request *messages.ListTasksRequest) (*messages.ListTasksResponse, error) {
	return forward[*messages.ListTasksResponse](ctx, s.gateway, request)
}

func (s service) ListNodes(ctx context.Context, request *messages.ListNodesRequest) (*messages.ListNodesResponse, error) {
	return forward[*messages.ListNodesResponse](ctx, s.gateway, request)
}

func (s service) ListPools(ctx context.Context, request *messages.ListPoolsRequest) (*messages.ListPoolsResponse, error) {
	return forward[*messages.ListPoolsResponse](ctx, s.gateway, request)
}

func (s service) ListEvents(ctx context.Context, request *messages.ListEventsRequest) (*messages.ListEventsResponse, error) {
	return forward[*messages.ListEventsResponse](ctx, s.gateway, request)
}

func (s service) GetQueues(ctx context.Context, request *messages.GetQueuesRequest) (*messages.GetQueuesResponse, error) {
	return forward[*messages.GetQueuesResponse](ctx, s.gateway, request)
}

func (s service) GetTree(ctx context.Context, request *messages.GetTreeRequest) (*messages.GetTreeResponse, error) {
	return forward[*messages.GetTreeResponse](ctx, s.gateway, request)
}

func (s service) Logs(ctx context.Context, request *messages.LogsRequest, stream *connect.ServerStream[messages.LogsResponse]) error {
	return connectError(StreamLogs(ctx, s.gateway, request, stream.Send))
}
