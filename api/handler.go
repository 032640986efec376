package api

import (
	"context"
	"fmt"
	"net/http"
	"path"

	"connectrpc.com/connect"
	"connectrpc.com/grpcreflect"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/troupe/troupe/actors/gateway"
	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/plumbing/plumbingconnect"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/messagesconnect"
)

const (
	maxRequestBytes  = 64 << 20
	minCompressBytes = 1 << 10
)

// Gateway answers requests on behalf of a cluster. It must be safe for concurrent use.
type Gateway interface {
	// Call returns the response to a request. Its error is a *messages.Failure, or the context's. The context
	// carries the caller's identity, so a Gateway that wraps another must pass it on.
	Call(ctx context.Context, request proto.Message) (proto.Message, error)
}

// livenessChecker is a Gateway that can reach the other servers.
type livenessChecker interface {
	MarkAlive(ctx context.Context, servers []*messages.ServerInfo, confirmed bool)
}

// services returns the services of the public API.
func services() []protoreflect.ServiceDescriptor {
	return []protoreflect.ServiceDescriptor{
		messages.File_troupe_v1_api_proto.Services().ByName("TroupeService"),
		messages.File_troupe_v1_cluster_proto.Services().ByName("ClusterService"),
	}
}

// NewHandler returns the handler of the API. It is to be served over TLS, and gRPC needs HTTP/2.
// It serves backups if the gateway has a method WriteBackup(context.Context, io.Writer) error.
func NewHandler(gateway Gateway, logger hclog.Logger) http.Handler {
	return newHandler(gateway, logger, maxRequestBytes)
}

// handler serves the API's calls from a Gateway.
type handler struct {
	gateway  Gateway
	refusals *guard.RefusalLog
	routes   http.ServeMux
	// access has the level of each path. One that is not listed needs an administrator.
	access map[string]gateway.Access
}

func newHandler(backend Gateway, logger hclog.Logger, maxBytes int) http.Handler {
	if logger == nil {
		logger = hclog.NewNullLogger()
	}
	h := &handler{gateway: backend, refusals: guard.NewRefusalLog(logger), access: make(map[string]gateway.Access)}
	// Requests are bounded outside Connect, because its own refusal has a code that tells clients to try again.
	gunzip := func() connect.Decompressor { return &boundedGunzip{limit: maxBytes} }
	options := connect.WithHandlerOptions(
		connect.WithCodec(boundedProto{}),
		connect.WithCodec(strictJSON("json")),
		connect.WithCodec(strictJSON("json; charset=utf-8")),
		connect.WithCompression("gzip", gunzip, newGzip),
		connect.WithCompressMinBytes(minCompressBytes),
	)

	calls := http.NewServeMux()
	for _, service := range services() {
		for i := range service.Methods().Len() {
			h.addMethod(calls, service.Methods().Get(i), options)
		}
	}
	const logs, backup = messagesconnect.TroupeServiceLogsProcedure, messagesconnect.ClusterServiceBackupProcedure
	calls.Handle(logs, connect.NewServerStreamHandlerSimple(logs, h.logs, options))
	calls.Handle(backup, connect.NewServerStreamHandlerSimple(backup, h.backup, options))
	addReflection := func(path string, reflection http.Handler) {
		calls.Handle(path, reflection)
		h.access[path+"ServerReflectionInfo"] = gateway.Viewer
	}
	reflector := newReflector()
	addReflection(grpcreflect.NewHandlerV1(reflector, options))
	addReflection(grpcreflect.NewHandlerV1Alpha(reflector, options))

	h.routes.Handle("/", limitBodies(calls, int64(maxBytes)))
	h.routes.Handle(plumbingconnect.WriteServiceWriteProcedure, h.newWriteStreamHandler())
	return h
}

// addMethod records who may make a call, and routes it to the gateway unless it streams.
func (h *handler) addMethod(calls *http.ServeMux, rpc protoreflect.MethodDescriptor, options connect.HandlerOption) {
	method := gateway.MethodOf(rpc.Input())
	if method == nil {
		panic(fmt.Sprintf("%s has no row in the table of methods in actors/gateway/methods.go", rpc.FullName()))
	}
	path := fmt.Sprintf("/%s/%s", rpc.Parent().FullName(), rpc.Name())
	h.access[path] = method.Access
	if rpc.IsStreamingClient() || rpc.IsStreamingServer() {
		return
	}
	initialize := connect.WithRequestInitializer(func(_ connect.Spec, request any) error {
		request.(*anyMessage).Message = method.Request.New().Interface()
		return nil
	})
	serve := func(ctx context.Context, request *anyMessage) (*anyMessage, error) {
		response, err := h.call(ctx, request.Message)
		if err == nil && proto.MessageName(response) != rpc.Output().FullName() {
			err = fmt.Errorf("the gateway answered %T with %T", request.Message, response)
		}
		return &anyMessage{response}, connectError(err)
	}
	calls.Handle(path, connect.NewUnaryHandlerSimple(path, serve, options, initialize))
}

