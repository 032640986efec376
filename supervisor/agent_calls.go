package supervisor

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/courier"
	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/actors/shards"
	"github.com/troupe/troupe/actors/usage"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// agentCalls is an agent's part in calls: its courier, its host of actors, and their uplink. They have a tree of their
// own, which stops last, so that shards can store their state and finish their calls as the agent stops.
//
// It is also the Proto.Actor process behind Agent.Gateway, by which the others in its system find its host.
type agentCalls struct {
	system *actor.ActorSystem
	tree   *kit.Tree
	// gateway is the process's own PID, and uplink where it passes requests.
	gateway, uplink *actor.PID
	courier         *courier.Courier
	// host is nil if the node has no kinds.
	host     *shards.Host
	reporter usage.Reporter
	// ctx ends when the agent has stopped.
	ctx    context.Context
	cancel context.CancelFunc
	// agentEnd is nil until the agent's first link has been started, and admission until that has been welcomed.
	agentEnd  atomic.Pointer[actor.PID]
	admission atomic.Pointer[plumbing.LeaderFound]
}

// newAgentCalls starts nothing. The config is complete, but for its drivers.
func newAgentCalls(system *actor.ActorSystem, config AgentConfig) *agentCalls {
	a := &agentCalls{system: system}
	cluster := func() string { return a.admission.Load().GetCluster() }
	a.courier = courier.New(callDialer{system: system, cluster: cluster, own: a, others: config.CallDialer})
	if len(config.Kinds) > 0 {
		a.host = shards.New(shards.Config{
			System: system, Runtime: config.Runtime, Courier: a.courier, Node: config.Name,
		})
	}
	return a
}

func (a *agentCalls) start(config AgentConfig, token pki.Token) {
	a.ctx, a.cancel = context.WithCancel(context.Background())
	end := link.UplinkConfig{
		Dialer: config.Dialer, AgentEnd: a.agentEnd.Load, TokenID: token.ID, TokenSecret: token.Secret,
	}
	a.tree = kit.StartTree(a.system, config.Runtime, config.Logger, "actors", func() kit.Actor {
		return &callsActor{calls: a, end: end}
	})
	a.uplink = a.tree.PID("uplink")
	a.gateway, _ = a.system.ProcessRegistry.Add(a, "troupe-gateway"+a.system.ProcessRegistry.NextId())
}

func (a *agentCalls) stop(ctx context.Context) error {
	a.cancel()
	a.tree.Stop()
	a.system.ProcessRegistry.Remove(a.gateway)
	// Even if ctx ends first, no later call may wait for an actor that is gone.
	defer a.courier.Close()
	return a.tree.Wait(ctx)
}

func (a *agentCalls) nodeID() uint64 { return a.admission.Load().GetHello().GetNode() }

func (a *agentCalls) accept(conn named.Conn) {
	if a.host == nil || a.ctx.Err() != nil {
		conn.Close()
		return
	}
	a.host.Accept(conn)
}

// SendUserMessage implements actor.Process.
func (a *agentCalls) SendUserMessage(pid *actor.PID, envelope any) {
	_, message, sender := actor.UnwrapEnvelope(envelope)
	request, isProto := message.(proto.Message)
	_, isPill := message.(*actor.PoisonPill)
	switch {
	case a.ctx.Err() != nil:
		a.system.DeadLetter.SendUserMessage(pid, envelope)
	case isProto && !isPill:
		a.system.Root.RequestWithCustomSender(a.uplink, &plumbing.Envelope{Message: request}, sender)
	}
}

// SendSystemMessage lets the gateway be watched.
func (a *agentCalls) SendSystemMessage(pid *actor.PID, message any) {
	switch message.(type) {
	case *actor.Watch, *actor.Unwatch:
		uplink, _ := a.system.ProcessRegistry.GetLocal(a.uplink.Id)
		uplink.SendSystemMessage(pid, message)
	}
}

// Stop implements actor.Process. Only Agent.Stop stops the gateway.
func (*agentCalls) Stop(*actor.PID) {}

