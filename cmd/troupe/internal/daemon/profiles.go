package daemon

import (
	"net/http"
	"net/http/pprof"

	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/messages"
)

// profiles serves Go's profiles of the server, to admins. It leaves out the command line, which may
// hold a token.
func profiles(gateway guard.Gateway, refusals *guard.Log) http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc("/debug/pprof/", pprof.Index)
	routes.HandleFunc("/debug/pprof/profile", pprof.Profile)
	return http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		caller, err := refusals.Authenticate(gateway, request)
		switch {
		case err != nil:
			http.Error(writer, err.Error(), http.StatusUnauthorized)
		case caller.Role != messages.Role_ROLE_ADMIN:
			http.Error(writer, caller.Forbid("read profiles", messages.Role_ROLE_ADMIN).Error(), http.StatusForbidden)
		default:
			routes.ServeHTTP(writer, request)
		}
	})
}
