package link

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
)

const (
	dialTimeout = 5 * time.Second
	// missedHeartbeats is how many may go unanswered. It is fewer than make a node unreachable, so
	// that an agent has time to dial again first.
	missedHeartbeats = 3
)

var dialBackoff = kit.Backoff{First: 20 * time.Millisecond, Cap: 2 * time.Second}

// AgentConfig describes an agent's end of its link.
type AgentConfig struct {
	Dialer  Dialer
	Journal registrar.Client
	// Hello says what the node offers. The link adds its identity and protocol.
	Hello *messages.Hello
	// Tasks gets Assignments and Logs gets LogRequests. The parent gets each Welcome, and each Failure
	// with which a server refuses the agent.
	Tasks, Logs *actor.PID
}

// Dial returns the agent's end of a link, which stays connected for as long as it can. Frames sent to
// it while it is not are dropped, since every connection begins with a full exchange.
func Dial(config AgentConfig) kit.Actor { return &agentEnd{AgentConfig: config} }

type agentEnd struct {
	AgentConfig
	conn Conn
	// beat is zero until the agent is welcomed.
	beat     time.Duration
	timer    *kit.Pending
	silent   int
	failures int
}

func (a *agentEnd) Start(c *kit.Context) {
	if a.Journal.Snapshot().Identity().GetKey() != "" {
		a.dial(c)
		return
	}
	// The key is durable before any server hears it, so that a crash cannot make two nodes of one agent.
	a.remember(c, &messages.Identity{Key: fmt.Sprintf("%016x%016x", c.Random(), c.Random())}, func() { a.dial(c) })
}

func (a *agentEnd) Receive(c *kit.Context, message proto.Message) {
	if a.beat == 0 {
		return
	}
	switch message := message.(type) {
	case *messages.AgentFrame:
		send(c, a.conn, message)
	case *messages.Disconnect:
		a.drop(c, errors.New(message.Reason))
	}
}

func (a *agentEnd) Stop(*kit.Context) {
	if a.conn != nil {
		a.conn.Close()
	}
}

func (a *agentEnd) remember(c *kit.Context, identity *messages.Identity, then func()) {
	edit := &messages.EditJournal{Identity: identity}
	a.Journal.Submit(c, &messages.Operation{Kind: &messages.Operation_EditJournal{EditJournal: edit}}, func(outcome *messages.Outcome) {
		if outcome.Failure != nil {
			c.Fail(fmt.Errorf("store the agent's identity: %w", outcome.Failure))
		}
		then()
	})
}

func (a *agentEnd) dial(c *kit.Context) {
	dialer := a.Dialer
	kit.Go(c, "dial", dialTimeout, func(ctx context.Context) (Conn, error) { return dialer.Dial(ctx, "") }, func(conn Conn, err error) {
		if err != nil {
			a.drop(c, err)
			return
		}
		a.conn = conn
		a.timer = c.After(dialTimeout, func() { a.drop(c, errors.New("the server did not answer")) })
		hello := proto.CloneOf(a.Hello)
		hello.Protocol, hello.Identity = protocol, a.Journal.Snapshot().Identity()
		send(c, conn, &messages.AgentFrame{Kind: &messages.AgentFrame_Hello{Hello: hello}})
		listen(c, conn, func(frame *messages.ServerFrame) bool {
			if a.conn == conn {
				a.handle(c, frame)
			}
			return a.conn == conn
		}, func(err error) {
			if a.conn == conn {
				a.drop(c, err)
			}
		})
	})
}

func (a *agentEnd) handle(c *kit.Context, frame *messages.ServerFrame) {
	a.silent = 0
	switch kind := frame.Kind.(type) {
	case *messages.ServerFrame_Welcome:
		a.welcomed(c, kind.Welcome)
	case *messages.ServerFrame_Refused:
		c.Send(c.Parent(), kind.Refused)
		a.drop(c, kind.Refused)
	case *messages.ServerFrame_Assignments:
		c.Send(a.Tasks, kind.Assignments)
	case *messages.ServerFrame_LogRequest:
		c.Send(a.Logs, kind.LogRequest)
	case *messages.ServerFrame_Heartbeat:
		// A link that is welcomed and then dropped at once must still back off.
		a.failures = 0
	}
}

func (a *agentEnd) welcomed(c *kit.Context, welcome *messages.Welcome) {
	a.timer.Cancel()
	a.beat = max(time.Duration(welcome.HeartbeatNanos), time.Millisecond)
	a.timer = c.After(a.beat, func() { a.heartbeat(c) })
	a.remember(c, &messages.Identity{Cluster: welcome.Cluster, Node: welcome.Node}, func() { c.Send(c.Parent(), welcome) })
}

func (a *agentEnd) heartbeat(c *kit.Context) {
	if a.silent++; a.silent >= missedHeartbeats {
		a.drop(c, errors.New("the server has gone silent"))
		return
	}
	send(c, a.conn, &messages.AgentFrame{Kind: &messages.AgentFrame_Heartbeat{Heartbeat: &messages.Heartbeat{}}})
	a.timer = c.After(a.beat, func() { a.heartbeat(c) })
}

func (a *agentEnd) drop(c *kit.Context, reason error) {
	c.Log().Debug("not connected", "reason", reason)
	a.Stop(c)
	a.timer.Cancel()
	a.conn, a.beat = nil, 0
	a.timer = c.After(dialBackoff.Delay(a.failures, c.Random()), func() { a.dial(c) })
	a.failures++
}
