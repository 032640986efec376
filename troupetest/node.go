package troupetest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/await"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/sim"
	"github.com/troupe/troupe/messages"
)

const (
	// tryTimeout is how long a request waits for one server, beyond any watch that it asks for.
	tryTimeout = time.Minute
	// retryDelay is the pause before a request is repeated. A call through a member that is down takes as long, so that
	// time passes for a client that keeps trying.
	retryDelay = 100 * time.Millisecond
	// courierSlack is how long past its deadline a call waits for the courier's own account of it.
	courierSlack = 100 * time.Millisecond
)

// Call makes a request of the API, and repeats it through elections and outages.
func (m *Member) Call(ctx context.Context, request proto.Message) (proto.Message, error) {
	switch request.(type) {
	case nil, *messages.LogsRequest, *messages.BackupRequest, *messages.SubscribeRequest, *messages.CreateTokenRequest,
		*messages.RemoveServerRequest:
		return nil, named.Invalid("a simulated cluster does not serve %T", request)
	}
	return m.cluster.call(ctx, m, request)
}

// Wait returns a service's status once it is healthy, or a job's once it has succeeded.
func (m *Member) Wait(ctx context.Context, namespace, name string) (*messages.ServiceStatus, error) {
	c := m.cluster
	deadline, _ := c.deadlineOf(ctx)
	ctx = context.WithValue(ctx, deadlineKey{}, deadline)
	list := func(request *messages.ListServicesRequest) (*messages.ListServicesResponse, error) {
		reply, err := m.Call(ctx, request)
		response, _ := reply.(*messages.ListServicesResponse)
		return response, err
	}
	return await.Service(list, namespace, name)
}

// call is made by a member, or from outside the cluster if that is nil. It returns no failure that can be retried.
func (c *Cluster) call(ctx context.Context, from *Member, request proto.Message) (proto.Message, error) {
	deadline, _ := c.deadlineOf(ctx)
	var problem error = unavailable("no server has answered")
	for ctx.Err() == nil && c.Now().Before(deadline) {
		if from != nil && from.process == nil {
			c.Advance(retryDelay)
			return nil, fmt.Errorf("%s is down", from.name)
		}
		if server := c.serverFor(from); server != nil {
			switch reply := server.ask(ctx, deadline, request).(type) {
			case nil, *actor.DeadLetterResponse:
			case *messages.Failure:
				if !reply.Retryable() {
					return nil, reply
				}
				problem = reply
			default:
				return reply, nil
			}
			request = sim.AsRetry(request)
		}
		c.Advance(min(retryDelay, deadline.Sub(c.Now())))
	}
	return nil, fmt.Errorf("%w: %s", whyEnded(ctx), problem.Error())
}

// whyEnded is the error of a wait that was given up. One without a deadline ends before its context does.
func whyEnded(ctx context.Context) error { return cmp.Or(ctx.Err(), context.DeadlineExceeded) }

// serverFor returns the member's own server, or else one that has a quorum and can be reached, or nil.
func (c *Cluster) serverFor(from *Member) *process {
	if slices.Contains(c.servers, from) {
		return from.process
	}
	for _, m := range c.servers {
		if m.hasQuorum() && (from == nil || from.running() && c.network.Connected(from, m)) {
			return m.process
		}
	}
	return nil
}

// ask returns the answer of the server's gateway, or nil if none came.
func (p *process) ask(ctx context.Context, deadline time.Time, request proto.Message) (reply proto.Message) {
	c, registry := p.cluster, p.system.ProcessRegistry
	if limit := c.Now().Add(tryTimeout); limit.Before(deadline) {
		deadline = limit
	}
	var sender *actor.PID
	c.await(deadline, func() bool { return p.Dead || ctx.Err() != nil }, func(done func()) {
		sender, _ = registry.Add(sim.ReplyFunc(func(answer proto.Message) {
			reply = answer
			done()
		}), "client"+registry.NextId())
		p.system.Root.RequestWithCustomSender(p.server.Gateway(), request, sender)
	})
	registry.Remove(sender)
	return reply
}

// Courier is for package troupe. It carries the calls to actors through whichever process the member has.
func (m *Member) Courier() named.Courier { return courier{m} }

type courier struct{ member *Member }

func (r courier) Submit(call named.Call, done func(named.Result)) {
	if p := r.member.process; p != nil {
		p.agent.Courier().Submit(call, done)
	} else {
		done(failed(call, call.Repeat, r.member.name+" is down"))
	}
}

func (r courier) Do(ctx context.Context, call named.Call) (result named.Result) {
	c, p := r.member.cluster, r.member.process
	deadline, given := c.deadlineOf(ctx)
	left := deadline.Sub(c.Now())
	switch {
	case ctx.Err() != nil || left <= 0:
		return failed(call, call.Repeat, whyEnded(ctx).Error())
	case p == nil:
		c.Advance(min(retryDelay, left))
		return failed(call, call.Repeat, r.member.name+" is down")
	case given:
		call.Timeout = min(cmp.Or(call.Timeout, left), left)
	}
	cancelled := func() bool { return ctx.Err() != nil && c.Now().Before(deadline) }
	answered := c.await(deadline.Add(courierSlack), func() bool { return p.Dead || cancelled() }, func(done func()) {
		r.Submit(call, func(answer named.Result) {
			result = answer
			done()
		})
	})
	switch {
	case answered:
		return result
	case p.Dead:
		return failed(call, true, r.member.name+" has crashed")
	}
	return failed(call, true, whyEnded(ctx).Error())
}

func failed(call named.Call, inDoubt bool, reason string) named.Result {
	failure := unavailable("the call to %v was not made: %s", call.Target, reason)
	if inDoubt {
		const format = "the call to %v may have taken effect: %s"
		failure = messages.Failf(messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN, format, call.Target, reason)
	}
	return named.Result{Failure: failure}
}