// anyMessage lets one handler serve every method, since Connect wants the types of messages at compile time.
type anyMessage struct{ proto.Message }

// call authorizes a request that has been decoded, and passes it to the gateway.
func (h *handler) call(ctx context.Context, request proto.Message) (proto.Message, error) {
	// The gateway would refuse it too, but it cannot log where the caller is.
	caller := callerOf(ctx)
	method := gateway.MethodOf(request.ProtoReflect().Descriptor())
	if failure := method.Authorize(caller.Identity(), request); failure != nil {
		return nil, caller.Refuse(failure.Code, failure.Message)
	}
	switch request := request.(type) {
	case *messages.StartExecRequest:
		// A leader of an earlier release is not told the caller, and finds the token's ID only here.
		request.Credential = caller.Identity().TokenId
	case *messages.ListServersRequest:
		return h.listServers(ctx, request)
	}
	return h.gateway.Call(ctx, request)
}

// listServers adds to the gateway's list which of the servers are alive.
func (h *handler) listServers(ctx context.Context, request *messages.ListServersRequest) (proto.Message, error) {
	listed, err := guard.Call[*messages.ListServersResponse](ctx, h.gateway, request)
	checker, canCheck := h.gateway.(livenessChecker)
	if err != nil || !canCheck || request.SkipLiveness {
		return listed, err
	}
	listed = proto.CloneOf(listed) // The gateway keeps its list.
	checker.MarkAlive(ctx, listed.Servers, !request.Stale)
	return listed, nil
}

// logs sends a first response that has no lines, which says that the service was found.
func (h *handler) logs(
	ctx context.Context, request *messages.LogsRequest, stream *connect.ServerStream[messages.LogsResponse],
) error {
	return connectError(StreamLogs(ctx, h.gateway, request, stream.Send))
}

// ServeHTTP routes a request if its token has the access that its path needs. It refuses any other unread.
func (h *handler) ServeHTTP(writer http.ResponseWriter, request *http.Request) {
	caller, err := h.refusals.Authenticate(h.gateway, request)
	if err == nil && !h.access[request.URL.Path].Allows(caller.Role) {
		err = caller.Forbid("call "+guard.Printable(path.Base(request.URL.Path)), messages.Role_ROLE_ADMIN)
	}
	if err == nil {
		h.routes.ServeHTTP(writer, request.WithContext(guard.WithCaller(request.Context(), caller)))
		return
	}
	err = connectError(err)
	if connect.CodeOf(err) == connect.CodeUnauthenticated {
		writer.Header().Set("WWW-Authenticate", "Bearer")
		// If the token was good until now, the connection still counts against the limit of its role.
		writer.Header().Set("Connection", "close")
	}
	_ = connect.NewErrorWriter().Write(writer, request, err) // It fails only if the client has gone.
}

// callerOf returns the sender of a request that ServeHTTP has routed.
func callerOf(ctx context.Context) guard.Caller {
	caller, _ := guard.CallerFrom(ctx)
	return caller
}

// newReflector describes the API alone, and not whatever else the program links.
func newReflector() *grpcreflect.Reflector {
	files := &protoregistry.Files{}
	var add func(protoreflect.FileDescriptor)
	add = func(file protoreflect.FileDescriptor) {
		// It fails for a file that has been added already.
		if files.RegisterFile(file) == nil {
			for i := range file.Imports().Len() {
				add(file.Imports().Get(i).FileDescriptor)
			}
		}
	}
	var names []string
	for _, service := range services() {
		add(service.ParentFile())
		names = append(names, string(service.FullName()))
	}
	add(messages.File_troupe_v1_failure_proto)
	return grpcreflect.NewReflector(grpcreflect.NamerFunc(func() []string { return names }),
		grpcreflect.WithDescriptorResolver(files), grpcreflect.WithExtensionResolver(&protoregistry.Types{}))
}
