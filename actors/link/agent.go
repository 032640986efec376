package link

import (
	"cmp"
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
	// stagger is how long a dial runs alone before the next address is tried as well. So however many addresses are
	// silent, they cannot keep an agent from one that answers.
	stagger     = 200 * time.Millisecond
	dialTimeout = 5 * time.Second
	// The time that a server gets to answer a Hello is short at first, to get past one that is frozen,
	// and grows to dialTimeout, to let one that is overloaded catch up.
	firstWelcomeTimeout = time.Second
	// missedHeartbeats is how many may go unanswered. It is fewer than make a node unreachable, so
	// that an agent has time to move to another server first.
	missedHeartbeats = 3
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
	// Tasks gets Welcome, Assignments, Lease and Disconnect. Logs gets LogRequests, and is asked
	// ReadOutputRequests. The parent gets each Welcome, and each Failure with which a server refuses the agent.
	Tasks, Logs *actor.PID
	// Routes gets Welcome, Routes, Departure and Disconnect.
	Routes *actor.PID
	// Execs gets ExecCalls.
	Execs *actor.PID
	// Uplink gets LeaderFound and Disconnect. It sends Resend to hear the first again, LeaderSilent and
	// ActorsLinkState.
	Uplink *actor.PID
}

// NewAgentEnd returns the agent's end of a link, which stays connected for as long as it can. Frames sent to
// it while it is not are dropped, since every connection begins with a full exchange. It answers a bare
// Heartbeat with the same while it is connected, and otherwise with Disconnect.
func NewAgentEnd(config AgentConfig) kit.Actor {
	return &agentEnd{AgentConfig: config, dialling: make(map[string]bool)}
}

type agentEnd struct {
	AgentConfig
	order    dialOrder
	dialling map[string]bool
	// staggering is set within a round, and not in the pause between two.
	staggering bool
	conn       Conn
	flow       *flow
	// bulk is the end of the bulk link, while there is one, and bulks counts those that there have been.
	bulk  *actor.PID
	bulks int
	// welcome is the last one, and leader what the uplink was told of it.
	welcome *plumbing.Welcome
	leader  *plumbing.LeaderFound
	// actorsLinkDown is what the uplink has said since the last welcome.
	actorsLinkDown bool
	// probes counts the servers that were asked whether they have taken the lead.
	probes int
	// address is the one that is connected, or else was dialled last in this round.
	address string
	// interval is the time between heartbeats. It is zero until the agent is welcomed.
	interval time.Duration
	timer    *kit.Pending
	// unanswered counts the heartbeats that were sent since anything last arrived.
	unanswered int
	// No connection is made during a pause, or once the agent has been refused as a copy of another.
	pause  *kit.Pending
	isCopy bool
	// rounds and timeouts count since the link last worked.
	rounds, timeouts int
	outage           outage
	// refusal is the last one logged.
	refusal string
	// drivers is the latest state of the node's drivers, and advertised is the last that this connection has sent.
	drivers, advertised *plumbing.Drivers
	// interrupted is set once the agent starts no more tasks.
	interrupted bool
}

func (a *agentEnd) Start(c *kit.Context) {
	identity := a.Journal.Snapshot().Identity()
	a.drivers = &plumbing.Drivers{Drivers: a.Hello.Drivers}
	a.order = dialOrder{seeds: a.Servers, servers: identity.GetServers()}
	if a.wasRefusedAsCopy(c) {
		return
	}
	if identity.GetKey() != "" {
		a.dial(c)
		return
	}
	// The key is durable before any server hears it, so that a crash cannot make two nodes of one agent.
	key := fmt.Sprintf("%016x%016x", c.Random(), c.Random())
	a.storeIdentity(c, &plumbing.AgentIdentity{Key: key}, func() { a.dial(c) })
}

