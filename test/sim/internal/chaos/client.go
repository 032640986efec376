package chaos

import (
	"fmt"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/internal/sim"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/test/sim/internal/audit"
)

// replyTime is the longest that a gateway may take over a request.
const replyTime = time.Minute

// call is a request that a client repeats, at any server, until it has a final answer. It does not wait
// long for one, so two tries of it are often under way together.
type call struct {
	*cluster
	audited *audit.Call
	what    string
	request message
	only    *machine
	done    func(message)
	cancel  func()
	tries   int
	// retried is set once a write has been sent as a retry. From then on, only an answer to a retry counts.
	retried bool
}

func (c *cluster) requestID() string {
	c.requests++
	return fmt.Sprint("request-", c.requests)
}

func (c *cluster) send(what string, request message, done func(message)) {
	c.sendTo(nil, what, request, done)
}

func (c *cluster) sendTo(only *machine, what string, request message, done func(message)) {
	c.inHand++
	c.note("client: %s: %v", what, request)
	(&call{cluster: c, audited: c.audit.Call(request), what: what, request: request, only: only, done: done}).try()
}

// await runs the world until a request has its answer.
func (c *cluster) await(what string, request message) message { return c.awaitAt(nil, what, request) }

func (c *cluster) awaitAt(only *machine, what string, request message) (reply message) {
	if c.audit.Violation != nil {
		return nil
	}
	c.sendTo(only, what, request, func(final message) { reply = final })
	if !c.until(2*replyTime, func() bool { return reply != nil }) {
		c.audit.Fail(audit.Convergence, "a healthy cluster gave no final answer to: %s", what)
	}
	failure, failed := reply.(*messages.Failure)
	if failed && failure.Code != messages.FailureCode_FAILURE_CODE_UNAUTHENTICATED {
		c.audit.Fail(audit.Convergence, "%s: %v", what, failure)
	}
	return reply
}

func (c *call) retry(after time.Duration) {
	if c.cancel != nil {
		c.cancel()
	}
	c.cancel = c.world.AfterFunc(after, c.try)
}

func (c *call) try() {
	m := c.only
	if m == nil {
		m = oneOf(c.cluster, c.servers...)
	}
	c.tries++
	if m.process == nil {
		c.retry(c.pause())
		return
	}
	c.retry(oneOf(c.cluster, time.Second, 5*time.Second))
	request := c.request
	if c.audited.Tried() || c.retried {
		request, c.retried = sim.AsRetry(request), true
	}
	if !c.injector.over && c.injector.pause > 0 && c.oneIn(16) {
		// The request is delayed, as it would be in the socket of a frozen server.
		c.result.Faults["late request"]++
		store := c.store
		c.world.AfterFunc(time.Duration(c.random.IntN(20_000))*time.Millisecond, func() {
			// No socket outlasts a restore, which begins by stopping every server.
			if c.store == store {
				c.deliver(m, request)
			}
		})
	} else {
		c.deliver(m, request)
	}
}

func (c *call) deliver(m *machine, request message) {
	if m.process == nil {
		return
	}
	p, lapses, registry := m.process, m.process.lapses, c.system.ProcessRegistry
	answered := false
	overdue := c.world.AfterFunc(replyTime, func() {
		if !p.Dead && p.lapses == lapses {
			c.audit.Fail(audit.Replies, "%s has not answered in %v: %s", m.name, replyTime, c.what)
		}
	})
	sender, _ := registry.Add(sim.ReplyFunc(func(reply message) {
		if answered {
			c.audit.Fail(audit.Replies, "%s answered twice: %s", m.name, c.what)
		}
		answered = true
		overdue()
		c.answered(m, request, reply)
	}), "client"+registry.NextId())
	c.system.Root.RequestWithCustomSender(m.server.tree.Gateway(), request, sender)
}

func (c *call) pause() time.Duration {
	return min(time.Duration(c.tries)*100*time.Millisecond, 2*time.Second)
}

func (c *call) answered(m *machine, request, reply message) {
	c.audited.Answered(reply)
	failure, _ := reply.(*messages.Failure)
	_, undelivered := reply.(*actor.DeadLetterResponse)
	switch {
	case c.done == nil, c.retried && request == c.request:
	case undelivered || failure.Retryable():
		c.retry(c.pause())
	case !c.injector.over && c.injector.pause > 0 && c.oneIn(8):
		c.result.Faults["lost reply"]++
	default:
		if _, list := reply.(*messages.ListServicesResponse); !list {
			c.note("client: %s: %s answers %v", c.what, m.name, reply)
		}
		done := c.done
		c.done = nil
		c.cancel()
		c.audited.Closed(reply)
		c.world.Schedule(func() {
			c.inHand--
			done(reply)
		})
	}
}
