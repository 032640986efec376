package api

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/troupe/troupe/actors/gateway"
	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/messages"
)

const (
	minRetryPause = 20 * time.Millisecond
	maxRetryPause = time.Second
	maybeStored   = "the change may have been stored, so look before you repeat it"
)

// callWithRetries makes an attempt on each server in turn, and pauses after each round. The context of an attempt
// names its server. A write gets a request ID, and is marked as a retry once an earlier attempt may have been stored.
func callWithRetries[Request proto.Message, Response any](
	ctx context.Context, c *Client, request Request, attempt func(context.Context, Request) (Response, error),
) (Response, error) {
	return makeAttempts(ctx, c.newAttempts(), request, attempt)
}

// makeAttempts is callWithRetries for a caller that has a use for the history.
func makeAttempts[Request proto.Message, Response any](
	ctx context.Context, history *attempts, request Request, attempt func(context.Context, Request) (Response, error),
) (Response, error) {
	var none Response
	c := history.client
	message := request.ProtoReflect()
	if gateway.MethodOf(message.Descriptor()).Write {
		fields := message.Descriptor().Fields()
		history.write = true
		history.uncertain = message.Has(fields.ByName("retry"))
		if !message.Has(fields.ByName("request_id")) {
			request = withField(request, "request_id", protoreflect.ValueOfString(newRequestID()))
		}
	}
	for first := int(c.preferred.Load()); ; {
		for turn := range c.servers {
			index := (first + turn) % len(c.servers)
			began := time.Now()
			response, err := attempt(context.WithValue(ctx, serverKey{}, c.servers[index]), request)
			switch {
			case err == nil:
				c.preferred.Store(int64(index))
				return response, nil
			case ctx.Err() != nil:
				return none, history.interrupted(ctx.Err())
			}
			if err := history.record(index, began, err); err != nil {
				return none, err
			}
			if history.inDoubt() {
				request = withField(request, "retry", protoreflect.ValueOfBool(true))
			}
		}
		if !history.pause(ctx) {
			return none, history.interrupted(ctx.Err())
		}
	}
}

// newRequestID begins with the time, so that the receipts of one commit lie together in the registry's index.
func newRequestID() string { return strconv.FormatInt(time.Now().UnixMilli(), 36) + rand.Text() }

// withField returns a shallow copy of a request, with one field set.
func withField[Request proto.Message](request Request, name protoreflect.Name, value protoreflect.Value) Request {
	original := request.ProtoReflect()
	duplicate := original.New()
	for field, value := range original.Range {
		duplicate.Set(field, value)
	}
	duplicate.SetUnknown(original.GetUnknown())
	duplicate.Set(original.Descriptor().Fields().ByName(name), value)
	return duplicate.Interface().(Request)
}

// attempts records how the attempts of one call have ended so far.
type attempts struct {
	client *Client
	write  bool
	// uncertain is set once an attempt may have taken effect.
	uncertain bool
	// refusal is the last answer from any server.
	refusal *connect.Error
	// networkErrors has, for each server, how it has failed to answer since then, and silentSince when that began.
	networkErrors []*networkError
	silentSince   time.Time
	// unavailableSince is the time of the first of an unbroken run of answers that the cluster is unavailable.
	unavailableSince time.Time
	firstPause       time.Time
	// isFinal, if set, can end the call at a failure that would otherwise be worth another attempt.
	isFinal func(*messages.Failure) bool
}

func (c *Client) newAttempts() *attempts {
	return &attempts{client: c, networkErrors: make([]*networkError, len(c.servers))}
}

// inDoubt reports whether the call is a write that may have been stored.
func (t *attempts) inDoubt() bool { return t.write && t.uncertain }

// pause waits for a small share of the time spent so far, so that a call goes on soon after an election and costs
// little in a long outage. It reports whether the context is still live.
func (t *attempts) pause(ctx context.Context) bool {
	if t.firstPause.IsZero() {
		t.firstPause = time.Now()
	}
	return retry.Wait(ctx, backoff.Policy{First: max(time.Since(t.firstPause)/8, minRetryPause), Cap: maxRetryPause}, 0)
}

