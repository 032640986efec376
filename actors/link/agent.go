package link

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
)

const (
	// stagger is how long a dial goes on alone before the next address is tried beside it. So
	// addresses that are silent, however many, cannot keep an agent from one that answers.
	stagger     = 200 * time.Millisecond
	dialTimeout = 5 * time.Second
	// The time that a server gets to answer a Hello is short at first, to get past one that is frozen,
	// and grows to dialTimeout, to let one that is swamped catch up.
	firstPatience = time.Second
	// missedHeartbeats is how many may go unanswered. It is fewer than make a node unreachable, so
	// that an agent has time to move to another server first.
	missedHeartbeats = 3
	// complainAfter is how long a link may be down before that is worth a warning.
	complainAfter = 3 * time.Second
)

var dialBackoff = backoff.Policy{First: 20 * time.Millisecond, Cap: time.Second}

// AgentConfig describes an agent's end of its link.
type AgentConfig struct {
	Dialer Dialer
	// Servers are addresses to try, beside those that the journal has learnt.
	Servers []string
	Journal registrar.Client
	// Hello says what the node offers. The link adds its identity and protocol.
	Hello *plumbing.Hello
	// Tasks gets Welcome, Assignments, Lease and Disconnect, and Logs gets LogRequests. The parent gets
	// each Welcome, and each Failure with which a server refuses the agent.
	Tasks, Logs *actor.PID
	// Routes gets Welcome, Routes, Departure and Disconnect.
	Routes *actor.PID
	// Execs gets ExecCalls.
	Execs *actor.PID
}

// NewAgentEnd returns the agent's end of a link, which stays connected for as long as it can. Frames sent to
// it while it is not are dropped, since every connection begins with a full exchange. It answers a bare
// Heartbeat with the same while it is connected, and otherwise with Disconnect.
func NewAgentEnd(config AgentConfig) kit.Actor {
	return &agentEnd{AgentConfig: config, dialling: make(map[string]bool)}
}

type agentEnd struct {
	AgentConfig
	route    route
	dialling map[string]bool
	// staggering is set within a round, and not in the pause between two.
	staggering bool
	conn       Conn
	flow       *flow
	// address is the one that is connected, or else was dialled last in this round.
	address string
	// beat is zero until the agent is welcomed.
	beat   time.Duration
	timer  *kit.Pending
	silent int
	// No connection is made during a pause, or once the agent has been refused as a copy of another.
	pause  *kit.Pending
	isCopy bool
	// rounds and timeouts count since the link last worked.
	rounds, timeouts int
	outage           outage
	// refusal is the last one logged.
	refusal string
	// drivers is the latest word of the node's drivers, and advertised what this connection has carried.
	drivers, advertised *plumbing.Drivers
	// interrupted is set once the agent starts no more tasks.
	interrupted bool
}

func (a *agentEnd) Start(c *kit.Context) {
	identity := a.Journal.Snapshot().Identity()
	a.drivers = &plumbing.Drivers{Drivers: a.Hello.Drivers}
	a.route = route{seeds: a.Servers, servers: identity.GetServers()}
	if a.wasRefusedAsCopy(c) {
		return
	}
	if identity.GetKey() != "" {
		a.dial(c)
		return
	}
	// The key is durable before any server hears it, so that a crash cannot make two nodes of one agent.
	a.remember(c, &plumbing.AgentIdentity{Key: fmt.Sprintf("%016x%016x", c.Random(), c.Random())}, func() { a.dial(c) })
}

func (a *agentEnd) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Drivers:
		a.drivers = message
		a.advertise(c)
	case *plumbing.Interrupt:
		a.interrupted = true
		a.advertise(c)
	}
	if a.beat == 0 {
		if _, asked := message.(*plumbing.Heartbeat); asked {
			c.Respond(&plumbing.Disconnect{})
		}
		return
	}
	switch message := message.(type) {
	case *plumbing.Heartbeat:
		c.Respond(message)
	case *plumbing.AgentFrame:
		if message.GetLease() != nil {
			a.flow.sendFirst(c, message)
		} else {
			a.flow.send(c, message)
		}
	case *plumbing.Disconnect:
		if message.PauseNanos > 0 {
			a.hangUp(c)
			a.pause = c.After(time.Duration(message.PauseNanos), func() { a.dial(c) })
		} else {
			a.drop(c, errors.New(message.Reason))
		}
	}
}

func (a *agentEnd) Stop(c *kit.Context) {
	if a.conn != nil {
		a.flow.close()
	}
	if a.beat != 0 {
		c.Send(a.Tasks, &plumbing.Disconnect{})
		c.Send(a.Routes, &plumbing.Disconnect{})
	}
}

