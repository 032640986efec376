package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/internal/connlimit"
	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/messages"
)

const (
	// A daemon gets verdictTime to prove that it is ready, or a server its election timeout. The verdict stands
	// for verdictTime, since anyone may ask, and must not be able to make work for the cluster.
	verdictTime = 500 * time.Millisecond
	maxProbers  = 64
)

// probes adds the routes that need no credential. They tell nothing but yes or no.
func (d *Daemon) probes(routes *http.ServeMux) {
	answer := func(holds func() bool) http.HandlerFunc {
		return func(writer http.ResponseWriter, _ *http.Request) {
			writer.Header().Set("Cache-Control", "no-store")
			if d.life.Err() != nil || !holds() {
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
	return d.started.Load() && d.verdict.get(func() bool {
		ctx, cancel := context.WithTimeout(d.life, max(verdictTime, d.config.Etcd.ElectionTimeout))
		defer cancel()
		if d.server == nil {
			return d.node.agent.Connected(ctx)
		}
		list, err := guard.Call[*messages.ListServersResponse](ctx, d.server, &messages.ListServersRequest{})
		return err == nil && hasLeader(list.Servers)
	})
}

type verdict struct {
	mu    sync.Mutex
	yes   bool
	until time.Time
}

func (v *verdict) get(decide func() bool) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	if time.Now().After(v.until) {
		v.yes = decide()
		v.until = time.Now().Add(verdictTime)
	}
	return v.yes
}

// serveProbes answers them in plain HTTP too, if the daemon was given an address for that.
func (d *Daemon) serveProbes() error {
	if d.config.HealthListen == "" {
		return nil
	}
	listener, err := net.Listen("tcp", d.config.HealthListen)
	if err != nil {
		return fmt.Errorf("--health-listen: %w: give a free HOST:PORT of this machine", err)
	}
	routes := http.NewServeMux()
	d.probes(routes)
	web := &http.Server{
		Handler: routes, ReadTimeout: headerTime, IdleTimeout: idleTime, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog: d.log.Named("health").StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
	}
	d.log.Info("answering health checks", "address", listener.Addr().String())
	go func() {
		if err := web.Serve(connlimit.New(listener, connlimit.Limits{Waiting: maxProbers})); !errors.Is(err, http.ErrServerClosed) {
			d.log.Error("health checks are no longer answered", "error", err)
		}
	}()
	d.onClose(web.Close)
	return nil
}