// record returns the error that ends the call, or nil if it is worth another attempt.
func (t *attempts) record(server int, began time.Time, err error) error {
	network, silent := errors.AsType[*networkError](err)
	if !silent {
		return t.answered(err)
	}
	t.networkErrors[server] = network
	t.uncertain = t.uncertain || network.connected
	if t.silentSince.IsZero() {
		t.silentSince = began
		if network.connected {
			// The server may have been answering pings until just now.
			t.silentSince = time.Now()
		}
	}
	switch {
	case slices.Contains(t.networkErrors, nil):
		return nil
	case !slices.ContainsFunc(t.networkErrors, func(e *networkError) bool { return !e.untrusted() }):
		return connect.NewError(connect.CodeUnauthenticated, fmt.Errorf(
			"%s: %w; check that the token and the address are of the same cluster", network.address, network.cause))
	case time.Since(t.silentSince) >= t.client.patience:
		return connect.NewError(connect.CodeUnavailable, errors.New(t.describeSilence()))
	}
	return nil
}

// answered is record for an error that a server sent.
func (t *attempts) answered(err error) error {
	refusal, ok := errors.AsType[*connect.Error](err)
	if !ok {
		return connect.NewError(connect.CodeUnknown, err)
	}
	// Without a Failure, these codes come from a server that is stopping, or whose clock for the
	// deadline ran out just before ours.
	code := refusal.Code()
	retryable := code == connect.CodeUnavailable || code == connect.CodeCanceled || code == connect.CodeDeadlineExceeded
	failure := failureOf(err)
	if failure != nil {
		refusal = withFailure(code, failure)
		retryable = failure.Retryable() && (t.isFinal == nil || !t.isFinal(failure))
	}
	if !retryable {
		if t.inDoubt() && code == connect.CodeUnauthenticated {
			// This attempt did not reach the registry, so it says nothing of those before it.
			return withDoubt(refusal, messages.FailureCode_FAILURE_CODE_UNAUTHENTICATED)
		}
		return refusal
	}
	t.uncertain = t.uncertain || failure == nil || failure.Code == messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN
	t.silentSince = time.Time{}
	clear(t.networkErrors)
	if code != connect.CodeDeadlineExceeded {
		t.refusal = refusal
	}
	switch {
	case code != connect.CodeUnavailable:
		t.unavailableSince = time.Time{}
	case t.unavailableSince.IsZero():
		t.unavailableSince = time.Now()
	case time.Since(t.unavailableSince) < t.client.leaderPatience:
	case t.inDoubt():
		return withDoubt(refusal, messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN)
	default:
		return refusal
	}
	return nil
}

// withDoubt adds to a refusal that an earlier attempt may have been stored.
func withDoubt(refusal *connect.Error, code messages.FailureCode) error {
	return withFailure(refusal.Code(), messages.Failf(code, "%s; %s", refusal.Message(), maybeStored))
}

// describeSilence says what became of each server that did not answer.
func (t *attempts) describeSilence() string {
	var outcomes []string
	for _, network := range t.networkErrors {
		if network != nil {
			outcomes = append(outcomes, network.address+": "+network.reason())
		}
	}
	advice := "check that one is running there"
	if t.inDoubt() {
		advice = maybeStored
	}
	return "no server answered at " + strings.Join(outcomes, ", nor at ") + "; " + advice
}

// interrupted adds to the context's error what the call was waiting for.
func (t *attempts) interrupted(cause error) error {
	switch {
	case errors.Is(cause, context.Canceled):
	case t.refusal != nil && t.inDoubt():
		cause = fmt.Errorf("%w; the last answer was: %s; %s", cause, t.refusal.Message(), maybeStored)
	case t.refusal != nil:
		cause = fmt.Errorf("%w; the last answer was: %s", cause, t.refusal.Message())
	case !slices.Contains(t.networkErrors, nil):
		return connect.NewError(connect.CodeUnavailable, fmt.Errorf("%s (%w)", t.describeSilence(), cause))
	}
	return connectError(cause)
}