func (a *agentEnd) remember(c *kit.Context, identity *plumbing.AgentIdentity, then func()) {
	edit := &plumbing.EditJournal{Identity: identity}
	a.Journal.Submit(c, &plumbing.Operation{Kind: &plumbing.Operation_EditJournal{EditJournal: edit}}, func(outcome *plumbing.Outcome) {
		if outcome.Failure != nil {
			c.Fail(fmt.Errorf("store the agent's identity: %w", outcome.Failure))
		}
		then()
	})
}

func (a *agentEnd) dial(c *kit.Context) {
	a.timer.Cancel()
	address, ok := a.route.next(c.Random())
	for ok && a.dialling[address] {
		address, ok = a.route.next(c.Random())
	}
	if !ok {
		a.staggering = false
		a.timer = c.After(dialBackoff.Delay(a.rounds, c.Random()), func() { a.dial(c) })
		a.rounds++
		return
	}

	dialer := a.Dialer
	a.address, a.dialling[address], a.staggering = address, true, true
	a.timer = c.After(stagger, func() { a.dial(c) })
	kit.Go(c, "dial "+address, dialTimeout, func(ctx context.Context) (Conn, error) { return dialer.Dial(ctx, address) }, func(conn Conn, err error) {
		delete(a.dialling, address)
		switch {
		case a.conn != nil || a.pause.Waiting() || a.isCopy:
			if err == nil {
				conn.Close()
			}
		case err == nil:
			a.greet(c, conn, address)
		default:
			a.complain(c, address, err)
			if a.address == address && a.staggering {
				a.dial(c)
			}
		}
	})
}

func (a *agentEnd) greet(c *kit.Context, conn Conn, address string) {
	a.timer.Cancel()
	a.conn, a.address = conn, address
	a.flow = newAgentFlow(conn, func() { a.silent = 0 })
	a.timer = c.After(min(firstPatience*time.Duration(1+a.timeouts), dialTimeout), func() {
		a.timeouts++
		a.drop(c, kit.ErrTimeout)
	})
	hello := proto.CloneOf(a.Hello)
	hello.Protocol, hello.Identity = protocol, a.Journal.Snapshot().Identity()
	hello.HasVolumes = a.Journal.Snapshot().HasJournaledVolumes()
	hello.Tasks, hello.NewJournal = a.journaledTasks(), hello.Identity.GetNode() == 0
	a.advertised = a.offeredDrivers()
	hello.Drivers = a.advertised.Drivers
	a.flow.sendFirst(c, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_Hello{Hello: hello}})
	receive(c, a.flow, func(frame *plumbing.ServerFrame) bool {
		if a.conn == conn {
			a.handle(c, frame)
		}
		return a.conn == conn
	}, func(err error) {
		if a.conn == conn {
			a.drop(c, err)
		}
	})
}

// journaledTasks lists those that may be running, or that have ended by themselves.
func (a *agentEnd) journaledTasks() (ids []uint64) {
	for run := range a.Journal.Snapshot().Runs() {
		state := run.Result.GetState()
		if state != messages.TaskState_TASK_STATE_STOPPED && state != messages.TaskState_TASK_STATE_LOST {
			ids = append(ids, run.Task.Id)
		}
	}
	return ids
}

func (a *agentEnd) handle(c *kit.Context, frame *plumbing.ServerFrame) {
	switch kind := frame.Kind.(type) {
	case *plumbing.ServerFrame_Welcome:
		a.welcomed(c, kind.Welcome)
	case *plumbing.ServerFrame_Directory:
		a.directed(c, kind.Directory)
	case *plumbing.ServerFrame_Refused:
		if kind.Refused.GetMessage() != a.refusal {
			a.refusal = kind.Refused.GetMessage()
			c.Log().Warn("the leader refuses this agent", "reason", a.refusal)
		}
		if kind.Refused.GetCode() == messages.FailureCode_FAILURE_CODE_FORBIDDEN {
			a.refusedAsCopy(c, kind.Refused)
			return
		}
		c.Send(c.Parent(), kind.Refused)
		a.drop(c, kind.Refused)
	case *plumbing.ServerFrame_Assignments:
		c.Send(a.Tasks, kind.Assignments)
	case *plumbing.ServerFrame_Routes:
		c.Send(a.Routes, kind.Routes)
	case *plumbing.ServerFrame_Deregistration:
		c.Send(a.Routes, kind.Deregistration)
	case *plumbing.ServerFrame_Lease:
		c.Send(a.Tasks, kind.Lease)
	case *plumbing.ServerFrame_LogRequest:
		c.Send(a.Logs, kind.LogRequest)
	case *plumbing.ServerFrame_Exec:
		c.Send(a.Execs, kind.Exec)
	case *plumbing.ServerFrame_Tree:
		a.flow.send(c, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_Tree{Tree: c.DescribeTree()}})
	case *plumbing.ServerFrame_Heartbeat:
		// Only now has the link proved itself. One that is welcomed and then dropped must still back off.
		a.rounds, a.timeouts = 0, 0
		a.route.connected(a.address)
	}
}

