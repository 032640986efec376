package api

import (
	"context"
	"net/http"
	"path"

	"connectrpc.com/connect"

	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/messages"
)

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
