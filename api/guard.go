package api

import (
	"context"
	"net/http"
	"path"
	"strings"

	"connectrpc.com/connect"
	"connectrpc.com/grpcreflect"

	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/messagesconnect"
)

type callerKey struct{}

// guarded lets through only requests whose credential is good for them. It never touches a body.
func guarded(gateway Gateway, refusals *guard.RefusalLog, next http.Handler) http.Handler {
	errorWriter := connect.NewErrorWriter()
	return http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		caller, err := refusals.Authenticate(gateway, request)
		if err == nil {
			err = authorize(caller, request.URL.Path)
		}
		if err = connectError(err); err == nil {
			next.ServeHTTP(writer, request.WithContext(context.WithValue(request.Context(), callerKey{}, caller)))
			return
		}
		if connect.CodeOf(err) == connect.CodeUnauthenticated {
			writer.Header().Set("WWW-Authenticate", "Bearer")
			// The connection may have a seat from before the token was revoked.
			writer.Header().Set("Connection", "close")
		}
		_ = errorWriter.Write(writer, request, err) // It fails only if the client has gone.
	})
}

// callerOf returns the sender of a request that guarded has let through.
func callerOf(ctx context.Context) guard.Caller { return ctx.Value(callerKey{}).(guard.Caller) }

func authorize(caller guard.Caller, procedure string) error {
	if caller.Role == messages.Role_ROLE_ADMIN || caller.Role == messages.Role_ROLE_VIEWER && onlyLooks(procedure) {
		return nil
	}
	return caller.Forbid("call "+printable(path.Base(procedure)), messages.Role_ROLE_ADMIN)
}

func onlyLooks(procedure string) bool {
	if service := path.Dir(procedure); service == "/"+grpcreflect.ReflectV1ServiceName || service == "/"+grpcreflect.ReflectV1AlphaServiceName {
		return true
	}
	if method, ok := strings.CutPrefix(procedure, "/"+messagesconnect.TroupeServiceName+"/"); ok && !strings.Contains(method, "/") {
		return strings.HasPrefix(method, "List") || strings.HasPrefix(method, "Get") || method == "Logs" || method == "Why"
	}
	return procedure == messagesconnect.ClusterServiceListServersProcedure || procedure == messagesconnect.ClusterServiceListVolumesProcedure
}

// adminOnly guards an option of a call that viewers may otherwise make.
func adminOnly(ctx context.Context, action string) error {
	if caller := callerOf(ctx); caller.Role != messages.Role_ROLE_ADMIN {
		return connectError(caller.Forbid(action, messages.Role_ROLE_ADMIN))
	}
	return nil
}

func printable(text string) string { return guard.Printable(text) }
