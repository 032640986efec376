package api

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/troupe/troupe/messages"
)

const (
	shortestRest = 20 * time.Millisecond
	longestRest  = time.Second
	maybeStored  = "the change may have been stored, so look before you repeat it"
)

// call tries the servers in turn, and pauses after each round.
func call[Request proto.Message, Response any](
	ctx context.Context, c *Client, method func(stub, context.Context, Request) (Response, error), request Request,
) (Response, error) {
	var none Response
	marked, write := any(request).(interface{ GetRetry() bool })
	history := tries{
		patience: c.patience, leaderPatience: c.leaderPatience,
		write: write, uncertain: write && marked.GetRetry(), silent: make([]*networkError, len(c.servers)),
	}
	for first := int(c.preferred.Load()); ; {
		for turn := range c.servers {
			index := (first + turn) % len(c.servers)
			began := time.Now()
			response, err := method(c.servers[index].stub, ctx, request)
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
		if !history.rest(ctx) {
			return none, history.interrupted(ctx.Err())
		}
	}
}

// tries is what has come of one call so far.
type tries struct {
	patience, leaderPatience time.Duration

	write bool
	// uncertain is set once a try may have taken effect.
	uncertain bool
	// refusal is the last answer from any server, and silent what each has done since.
	refusal     *connect.Error
	silent      []*networkError
	silentSince time.Time
	// unavailableSince is the first of the latest run of answers that the cluster cannot serve.
	unavailableSince time.Time
	firstRest        time.Time
}

// inDoubt reports whether the call is a write that may have been stored.
func (t *tries) inDoubt() bool { return t.write && t.uncertain }

// rest pauses for a small share of the time spent so far, so that a call is late by little after an
// election, and costs little in a long outage. It reports whether the context is still live.
func (t *tries) rest(ctx context.Context) bool {
	if t.firstRest.IsZero() {
		t.firstRest = time.Now()
	}
	ceiling := min(max(time.Since(t.firstRest)/8, shortestRest), longestRest)
	select {
	case <-time.After(ceiling/2 + rand.N(ceiling/2)):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// record returns the error that ends the call, or nil if it is worth another try.
func (t *tries) record(server int, began time.Time, err error) error {
	network, silent := errors.AsType[*networkError](err)
	if !silent {
		return t.answered(err)
	}
	t.silent[server] = network
	t.uncertain = t.uncertain || network.connected
	if t.silentSince.IsZero() {
		t.silentSince = began
		if network.connected {
			// The server may have been answering pings until just now.
			t.silentSince = time.Now()
		}
	}
	switch {
	case slices.Contains(t.silent, nil):
		return nil
	case !slices.ContainsFunc(t.silent, func(e *networkError) bool { return !e.untrusted() }):
		return connect.NewError(connect.CodeUnauthenticated,
			fmt.Errorf("%s: %w; check that the token and the address are of the same cluster", network.address, network.cause))
	case time.Since(t.silentSince) >= t.patience:
		return connect.NewError(connect.CodeUnavailable, errors.New(t.silence()))
	}
	return nil
}

func (t *tries) answered(err error) error {
	refusal, ok := errors.AsType[*connect.Error](err)
	if !ok {
		return connect.NewError(connect.CodeUnknown, err)
	}
	// Without a Failure, these codes come from a server that is stopping, or whose clock for the
	// deadline ran out just before ours.
	code := refusal.Code()
	retry := code == connect.CodeUnavailable || code == connect.CodeCanceled || code == connect.CodeDeadlineExceeded
	failure := failureOf(err)
	if failure != nil {
		refusal, retry = withFailure(code, failure), failure.Retryable()
	}
	if !retry {
		if t.inDoubt() && code == connect.CodeUnauthenticated {
			// This try did not reach the registry, so it says nothing of those before it.
			return withFailure(code, messages.Failf(messages.FailureCode_FAILURE_CODE_UNAUTHENTICATED, "%s; %s", refusal.Message(), maybeStored))
		}
		return refusal
	}
	t.uncertain = t.uncertain || failure == nil || failure.Code == messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN
	t.silentSince = time.Time{}
	clear(t.silent)
	if code != connect.CodeDeadlineExceeded {
		t.refusal = refusal
	}
	switch {
	case code != connect.CodeUnavailable:
		t.unavailableSince = time.Time{}
	case t.unavailableSince.IsZero():
		t.unavailableSince = time.Now()
	case time.Since(t.unavailableSince) < t.leaderPatience:
	case t.inDoubt():
		return withFailure(code, messages.Failf(messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN, "%s; %s", refusal.Message(), maybeStored))
	default:
		return refusal
	}
	return nil
}

// silence says what became of each server that did not answer.
func (t *tries) silence() string {
	var outcomes []string
	for _, network := range t.silent {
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
func (t *tries) interrupted(cause error) error {
	switch {
	case errors.Is(cause, context.Canceled):
	case t.refusal != nil && t.inDoubt():
		cause = fmt.Errorf("%w; the last answer was: %s; %s", cause, t.refusal.Message(), maybeStored)
	case t.refusal != nil:
		cause = fmt.Errorf("%w; the last answer was: %s", cause, t.refusal.Message())
	case !slices.Contains(t.silent, nil):
		return connect.NewError(connect.CodeUnavailable, fmt.Errorf("%s (%w)", t.silence(), cause))
	}
	return connectError(cause)
}