// callsActor is the top of the tree.
type callsActor struct {
	calls *agentCalls
	end   link.UplinkConfig
}

func (t *callsActor) Start(c *kit.Context) {
	calls, end := t.calls, t.end
	end.Courier = c.Descendant("courier")
	if calls.host != nil {
		end.Host = c.Descendant("host")
	}
	uplink := c.Spawn("uplink", func() kit.Actor { return link.NewUplink(end) })
	c.Spawn("courier", func() kit.Actor { return calls.courier.Actor(uplink) })
	if calls.host != nil {
		host := c.Spawn("host", func() kit.Actor { return calls.host.Actor(uplink) })
		c.Spawn("usage", func() kit.Actor { return calls.reporter.Actor(host, uplink) })
	}
}

func (t *callsActor) Receive(_ *kit.Context, message proto.Message) {
	if leader, ok := message.(*plumbing.LeaderFound); ok {
		t.withdraw()
		t.calls.admission.Store(leader)
		registry, name := t.calls.system.ProcessRegistry, hostName(leader.Cluster, leader.Hello.Node)
		// An agent that had the node before may not have been stopped.
		registry.Remove(t.calls.system.NewLocalPID(name))
		registry.Add(t.calls, name)
	}
}

func (t *callsActor) Stop(*kit.Context) { t.withdraw() }

// withdraw takes back the name by which the agent's host is found, unless another has it by now.
func (t *callsActor) withdraw() {
	system := t.calls.system
	name := hostName(t.calls.admission.Load().GetCluster(), t.calls.nodeID())
	if process, _ := system.ProcessRegistry.GetLocal(name); process == t.calls {
		system.ProcessRegistry.Remove(system.NewLocalPID(name))
	}
}

func hostName(cluster string, node uint64) string {
	return fmt.Sprintf("troupe-node/%s/%d", cluster, node)
}

// callDialer is how a courier reaches hosts.
type callDialer struct {
	system  *actor.ActorSystem
	cluster func() string
	// own is nil for a server's courier. Without others, it reaches the agents of its actor system.
	own    *agentCalls
	others named.Dialer
}

func (d callDialer) DialNode(ctx context.Context, node uint64, address string) (named.Conn, error) {
	target := d.own
	if target == nil || target.nodeID() != node {
		if d.others != nil {
			return d.others.DialNode(ctx, node, address)
		}
		process, _ := d.system.ProcessRegistry.GetLocal(hostName(d.cluster(), node))
		target, _ = process.(*agentCalls)
	}
	if target == nil {
		return nil, errors.New("it is not in this actor system, and only members call other processes")
	}
	near, far := link.Pipe()
	target.accept(far)
	return near, nil
}

// Courier is for package troupe. It carries this node's calls to actors by name.
func (a *Agent) Courier() named.Courier { return a.calls.courier }

// NodeID returns the node's ID, or zero until a server has admitted it.
func (a *Agent) NodeID() uint64 { return a.calls.nodeID() }

// AcceptCalls is for Troupe's own daemons and simulations. It takes over a connection that another node's CallDialer
// has made. The caller has proved that it comes from a member of the cluster.
func (a *Agent) AcceptCalls(conn named.Conn) { a.calls.accept(conn) }

// Gateway returns an actor that is like a server's gateway, and passes requests to the leader. It serves neither logs
// nor backups. Unless the agent is in the server's own process, it has a node's rights, and those of its Token.
func (a *Agent) Gateway() *actor.PID {
	return actor.NewPID(a.calls.gateway.Address, a.calls.gateway.Id)
}

// Call sends a request to the agent's gateway and waits for the response. Its error is a *messages.Failure, or that of
// the context.
func (a *Agent) Call(ctx context.Context, request proto.Message) (proto.Message, error) {
	if failure := checkCall(request); failure != nil {
		return nil, failure
	}
	if _, subscribes := request.(*messages.SubscribeRequest); subscribes {
		return nil, needsMailbox(request)
	}
	return callGateway(ctx, a.calls.tree, a.calls.uplink, &plumbing.Envelope{Message: request})
}
