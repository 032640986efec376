package daemon

import (
	"net/http"
	"net/http/pprof"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/messages"
)

const maxScrapes = 8

// addMonitoringRoutes adds the metrics and Go's profiles. It leaves out the command line, which may hold a token.
func (s *server) addMonitoringRoutes(routes *http.ServeMux, refusals *guard.RefusalLog) {
	const viewer, admin = messages.Role_ROLE_VIEWER, messages.Role_ROLE_ADMIN
	authorize := func(next http.HandlerFunc, action string, roles ...messages.Role) http.HandlerFunc {
		return func(writer http.ResponseWriter, request *http.Request) {
			caller, err := refusals.Authenticate(s, request)
			switch {
			case hasCode(err, messages.FailureCode_FAILURE_CODE_UNAUTHENTICATED):
				writer.Header().Set("WWW-Authenticate", "Bearer")
				http.Error(writer, err.Error(), http.StatusUnauthorized)
			case err != nil:
				http.Error(writer, err.Error(), http.StatusServiceUnavailable)
			case !slices.Contains(roles, caller.Role):
				http.Error(writer, caller.Forbid(action, roles[0]).Error(), http.StatusForbidden)
			default:
				next(writer, request)
			}
		}
	}
	// The actors may start after the API does, but no caller is authenticated before then.
	metrics := sync.OnceValue(s.metricsHandler)
	scrape := func(writer http.ResponseWriter, request *http.Request) { metrics().ServeHTTP(writer, request) }
	routes.Handle("GET /metrics", authorize(scrape, "read metrics", viewer, admin))
	routes.Handle("GET /debug/pprof/", authorize(pprof.Index, "read profiles", admin))
	routes.Handle("GET /debug/pprof/profile", authorize(pprof.Profile, "read profiles", admin))
	routes.Handle("GET /debug/pprof/trace", authorize(pprof.Trace, "read profiles", admin))
}

func (s *server) metricsHandler() http.Handler {
	metrics := prometheus.NewRegistry()
	process := collectors.NewProcessCollector(collectors.ProcessCollectorOpts{})
	metrics.MustRegister(collectors.NewGoCollector(), process, s.actors.Load().Metrics())
	return promhttp.HandlerFor(metrics, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes})
}
