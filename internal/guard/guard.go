// Package guard authenticates HTTP callers by their tokens, carries their identity to the gateway in a context, and
// keeps a rate-limited log of those who are refused. What a caller may do is in the gateway's table of methods.
package guard

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// Anyone who reaches the port can be refused, so refusals must not be able to fill the log.
const (
	refusalBurst    = 10
	refusalInterval = 10 * time.Second
)

const unauthenticated = messages.FailureCode_FAILURE_CODE_UNAUTHENTICATED

// Gateway answers requests on behalf of a cluster.
type Gateway interface {
	Call(ctx context.Context, request proto.Message) (proto.Message, error)
}

// Call calls the gateway, and checks the type of its response.
func Call[Response proto.Message](ctx context.Context, gateway Gateway, request proto.Message) (Response, error) {
	reply, err := gateway.Call(ctx, request)
	response, expected := reply.(Response)
	if err == nil && !expected {
		err = fmt.Errorf("the gateway answered %T with %T", request, reply)
	}
	return response, err
}

// RefusalLog is a rate-limited log of refusals. It is safe for concurrent use.
type RefusalLog struct {
	logger   hclog.Logger
	limiter  *rate.Limiter
	unlogged atomic.Uint64
}

// NewRefusalLog returns a log with a rate limit of its own.
func NewRefusalLog(logger hclog.Logger) *RefusalLog {
	return &RefusalLog{logger: logger, limiter: rate.NewLimiter(rate.Every(refusalInterval), refusalBurst)}
}

// Warn logs a refusal. One that is over the limit is only counted, and the next line gives the count.
func (l *RefusalLog) Warn(message string, pairs ...any) {
	if l.limiter.Allow() {
		l.logger.Warn(message, append(pairs, "unlogged_refusals", l.unlogged.Swap(0))...)
	} else {
		l.unlogged.Add(1)
	}
}

// Caller is whoever sent a request.
type Caller struct {
	// Role is that of its token.
	Role messages.Role

	log                 *RefusalLog
	from, path, tokenID string
	secret              []byte
}

// Anonymous returns the sender of a request without checking its token.
func (l *RefusalLog) Anonymous(request *http.Request) Caller {
	return Caller{log: l, from: request.RemoteAddr, path: request.URL.Path}
}

// Authenticate checks a request's token. It never touches the body.
func (l *RefusalLog) Authenticate(gateway Gateway, request *http.Request) (Caller, error) {
	caller := l.Anonymous(request)
	scheme, text, _ := strings.Cut(request.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return caller, caller.Refuse(unauthenticated,
			`a credential is needed: send the header "Authorization: Bearer TOKEN"`)
	}
	token, err := pki.ParseToken(text)
	if err != nil {
		return caller, caller.Refuse(unauthenticated, err.Error())
	}
	caller.tokenID, caller.secret = token.ID, token.Secret
	return caller.Check(request.Context(), gateway)
}

// Check asks whether the caller's token is good now, and returns the caller with the role that it has.
func (c Caller) Check(ctx context.Context, gateway Gateway) (Caller, error) {
	request := &plumbing.AuthenticateRequest{Id: c.tokenID, Secret: c.secret}
	response, err := Call[*plumbing.AuthenticateResponse](ctx, gateway, request)
	c.Role = response.GetRole()
	if failure, ok := errors.AsType[*messages.Failure](err); ok && !failure.Retryable() {
		// The gateway says that a token has expired only to one who has its secret. An unknown ID and a
		// wrong secret get the same words, so that neither can be probed for.
		if strings.Contains(failure.Message, "expired") {
			return c, c.Refuse(unauthenticated, failure.Message)
		}
		return c, c.Refuse(unauthenticated, "the cluster does not accept this token, which may have been revoked: "+
			"use the one in a server's current admin.yaml, or create another")
	}
	return c, err
}

// Identity returns what the gateway is told of the caller.
func (c Caller) Identity() *plumbing.Caller {
	return &plumbing.Caller{Role: c.Role, TokenId: c.tokenID}
}

// Refuse logs that the caller is turned away, and returns what it is to be told.
func (c Caller) Refuse(code messages.FailureCode, reason string) error {
	c.log.Warn("refused a request",
		"from", c.from, "path", Printable(c.path), "credential", Printable(c.tokenID), "reason", reason)
	return messages.Failf(code, "%s", reason)
}

// Forbid refuses a caller whose role may not do something.
func (c Caller) Forbid(action string, needed messages.Role) error {
	failure := c.Identity().Forbidden(action, needed)
	return c.Refuse(failure.Code, failure.Message)
}

type callerKey struct{}

// WithCaller returns a context whose calls of a gateway are made on behalf of an authenticated caller.
func WithCaller(ctx context.Context, caller Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, caller)
}

// CallerFrom returns the caller that WithCaller put into a context, if there is one.
func CallerFrom(ctx context.Context) (Caller, bool) {
	caller, ok := ctx.Value(callerKey{}).(Caller)
	return caller, ok
}

// Printable cuts text from an unauthenticated caller to one short line, too short to hold a token's secret.
func Printable(text string) string {
	quoted := fmt.Sprintf("%+.48q", text)
	return quoted[1 : len(quoted)-1]
}
