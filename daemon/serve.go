package daemon

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/actors/link/tlslink"
	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/daemon/internal/membership"
	"github.com/troupe/troupe/internal/blob/blobhttp"
	"github.com/troupe/troupe/internal/connlimit"
	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/join"
)

const (
	headerTimeout = 10 * time.Second
	idleTimeout   = 2 * time.Minute
	// These bound the memory that a caller without a credential can use. The first is several times the longest token.
	maxHeaderBytes = 32 << 10
	maxFrameBytes  = 64 << 10
	// removalGrace lets a server answer the request that removed it.
	removalGrace = 500 * time.Millisecond
)

// serve starts the API, joining, blobs, monitoring and the links, all on one port.
func (s *server) serve(context.Context) error {
	settings, err := s.authority.ServerTLS(s.hostNames(), tlslink.Protocol)
	if err != nil {
		return err
	}
	logger := s.log.Named("api")
	s.membership = &membership.Handler{
		Gateway: &s.actors, Authority: s.authority, SecretsKey: s.secretsKey, Self: s.self,
		Prefix: s.config.Etcd.Prefix, HandOver: s.blobs.HandOver, Refusals: guard.NewRefusalLog(logger),
	}
	if s.peerAddress != "" {
		s.membership.Embedded = s.embedded
	}
	refusals := guard.NewRefusalLog(logger)
	routes := http.NewServeMux()
	routes.Handle("/", api.NewHandler(s, logger))
	routes.Handle("POST "+join.Path, s.membership)
	routes.Handle("POST "+blobhttp.Prefix, blobhttp.NewHandler(blobEndpoints{s.blobs, s, refusals}))
	s.addMonitoringRoutes(routes, refusals)
	s.addHealthRoutes(routes)
	web := &http.Server{
		Handler: routes, TLSConfig: settings, ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout,
		MaxHeaderBytes: maxHeaderBytes, HTTP2: &http.HTTP2Config{MaxReadFrameSize: maxFrameBytes},
		ConnContext: connlimit.NewContext, ErrorLog: log.New(httpErrorLog{refusals}, "", 0),
	}
	tlslink.Serve(web, refusals, s.actorsReady, s.acceptLink)
	go func() {
		listener := connlimit.NewListener(blobhttp.NewListener(s.listener), connlimit.DefaultLimits())
		err := web.ServeTLS(listener, "", "")
		if !errors.Is(err, http.ErrServerClosed) {
			s.cancel(fmt.Errorf("the API has stopped serving: %w", err))
		}
	}()
	s.closers = append(s.closers, func(ctx context.Context) error {
		if s.state.get().Removed {
			s.membership.AwaitRemovals()
			ctx, cancel := context.WithTimeout(ctx, removalGrace)
			defer cancel()
			_ = web.Shutdown(ctx) // It times out if there are links or streams.
		}
		// Links and streams would hold up a graceful shutdown, and clients retry anyway.
		return web.Close()
	})
	return nil
}

func (s *server) acceptLink(conn link.Conn, peer link.Peer) {
	if actors := s.actors.Load(); actors != nil {
		actors.Accept(conn, peer)
	} else {
		conn.Close()
	}
}

// hungUp matches the error of a caller that went away, as a health check or an agent that found another server does.
var hungUp = regexp.MustCompile(`(EOF|closed network connection|reset by peer|broken pipe)$`)

// httpErrorLog takes the HTTP server's log, which is mostly of handshakes that failed.
type httpErrorLog struct{ refusals *guard.RefusalLog }

func (l httpErrorLog) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	reason, handshake := strings.CutPrefix(text, "http: TLS handshake error ")
	if !handshake {
		l.refusals.Warn(text)
	} else if !hungUp.MatchString(reason) {
		l.refusals.Warn("refused a connection", "reason", reason)
	}
	return len(line), nil
}
