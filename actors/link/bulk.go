package link

import (
	"context"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// outputTimeout is how long the node has to read its output. The leader waits longer.
const outputTimeout = 15 * time.Second

// openBulk starts the end of a bulk link, in place of any that the leader has given up.
func (a *agentEnd) openBulk(c *kit.Context, ticket *plumbing.BulkTicket) {
	a.closeBulk(c)
	a.bulks++
	config, address := a.AgentConfig, a.address
	a.bulk = c.Spawn("bulk-"+strconv.Itoa(a.bulks), func() kit.Actor {
		return &bulkEnd{AgentConfig: config, address: address, ticket: ticket}
	})
}

func (a *agentEnd) closeBulk(c *kit.Context) {
	if a.bulk != nil {
		c.StopChild(a.bulk)
		a.bulk = nil
	}
}

// bulkEnd is an agent's end of one bulk link. It is an actor of its own so that no heartbeat waits while it encodes.
// It dials once, and the leader asks for another if that fails.
type bulkEnd struct {
	AgentConfig
	address string
	ticket  *plumbing.BulkTicket
	// flow is nil until it is connected. Meanwhile the answers to requests of an earlier link wait in unsent.
	flow   *flow
	unsent []*plumbing.AgentFrame
}

func (b *bulkEnd) Start(c *kit.Context) {
	leave := func(reason error) {
		c.Log().Debug("the bulk link has ended", "reason", reason)
		c.SendAs(c.Self(), c.Parent(), &plumbing.BulkClosed{})
	}
	dial := func(ctx context.Context) (Conn, error) { return b.Dialer.Dial(ctx, b.address) }
	kit.Go(c, "dial "+b.address, dialTimeout, dial, func(conn Conn, err error) {
		if err != nil {
			leave(err)
			return
		}
		b.flow = &flow{conn: conn, bulk: true}
		b.flow.sendFirst(c, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_BulkHello{BulkHello: b.ticket}})
		for _, frame := range b.unsent {
			b.flow.send(c, frame)
		}
		b.unsent = nil
		receive(c, b.flow, func() bool { return true }, func(f *plumbing.ServerFrame) { b.handle(c, f) }, leave)
	})
}

func (b *bulkEnd) Receive(c *kit.Context, message proto.Message) {
	frame, isFrame := message.(*plumbing.AgentFrame)
	switch {
	case !isFrame:
	case b.flow == nil:
		b.unsent = append(b.unsent, frame)
	default:
		b.flow.send(c, frame)
	}
}

func (b *bulkEnd) Stop(*kit.Context) {
	if b.flow != nil {
		b.flow.close()
	}
}

func (b *bulkEnd) handle(c *kit.Context, frame *plumbing.ServerFrame) {
	switch kind := frame.Kind.(type) {
	case *plumbing.ServerFrame_Welcome:
		b.flow.agree(kind.Welcome.GetProtocol())
	case *plumbing.ServerFrame_LogRequest:
		c.Send(b.Logs, kind.LogRequest)
	case *plumbing.ServerFrame_Exec:
		c.Send(b.Execs, kind.Exec)
	case *plumbing.ServerFrame_Output:
		b.readOutput(c, kind.Output)
	}
}

func (b *bulkEnd) readOutput(c *kit.Context, call *plumbing.OutputCall) {
	kit.Ask(c, b.Logs, call.GetRequest(), outputTimeout, func(response *messages.ReadOutputResponse, err error) {
		answer := &plumbing.OutputAnswer{Call: call.GetCall(), Response: response}
		if err != nil {
			answer.Failure = messages.AsFailure(err)
		}
		b.flow.send(c, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_Output{Output: answer}})
	})
}
