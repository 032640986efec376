package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/pprof"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/troupe/troupe/internal/connlimit"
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

const (
	// A daemon gets readyTimeout to show that it is ready, or its election timeout if that is longer. The answer is
	// cached for readyTimeout too, since anyone may ask, and must not be able to make work for the cluster.
	readyTimeout         = 500 * time.Millisecond
	maxHealthConnections = 64
)

// addHealthRoutes adds the routes that need no credential. They tell nothing but yes or no.
func (d *Daemon) addHealthRoutes(routes *http.ServeMux) {
	answer := func(holds func() bool) http.HandlerFunc {
		return func(writer http.ResponseWriter, _ *http.Request) {
			writer.Header().Set("Cache-Control", "no-store")
			if d.ctx.Err() != nil || !holds() {
				http.Error(writer, "no", http.StatusServiceUnavailable)
				return
			}
			_, _ = io.WriteString(writer, "ok\n") // It fails only if the caller has gone.
		}
	}
	routes.Handle("GET /healthz", answer(func() bool { return true }))
	routes.Handle("GET /readyz", answer(d.ready))
}

// ready reports whether a server can serve reads and writes, or an agent has a link to the leader.
func (d *Daemon) ready() bool {
	return d.started.Load() && d.readiness.get(readyTimeout, func() bool {
		ctx, cancel := context.WithTimeout(d.ctx, max(readyTimeout, d.config.Etcd.ElectionTimeout))
		defer cancel()
		if d.server == nil {
			return d.node.agent.Connected(ctx)
		}
		list, err := d.server.listServers(ctx, nil)
		return err == nil && hasLeader(list.Servers)
	})
}

// serveHealthChecks answers them in plain HTTP too, if the daemon was given an address for that.
func (d *Daemon) serveHealthChecks() error {
	if d.config.HealthListen == "" {
		return nil
	}
	listener, err := net.Listen("tcp", d.config.HealthListen)
	if err != nil {
		return fmt.Errorf("--health-listen: %w: give a free HOST:PORT of this machine", err)
	}
	routes := http.NewServeMux()
	d.addHealthRoutes(routes)
	web := &http.Server{
		Handler: routes, ReadTimeout: headerTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog: d.log.Named("health").StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
	}
	d.log.Info("answering health checks", "address", listener.Addr().String())
	go func() {
		err := web.Serve(connlimit.NewListener(listener, connlimit.Limits{connlimit.Anonymous: maxHealthConnections}))
		if !errors.Is(err, http.ErrServerClosed) {
			d.log.Error("health checks are no longer answered", "error", err)
		}
	}()
	d.onClose(web.Close)
	return nil
}
