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

const maxRequestBytes = 1 << 20

// relay answers the page's calls through a client, which finds a server and rides out an election. It
// also spares the servers the work of writing JSON.
func relay(client *api.Client) http.Handler {
	routes := http.NewServeMux()
	pass(routes, messagesconnect.TroupeServiceGetOverviewProcedure, client.GetOverview)
	pass(routes, messagesconnect.TroupeServiceGetNodeMapProcedure, client.GetNodeMap)
	pass(routes, messagesconnect.TroupeServiceGetQueuesProcedure, client.GetQueues)
	pass(routes, messagesconnect.TroupeServiceGetTreeProcedure, client.GetTree)
	pass(routes, messagesconnect.TroupeServiceListEventsProcedure, client.ListEvents)
	pass(routes, messagesconnect.TroupeServiceListNodesProcedure, client.ListNodes)
	pass(routes, messagesconnect.TroupeServiceListPoolsProcedure, client.ListPools)
	pass(routes, messagesconnect.TroupeServiceListServicesProcedure, client.ListServices)
	pass(routes, messagesconnect.TroupeServiceListTasksProcedure, client.ListTasks)
	pass(routes, messagesconnect.TroupeServiceWhyProcedure, client.Why)
	pass(routes, messagesconnect.TroupeServiceActProcedure, client.Act)
	pass(routes, messagesconnect.ClusterServiceListServersProcedure, client.ListServers)
	pass(routes, messagesconnect.ClusterServiceChangeNodeProcedure, client.ChangeNode)
	const logs = messagesconnect.TroupeServiceLogsProcedure
	routes.Handle(logs, connect.NewServerStreamHandlerSimple(logs,
		func(ctx context.Context, request *messages.LogsRequest, to *connect.ServerStream[messages.LogsResponse]) error {
			from, err := client.Logs(ctx, request)
			if err != nil {
				return plain(err)
			}
			defer from.Close()
			for more := true; more; more = from.Receive() {
				if err := to.Send(from.Msg()); err != nil {
					return err
				}
			}
			return plain(from.Err())
		}, options()))
	return routes
}

func pass[Request, Response any](routes *http.ServeMux, procedure string, call func(context.Context, *Request) (*Response, error)) {
	routes.Handle(procedure, connect.NewUnaryHandlerSimple(procedure, func(ctx context.Context, request *Request) (*Response, error) {
		response, err := call(ctx, request)
		return response, plain(err)
	}, options()))
}

// plain keeps an error's code and message, and drops the headers of the response that brought it.
func plain(err error) error {
	if refusal, ok := errors.AsType[*connect.Error](err); ok {
		return connect.NewError(refusal.Code(), errors.New(refusal.Message()))
	}
	return err
}

func options() connect.HandlerOption {
	return connect.WithHandlerOptions(connect.WithCodec(protoNames{}), connect.WithReadMaxBytes(maxRequestBytes), connect.WithCompression("gzip", nil, nil))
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