func (a *agentEnd) welcomed(c *kit.Context, welcome *plumbing.Welcome) {
	a.timer.Cancel()
	a.refusal = ""
	a.outage.end(c, "connected to the leader", "address", a.address)
	a.beat = max(time.Duration(welcome.HeartbeatNanos), time.Millisecond)
	a.timer = c.After(a.beat, func() { a.heartbeat(c) })
	a.flow.agree(welcome.Protocol)
	c.Send(a.Routes, welcome)
	c.Send(a.Tasks, welcome)
	a.remember(c, &plumbing.AgentIdentity{Cluster: welcome.Cluster, Node: welcome.Node}, func() { c.Send(c.Parent(), welcome) })
	if welcome.ListVolumes {
		a.listVolumes(c)
	}
	a.advertise(c)
}

func (a *agentEnd) advertise(c *kit.Context) {
	offered := a.offeredDrivers()
	if a.beat != 0 && !proto.Equal(offered, a.advertised) {
		a.advertised = offered
		a.flow.send(c, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_Drivers{Drivers: offered}})
	}
}

// offeredDrivers has none that works once the agent is interrupted, so that its tasks are replaced on other nodes.
func (a *agentEnd) offeredDrivers() *plumbing.Drivers {
	if !a.interrupted {
		return a.drivers
	}
	offered := proto.CloneOf(a.drivers)
	for _, state := range offered.Drivers {
		if state.Problem == "" {
			state.Problem = plumbing.ShuttingDown
		}
	}
	return offered
}

// directed journals only the leader's list, since a follower's may be behind.
func (a *agentEnd) directed(c *kit.Context, directory *plumbing.Directory) {
	a.route.learn(directory)
	if a.beat == 0 {
		a.drop(c, errors.New("it does not lead"))
	} else if !slices.Equal(directory.Servers, a.Journal.Snapshot().Identity().GetServers()) {
		a.remember(c, &plumbing.AgentIdentity{Servers: directory.Servers}, func() {})
	}
}

func (a *agentEnd) heartbeat(c *kit.Context) {
	a.silent++
	if a.silent > missedHeartbeats {
		a.drop(c, errors.New("it has gone silent"))
		return
	}
	a.flow.sendFirst(c, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_Heartbeat{Heartbeat: &plumbing.Heartbeat{}}})
	// The slow beat of a large cluster quickens once one goes unanswered, to leave time to find another server.
	probe := min(a.beat, max(a.beat/2, time.Second))
	a.timer = c.After(probe, func() {
		if a.silent > 0 || probe == a.beat {
			a.heartbeat(c)
		} else {
			a.timer = c.After(a.beat-probe, func() { a.heartbeat(c) })
		}
	})
}

func (a *agentEnd) complain(c *kit.Context, address string, reason error) {
	c.Log().Debug("not connected", "address", address, "reason", reason)
	a.outage.note(c, "no leader can be reached; tasks run on, and the agent keeps trying", fmt.Errorf("%s: %w", address, reason))
}

func (a *agentEnd) drop(c *kit.Context, reason error) {
	a.complain(c, a.address, reason)
	a.hangUp(c)
	a.dial(c)
}

func (a *agentEnd) hangUp(c *kit.Context) {
	a.timer.Cancel()
	a.Stop(c)
	a.conn, a.flow, a.beat = nil, nil, 0
}

// outage logs a link that stays down once, and once more when it is back.
type outage struct {
	warning *kit.Pending
	warned  bool
	last    error
}

func (o *outage) note(c *kit.Context, warning string, reason error) {
	o.last = reason
	if !o.warned && !o.warning.Waiting() {
		o.warning = c.After(complainAfter, func() {
			o.warned = true
			c.Log().Warn(warning, "last", o.last)
		})
	}
}

func (o *outage) end(c *kit.Context, news, key, value string) {
	o.warning.Cancel()
	if o.warned {
		c.Log().Info(news, key, value)
	}
	o.warned = false
}
