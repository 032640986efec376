package ui

import (
	"context"
	"errors"
	"net/http"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/messagesconnect"
)

var handlerOptions = connect.WithHandlerOptions(
	connect.WithCodec(protoNames{}), connect.WithReadMaxBytes(1<<20), connect.WithCompression("gzip", nil, nil))

// newProxy answers the page's calls through a client, which finds a server and retries through an election.
// It also spares the servers the work of writing JSON.
func newProxy(client *api.Client) http.Handler {
	routes := http.NewServeMux()
	proxyUnary(routes, messagesconnect.TroupeServiceGetOverviewProcedure, client.GetOverview)
	proxyUnary(routes, messagesconnect.TroupeServiceGetNodeMapProcedure, client.GetNodeMap)
	proxyUnary(routes, messagesconnect.TroupeServiceGetQueuesProcedure, client.GetQueues)
	proxyUnary(routes, messagesconnect.TroupeServiceGetTreeProcedure, client.GetTree)
	proxyUnary(routes, messagesconnect.TroupeServiceListEventsProcedure, client.ListEvents)
	proxyUnary(routes, messagesconnect.TroupeServiceListNodesProcedure, client.ListNodes)
	proxyUnary(routes, messagesconnect.TroupeServiceListPoolsProcedure, client.ListPools)
	proxyUnary(routes, messagesconnect.TroupeServiceListServicesProcedure, client.ListServices)
	proxyUnary(routes, messagesconnect.TroupeServiceListTasksProcedure, client.ListTasks)
	proxyUnary(routes, messagesconnect.TroupeServiceWhyProcedure, client.Why)
	proxyUnary(routes, messagesconnect.TroupeServiceActProcedure, client.Act)
	proxyUnary(routes, messagesconnect.ClusterServiceListServersProcedure, client.ListServers)
	proxyUnary(routes, messagesconnect.ClusterServiceChangeNodeProcedure, client.ChangeNode)
	const logs = messagesconnect.TroupeServiceLogsProcedure
	routes.Handle(logs, connect.NewServerStreamHandlerSimple(logs, func(
		ctx context.Context, request *messages.LogsRequest, to *connect.ServerStream[messages.LogsResponse],
	) error {
		from, err := client.Logs(ctx, request)
		if err != nil {
			return withoutHeaders(err)
		}
		defer from.Close()
		for more := true; more; more = from.Receive() {
			if err := to.Send(from.Msg()); err != nil {
				return err
			}
		}
		return withoutHeaders(from.Err())
	}, handlerOptions))
	return routes
}

func proxyUnary[In, Out any](routes *http.ServeMux, procedure string, call func(context.Context, *In) (*Out, error)) {
	routes.Handle(procedure, connect.NewUnaryHandlerSimple(procedure, func(ctx context.Context, in *In) (*Out, error) {
		out, err := call(ctx, in)
		return out, withoutHeaders(err)
	}, handlerOptions))
}

// withoutHeaders keeps an error's code and message, and drops the headers of the response that brought it.
func withoutHeaders(err error) error {
	if refusal, ok := errors.AsType[*connect.Error](err); ok {
		return connect.NewError(refusal.Code(), errors.New(refusal.Message()))
	}
	return err
}

// protoNames is JSON with the field names of the .proto files, as the API has it.
type protoNames struct{}

func (protoNames) Name() string { return "json" }

func (protoNames) Marshal(value any) ([]byte, error) {
	return protojson.MarshalOptions{UseProtoNames: true}.Marshal(value.(proto.Message))
}

func (protoNames) Unmarshal(data []byte, value any) error {
	return protojson.Unmarshal(data, value.(proto.Message))
}
