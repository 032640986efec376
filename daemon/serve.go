package daemon

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/actors/link/tlslink"
	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/internal/connlimit"
	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/join"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

const (
	headerTime = 10 * time.Second
	idleTime   = 2 * time.Minute
	// maxHeaderBytes is several times the longest token. It and maxFrameBytes bound what a stranger has the server hold.
	maxHeaderBytes = 32 << 10
	maxFrameBytes  = 64 << 10
	// farewellTime lets a server answer the request that removed it.
	farewellTime = 500 * time.Millisecond

	tokenIDLength = 12
)

var errNoStorage = messages.Failf(messages.FailureCode_FAILURE_CODE_UNAVAILABLE, "no quorum: this server is starting, and its etcd has not answered yet")

// tree is the server's actors, once it has storage for them. The API may be served before that.
type tree struct {
	atomic.Pointer[supervisor.Server]
	once    sync.Once
	started chan struct{}
}

// ready returns a channel that is closed once the actors have a registry, or have failed to get one.
func (t *tree) ready() chan struct{} {
	t.once.Do(func() { t.started = make(chan struct{}) })
	return t.started
}

func (t *tree) Call(ctx context.Context, request proto.Message) (proto.Message, error) {
	if actors := t.Load(); actors != nil {
		return actors.Call(ctx, request)
	}
	return nil, errNoStorage
}

// serve starts the API, the door and the links, all on one port.
func (s *server) serve() error {
	settings, err := s.authority.ServerTLS(s.hosts(), tlslink.Protocol)
	if err != nil {
		return err
	}
	logger := s.log.Named("api")
	s.door = &join.Handler{Gateway: &s.actors, Authority: s.authority, SecretsKey: s.secretsKey, Self: s.self, Prefix: s.config.Etcd.Prefix, Refusals: guard.NewRefusalLog(logger)}
	if s.peerAddress != "" {
		s.door.Embedded = s.embedded
	}
	routes := http.NewServeMux()
	routes.Handle("/", api.NewHandler(s, logger))
	routes.Handle("POST "+join.Path, s.door)
	refusals := guard.NewRefusalLog(logger)
	s.monitor(routes, refusals)
	s.probes(routes)
	web := &http.Server{
		Handler: routes, TLSConfig: settings, ReadHeaderTimeout: headerTime, IdleTimeout: idleTime,
		MaxHeaderBytes: maxHeaderBytes, HTTP2: &http.HTTP2Config{MaxReadFrameSize: maxFrameBytes}, ConnContext: connlimit.Context,
		ErrorLog: log.New(complaints{refusals}, "", 0),
	}
	tlslink.Serve(web, refusals, s.actors.ready(), s.accept)
	go func() {
		if err := web.ServeTLS(connlimit.New(s.listener, connlimit.DefaultLimits()), "", ""); !errors.Is(err, http.ErrServerClosed) {
			s.end(fmt.Errorf("the API has stopped serving: %w", err))
		}
	}()
	s.stops = append(s.stops, func(ctx context.Context) error {
		if s.memory.get().Removed {
			s.door.AwaitRemovals()
			ctx, cancel := context.WithTimeout(ctx, farewellTime)
			defer cancel()
			_ = web.Shutdown(ctx) // Links and streams outlast it.
		}
		// They would hold up a graceful shutdown, and clients retry anyway.
		return web.Close()
	})
	return nil
}

// wentAway matches a caller that hung up, as a health check or an agent that found another server does.
var wentAway = regexp.MustCompile(`(EOF|closed network connection|reset by peer|broken pipe)$`)

// complaints takes the HTTP server's log, which is mostly of handshakes that failed.
type complaints struct{ refusals *guard.RefusalLog }

func (c complaints) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	switch reason, handshake := strings.CutPrefix(text, "http: TLS handshake error "); {
	case !handshake:
		c.refusals.Warn(text)
	case !wentAway.MatchString(reason):
		c.refusals.Warn("refused a connection", "reason", reason)
	}
	return len(line), nil
}

func (s *server) accept(conn link.Conn, peer link.Peer) {
	if actors := s.actors.Load(); actors != nil {
		actors.Accept(conn, peer)
	} else {
		conn.Close()
	}
}

// Call is the gateway's, and also answers the requests that need the authority or etcd.
func (s *server) Call(ctx context.Context, request proto.Message) (proto.Message, error) {
	response, err := s.answer(ctx, request)
	return response, s.blameFullStore(err)
}

func (s *server) answer(ctx context.Context, request proto.Message) (proto.Message, error) {
	switch request := request.(type) {
	case *plumbing.AuthenticateRequest:
		return s.authenticate(ctx, request)
	case *messages.CreateTokenRequest:
		return s.createToken(ctx, request)
	case *messages.RemoveServerRequest:
		return &messages.RemoveServerResponse{}, s.door.RemoveServer(ctx, request)
	}
	return s.actors.Call(ctx, request)
}

// authenticate also gives the caller's connection its seat.
func (s *server) authenticate(ctx context.Context, request *plumbing.AuthenticateRequest) (proto.Message, error) {
	response, err := guard.Call[*plumbing.AuthenticateResponse](ctx, &s.actors, request)
	if err != nil {
		return nil, err
	}
	seat := connlimit.Viewer
	if response.Role == messages.Role_ROLE_ADMIN {
		seat = connlimit.Admin
	}
	return response, connlimit.From(ctx).Take(seat)
}

// WriteBackup has the API serve backups.
func (s *server) WriteBackup(ctx context.Context, to io.Writer) error {
	actors := s.actors.Load()
	if actors == nil {
		return errNoStorage
	}
	return s.blameFullStore(actors.Backup(ctx, to, s.authority.KeyPairPEM()))
}

func (s *server) createToken(ctx context.Context, request *messages.CreateTokenRequest) (*messages.CreateTokenResponse, error) {
	addresses, err := s.door.Addresses(ctx)
	if err != nil {
		return nil, err
	}
	token := s.authority.NewToken(strings.ToLower(rand.Text()[:tokenIDLength]), addresses)
	if _, err := s.Call(ctx, plumbing.NewPutCredential(request, token.ID, token.Secret)); err != nil {
		return nil, err
	}
	return &messages.CreateTokenResponse{Id: token.ID, Token: token.Encode()}, nil
}