func (a *agentEnd) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Drivers:
		a.drivers = message
		a.advertise(c)
	case *plumbing.Interrupt:
		a.interrupted = true
		a.advertise(c)
	case *plumbing.BulkClosed:
		if c.Sender().Equal(a.bulk) {
			a.closeBulk(c)
		}
	}
	if a.interval == 0 {
		if _, asked := message.(*plumbing.Heartbeat); asked {
			c.Respond(&plumbing.Disconnect{})
		}
		return
	}
	switch message := message.(type) {
	case *plumbing.Heartbeat:
		c.Respond(message)
	case *plumbing.Resend:
		a.actorsLinkDown = false
		c.Send(a.Uplink, a.leader)
	case *plumbing.ActorsLinkState:
		a.actorsLinkDown = message.Down
	case *plumbing.LeaderSilent:
		a.probeOthers(c)
	case *plumbing.AgentFrame:
		switch {
		case message.GetLease() != nil:
			a.flow.sendFirst(c, message)
		case a.bulk != nil && (message.GetLogReply() != nil || message.GetExec() != nil):
			c.Send(a.bulk, message)
		default:
			a.flow.send(c, message)
		}
	case *plumbing.Disconnect:
		if message.PauseNanos > 0 {
			a.disconnect(c)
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
	if a.interval != 0 {
		c.Send(a.Tasks, &plumbing.Disconnect{})
		c.Send(a.Routes, &plumbing.Disconnect{})
		c.Send(a.Uplink, &plumbing.Disconnect{})
	}
}

func (a *agentEnd) dial(c *kit.Context) {
	a.timer.Cancel()
	address, ok := a.order.next(c.Random())
	for ok && a.dialling[address] {
		address, ok = a.order.next(c.Random())
	}
	if !ok {
		a.staggering = false
		a.timer = c.After(dialBackoff.Delay(a.rounds, c.Random()), func() { a.dial(c) })
		a.rounds++
		return
	}

	a.address = address
	a.dialling[address] = true
	a.staggering = true
	a.timer = c.After(stagger, func() { a.dial(c) })
	dial := func(ctx context.Context) (Conn, error) { return a.Dialer.Dial(ctx, address) }
	kit.Go(c, "dial "+address, dialTimeout, dial, func(conn Conn, err error) {
		delete(a.dialling, address)
		switch {
		case a.conn != nil || a.pause.Waiting() || a.isCopy:
			if err == nil {
				conn.Close()
			}
		case err == nil:
			a.sendHello(c, conn, address)
		default:
			a.logFailure(c, address, err)
			if a.address == address && a.staggering {
				a.dial(c)
			}
		}
	})
}

func (a *agentEnd) sendHello(c *kit.Context, conn Conn, address string) {
	a.timer.Cancel()
	a.conn, a.address = conn, address
	a.flow = &flow{conn: conn, onRead: func() { a.unanswered = 0 }}
	a.timer = c.After(min(firstWelcomeTimeout*time.Duration(1+a.timeouts), dialTimeout), func() {
		a.timeouts++
		a.drop(c, kit.ErrTimeout)
	})
	hello := proto.CloneOf(a.Hello)
	hello.Protocol = protocol
	hello.Bulk = true
	hello.Identity = a.Journal.Snapshot().Identity()
	hello.HasVolumes = a.Journal.Snapshot().HasJournaledVolumes()
	hello.Tasks, hello.EndedTasks = a.journaledTasks()
	hello.NewJournal = hello.Identity.GetNode() == 0
	a.advertised = a.offeredDrivers()
	hello.Drivers = a.advertised.Drivers
	a.flow.sendFirst(c, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_Hello{Hello: hello}})
	current := func() bool { return a.conn == conn }
	receive(c, a.flow, current, func(f *plumbing.ServerFrame) { a.handle(c, f) }, func(err error) { a.drop(c, err) })
}

func (a *agentEnd) handle(c *kit.Context, frame *plumbing.ServerFrame) {
	switch kind := frame.Kind.(type) {
	case *plumbing.ServerFrame_Welcome:
		a.onWelcome(c, kind.Welcome)
	case *plumbing.ServerFrame_Directory:
		a.onDirectory(c, kind.Directory)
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
	case *plumbing.ServerFrame_OpenBulk:
		a.openBulk(c, kind.OpenBulk)
	case *plumbing.ServerFrame_Tree:
		a.flow.send(c, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_Tree{Tree: c.DescribeTree()}})
	case *plumbing.ServerFrame_Heartbeat:
		// The back-off is reset here and not at the Welcome, so that a link which is dropped at once still backs off.
		a.rounds, a.timeouts = 0, 0
		a.order.connected(a.address)
	}
}

func (a *agentEnd) onWelcome(c *kit.Context, welcome *plumbing.Welcome) {
	a.timer.Cancel()
	a.refusal = ""
	a.outage.end(c, "connected to the leader", a.address)
	a.interval = max(time.Duration(welcome.HeartbeatNanos), time.Millisecond)
	a.timer = c.After(a.interval, func() { a.heartbeat(c) })
	a.flow.agree(welcome.Protocol)
	a.tellUplink(c, welcome)
	c.Send(a.Routes, welcome)
	c.Send(a.Tasks, welcome)
	identity := &plumbing.AgentIdentity{Cluster: welcome.Cluster, Node: welcome.Node}
	a.storeIdentity(c, identity, func() { c.Send(c.Parent(), welcome) })
	if welcome.ListVolumes {
		a.listVolumes(c)
	}
	a.advertise(c)
}

