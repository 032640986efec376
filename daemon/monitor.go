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

// monitor adds the routes of the metrics and of Go's profiles. It leaves out the command line, which may hold a token.
func (s *server) monitor(routes *http.ServeMux, refusals *guard.RefusalLog) {
	const viewer, admin = messages.Role_ROLE_VIEWER, messages.Role_ROLE_ADMIN
	admit := func(next http.Handler, action string, roles ...messages.Role) http.Handler {
		return http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
			switch caller, err := refusals.Authenticate(s, request); {
			case failed(err, messages.FailureCode_FAILURE_CODE_UNAUTHENTICATED):
				writer.Header().Set("WWW-Authenticate", "Bearer")
				http.Error(writer, err.Error(), http.StatusUnauthorized)
			case err != nil:
				http.Error(writer, err.Error(), http.StatusServiceUnavailable)
			case !slices.Contains(roles, caller.Role):
				http.Error(writer, caller.Forbid(action, roles[0]).Error(), http.StatusForbidden)
			default:
				next.ServeHTTP(writer, request)
			}
		})
	}
	metrics := prometheus.NewRegistry()
	metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), &lateCollector{tree: &s.actors})
	routes.Handle("GET /metrics", admit(promhttp.HandlerFor(metrics, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}), "read metrics", viewer, admin))
	for path, handler := range map[string]http.HandlerFunc{"": pprof.Index, "profile": pprof.Profile, "trace": pprof.Trace} {
		routes.Handle("GET /debug/pprof/"+path, admit(handler, "read profiles", admin))
	}
}

// lateCollector collects from actors that may start after the API does. No caller is admitted before then.
type lateCollector struct {
	tree   *tree
	once   sync.Once
	actual prometheus.Collector
}

func (*lateCollector) Describe(chan<- *prometheus.Desc) {}

func (l *lateCollector) Collect(to chan<- prometheus.Metric) {
	l.once.Do(func() { l.actual = l.tree.Load().Metrics() })
	l.actual.Collect(to)
}
