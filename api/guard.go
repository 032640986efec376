package api

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/messages"
)

// Anyone who reaches the port can be refused, so refusals must not be able to fill the log.
const (
	refusalBurst    = 10
	refusalInterval = 10 * time.Second
)

// guard lets through only requests with a good credential. It never touches a body.
type guard struct {
	gateway  Gateway
	next     http.Handler
	errors   *connect.ErrorWriter
	logger   hclog.Logger
	limiter  *rate.Limiter
	unlogged atomic.Uint64
}

func newGuard(gateway Gateway, logger hclog.Logger, next http.Handler) *guard {
	return &guard{
		gateway: gateway,
		next:    next,
		errors:  connect.NewErrorWriter(),
		logger:  logger,
		limiter: rate.NewLimiter(rate.Every(refusalInterval), refusalBurst),
	}
}

func (g *guard) ServeHTTP(writer http.ResponseWriter, request *http.Request) {
	err := connectError(g.authenticate(request))
	if err == nil {
		g.next.ServeHTTP(writer, request)
		return
	}
	if connect.CodeOf(err) == connect.CodeUnauthenticated {
		writer.Header().Set("WWW-Authenticate", "Bearer")
	}
	_ = g.errors.Write(writer, request, err) // It fails only if the client has gone.
}

func (g *guard) authenticate(request *http.Request) error {
	scheme, text, _ := strings.Cut(request.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return g.refuse(request, "", `a credential is needed: send the header "Authorization: Bearer TOKEN"`)
	}
	token, err := pki.ParseToken(text)
	if err != nil {
		return g.refuse(request, "", err.Error())
	}
	_, err = ask[*messages.AuthenticateResponse](request.Context(), g.gateway,
		&messages.AuthenticateRequest{Id: token.ID, Secret: token.Secret})
	if failure := failureOf(err); failure != nil && !failure.Retryable() {
		// The same words for an unknown ID and a wrong secret, so that neither can be probed for.
		return g.refuse(request, token.ID, "the cluster does not accept this token: use the one in its current admin.yaml")
	}
	return err
}

func (g *guard) refuse(request *http.Request, credential, reason string) error {
	if g.limiter.Allow() {
		g.logger.Warn("refused a request", "from", request.RemoteAddr, "path", printable(request.URL.Path),
			"credential", printable(credential), "reason", reason, "unlogged_refusals", g.unlogged.Swap(0))
	} else {
		g.unlogged.Add(1)
	}
	return messages.Failf(messages.FailureCode_FAILURE_CODE_UNAUTHENTICATED, "%s", reason)
}

// printable cuts a stranger's text to one short line, too short to hold a token's secret.
func printable(text string) string {
	quoted := fmt.Sprintf("%+.48q", text)
	return quoted[1 : len(quoted)-1]
}