func (a *agentEnd) tellUplink(c *kit.Context, welcome *plumbing.Welcome) {
	hello := &plumbing.ActorsHello{
		Node: welcome.Node, Key: a.Journal.Snapshot().Identity().GetKey(), Process: a.Hello.Process, Protocol: protocol,
	}
	a.welcome, a.actorsLinkDown = welcome, false
	a.leader = &plumbing.LeaderFound{
		Address: a.address, Cluster: welcome.Cluster, Hello: hello, Outdated: !welcome.ActorsLink,
	}
	c.Send(a.Uplink, a.leader)
}

func (a *agentEnd) advertise(c *kit.Context) {
	offered := a.offeredDrivers()
	if a.interval != 0 && !proto.Equal(offered, a.advertised) {
		a.advertised = offered
		a.flow.send(c, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_Drivers{Drivers: offered}})
	}
}

// offeredDrivers gives every driver a problem once the agent is interrupted, so that its tasks are replaced on other
// nodes.
func (a *agentEnd) offeredDrivers() *plumbing.Drivers {
	if !a.interrupted {
		return a.drivers
	}
	offered := proto.CloneOf(a.drivers)
	for _, state := range offered.Drivers {
		state.Problem = cmp.Or(state.Problem, plumbing.ShuttingDown)
	}
	return offered
}

// onDirectory journals only the leader's list, since a follower's may be behind.
func (a *agentEnd) onDirectory(c *kit.Context, directory *plumbing.Directory) {
	a.order.learn(directory)
	if a.interval == 0 {
		a.drop(c, errors.New("it does not lead"))
	} else if !slices.Equal(directory.Servers, a.Journal.Snapshot().Identity().GetServers()) {
		a.storeIdentity(c, &plumbing.AgentIdentity{Servers: directory.Servers}, func() {})
	}
}

func (a *agentEnd) heartbeat(c *kit.Context) {
	a.unanswered++
	if a.unanswered > missedHeartbeats {
		a.drop(c, errors.New("it has gone silent"))
		return
	}
	beat := &plumbing.Heartbeat{ActorsLinkDown: a.actorsLinkDown}
	a.flow.sendFirst(c, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_Heartbeat{Heartbeat: beat}})
	// A large cluster has a long interval. Once a heartbeat goes unanswered the next follows sooner, to leave time to
	// find another server.
	probe := min(a.interval, max(a.interval/2, time.Second))
	a.timer = c.After(probe, func() {
		if a.unanswered > 0 || probe == a.interval {
			a.heartbeat(c)
		} else {
			a.timer = c.After(a.interval-probe, func() { a.heartbeat(c) })
		}
	})
}

func (a *agentEnd) logFailure(c *kit.Context, address string, reason error) {
	c.Log().Debug("not connected", "address", address, "reason", reason)
	a.outage.note(c, "no leader can be reached; tasks run on, and the agent keeps trying",
		fmt.Errorf("%s: %w", address, reason))
}

func (a *agentEnd) drop(c *kit.Context, reason error) {
	a.logFailure(c, a.address, reason)
	a.disconnect(c)
	a.dial(c)
}

func (a *agentEnd) disconnect(c *kit.Context) {
	a.timer.Cancel()
	a.Stop(c)
	a.closeBulk(c)
	a.conn, a.flow, a.interval = nil, nil, 0
}

// dialOrder chooses the server that an agent dials next. It tries each once in a round, and one that it
// has been told is the leader before the others.
type dialOrder struct {
	// seeds are those that the agent was given, which stay even if no server lists them.
	seeds, servers []string
	leader         string
	tried          []string
}

func (r *dialOrder) learn(directory *plumbing.Directory) {
	r.leader = directory.Leader
	if len(directory.Servers) > 0 {
		r.servers = directory.Servers
	}
}

// next returns false at the end of a round.
func (r *dialOrder) next(random uint64) (string, bool) {
	known := slices.Concat(r.servers, r.seeds)
	if len(known) == 0 {
		// A server in the same process needs no address.
		known = []string{""}
	}
	left := slices.DeleteFunc(known, func(address string) bool { return slices.Contains(r.tried, address) })
	if r.leader != "" && !slices.Contains(r.tried, r.leader) {
		left = []string{r.leader}
	}
	if len(left) == 0 {
		r.tried, r.leader = nil, ""
		return "", false
	}
	address := left[random%uint64(len(left))]
	r.tried = append(r.tried, address)
	return address, true
}

// connected begins a round in which the server that works now comes last.
func (r *dialOrder) connected(address string) { r.tried, r.leader = []string{address}, "" }
