package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/hosted"
	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/actors/shards"
	"github.com/troupe/troupe/internal/hostports"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/machine"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/memory"
)

// AgentConfig describes an agent. Its zero value is one that joins the server in its actor system.
type AgentConfig struct {
	// Name is the node's, and Resources is what it offers. By default they are this machine's.
	Name      string
	Resources *messages.Resources
	Labels    map[string]string
	// Journal keeps the node's identity and its tasks. It must last as long as what the drivers run, and
	// as the server's storage. The default is in memory.
	Journal storage.Storage
	// Driver runs the tasks that are processes. Drivers holds any others, by the name that
	// [messages.TaskTemplate.Driver] gives their tasks.
	Driver  driver.Driver
	Drivers map[string]driver.Driver
	// Kinds are what the node can run as actors of this system. Its remote, if it is to have one, must have started.
	Kinds []hosted.Kind
	// Dialer is needed unless exactly one server runs in this system.
	Dialer link.Dialer
	// Servers are addresses for the Dialer to begin with. The agent learns the others and keeps them
	// in its journal. Address is where other machines reach the node, and its tasks are told it.
	Servers []string
	Address string
	// Token gives Call and Gateway its rights, beside those of a node. An agent in the server's process needs none.
	Token string
	// CallDialer and CallAddress are for Troupe's own daemons and simulations: how the node reaches the actors of
	// others, and where they reach its own. Leave them unset, and calls go between the agents of this system.
	CallDialer  named.Dialer
	CallAddress string
	// Forwarder is for Troupe's own daemons. Leave it nil, and the node forwards no published port.
	Forwarder driver.Forwarder
	// Stager is for Troupe's own daemons. Leave it nil, and the node runs no task that has inputs or outputs.
	Stager driver.Stager
	// Local starts tasks in the directory that their spec was applied from, which suits an agent on
	// the user's own machine.
	Local  bool
	Logger hclog.Logger
	// Runtime is for Troupe's own simulations. Leave it nil.
	Runtime kit.Runtime

	// ports is the machine's, or that of a simulation's runtime if it has any.
	ports agent.PortProber
}

// Agent is a running agent tree.
type Agent struct {
	tree        *kit.Tree
	ready       *readiness
	removed     context.Context
	markRemoved context.CancelFunc
	refused     chan error
	name        string
	// actors is nil if the node runs none.
	actors agent.ActorDriver
	calls  *agentCalls
	// journal is nil until the journal has been read.
	journal atomic.Pointer[registry.Handle]
}

// StartAgent starts an agent's actors, and returns without waiting for them. The caller closes the
// journal and the driver, after Stop.
func StartAgent(system *actor.ActorSystem, config AgentConfig) (*Agent, error) {
	journalInMemory := config.Journal == nil
	if err := config.complete(system); err != nil {
		return nil, err
	}
	token, err := config.parseToken()
	if err != nil {
		return nil, err
	}
	calls := newAgentCalls(system, config)
	actors, err := config.addActorDriver(system, calls.host)
	if err != nil {
		return nil, err
	}
	hello := &plumbing.Hello{
		Name: config.Name, Resources: proto.CloneOf(config.Resources), Labels: maps.Clone(config.Labels),
		Address: config.Address,
	}
	drivers := make(map[string]driver.Driver)
	maps.Copy(drivers, config.Drivers)
	if config.Driver != nil {
		drivers[messages.ProcessDriver] = config.Driver
	}
	if len(config.Drivers) > 0 {
		config.Driver = agent.CombineDrivers(drivers)
	}
	config.Drivers = drivers
	hello.Drivers = agent.DriverStates(drivers)
	agent.MarkStaged(hello.Drivers, config.Stager)
	for _, state := range hello.Drivers {
		if state.Actors != nil {
			state.Actors.CallAddress = config.CallAddress
		}
	}
	if err := validate.Hello(hello); err != nil {
		return nil, err
	}
	hello.Process = config.Runtime.Random()
	config.Servers = slices.Clone(config.Servers)

	a := &Agent{ready: newReadiness(), refused: make(chan error, 1), name: config.Name, actors: actors, calls: calls}
	calls.start(config, token)
	a.removed, a.markRemoved = context.WithCancel(context.Background())
	a.tree = kit.StartTree(system, config.Runtime, config.Logger, "agent", func() kit.Actor {
		return &agentActor{config: config, hello: hello, agent: a, journalInMemory: journalInMemory}
	})
	return a, nil
}

// Name returns the name of the node.
func (a *Agent) Name() string { return a.name }

// Servers returns the addresses of the servers, as the agent last heard them.
func (a *Agent) Servers() []string {
	if handle := a.journal.Load(); handle != nil {
		return slices.Clone(handle.Snapshot().Identity().GetServers())
	}
	return nil
}

// Removed is closed once the node has been removed from its cluster, and has stopped its tasks.
func (a *Agent) Removed() <-chan struct{} { return a.removed.Done() }

// Refused gives the reason once the agent has been refused for good as a copy of another. It connects no more.
func (a *Agent) Refused() <-chan error { return a.refused }

// Ready returns once a server has first admitted the node, or has refused it, or the journal or the
// driver has proved unusable.
func (a *Agent) Ready(ctx context.Context) error { return a.ready.wait(ctx, a.tree.Stopped()) }

// Interrupt stops every task as its spec says, and starts no more. It returns once their ends are in
// the journal. An interrupted task is no success and spends no attempt, so its slot runs again.
func (a *Agent) Interrupt(ctx context.Context, reason string) error {
	_, err := a.tree.Call(ctx, a.tree.PID(""), &plumbing.Interrupt{Reason: reason})
	return err
}

// Stop stops the agent's actors and waits for them. Tasks that are actors are stopped as their specs say,
// and are replaced as after a crash unless the node was drained. Others carry on, for the next agent to adopt.
func (a *Agent) Stop(ctx context.Context) error {
	a.tree.Stop()
	err := a.tree.Wait(ctx)
	if a.actors != nil {
		err = errors.Join(err, a.actors.Close(ctx))
	}
	return errors.Join(err, a.calls.stop(ctx))
}

// InterruptTime returns the longest that the specs of the node's tasks let [Agent.Interrupt] take.
// It fails, in a way that can be retried, until the agent has read its journal.
func (a *Agent) InterruptTime() (time.Duration, error) {
	handle := a.journal.Load()
	if handle == nil {
		return 0, errNoJournal()
	}
	journal := handle.Snapshot()
	var longest time.Duration
	for run := range journal.JournalEntries() {
		policy := journal.Revision(run.Task.Service, run.Task.Revision).GetSpec().GetTemplate().GetStop()
		// The command, the sidecars and the post_stop hooks each get the grace in turn.
		longest = max(longest, policy.DrainTime()+3*policy.GetGrace().AsDuration())
	}
	return longest, nil
}

// Connected reports whether the agent has a link to the leader now. Its tasks run on without one.
func (a *Agent) Connected(ctx context.Context) bool {
	reply, _ := a.tree.Call(ctx, a.tree.PID("link"), &plumbing.Heartbeat{})
	_, connected := reply.(*plumbing.Heartbeat)
	return connected
}

// ReadOutput answers a request for this node's output without a server. It is for Troupe's own local runs.
func (a *Agent) ReadOutput(
	ctx context.Context, request *messages.ReadOutputRequest,
) (*messages.ReadOutputResponse, error) {
	// An actor that fails sends no answer.
	const timeout = 20 * time.Second
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	reply, err := a.tree.Call(ctx, a.tree.PID("logs"), request)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, messages.Failf(messages.FailureCode_FAILURE_CODE_UNAVAILABLE, "the node did not answer")
	}
	response, _ := reply.(*messages.ReadOutputResponse)
	return response, err
}

func errNoJournal() *messages.Failure {
	return messages.Failf(messages.FailureCode_FAILURE_CODE_UNAVAILABLE, "the agent has not recovered its journal")
}

// complete fills in what a host has left out.
func (config *AgentConfig) complete(system *actor.ActorSystem) (err error) {
	if system == nil {
		return errors.New("an agent needs an actor system")
	}
	config.Name = cmp.Or(config.Name, machine.Name())
	if config.Resources == nil {
		if config.Resources, err = machine.Resources(0, 0, nil); err != nil {
			return err
		}
	}
	config.Journal = cmp.Or[storage.Storage](config.Journal, memory.New())
	if config.Dialer == nil {
		server, err := onlyServer(system)
		if err != nil {
			return err
		}
		config.Dialer = server.Dialer()
	}
	for name, d := range config.Drivers {
		if d == nil || name == messages.ActorDriver {
			return errors.New("an agent's Drivers may hold neither nil nor the name actor, which is for its Kinds")
		}
	}
	config.ports, _ = config.Runtime.(agent.PortProber)
	if config.Runtime == nil {
		config.Runtime, config.ports = kit.RealRuntime(), hostports.Prober{}
	}
	return nil
}

func (config *AgentConfig) parseToken() (pki.Token, error) {
	if config.Token == "" {
		return pki.Token{}, nil
	}
	token, err := pki.ParseToken(config.Token)
	if err != nil {
		return token, fmt.Errorf("the agent's Token: %w", err)
	}
	return token, nil
}

// addActorDriver returns the actor driver, if there is to be one. The host may be nil.
func (config *AgentConfig) addActorDriver(system *actor.ActorSystem, host *shards.Host) (agent.ActorDriver, error) {
	if len(config.Kinds) == 0 && (config.Driver != nil || len(config.Drivers) > 0) {
		return nil, nil
	}

	logger := cmp.Or(config.Logger, hclog.NewNullLogger()).Named("actor")
	driverConfig := agent.ActorDriverConfig{
		System: system, Node: config.Name, Kinds: config.Kinds, Runtime: config.Runtime, Logger: logger,
	}
	if host != nil {
		driverConfig.Host = host
	}
	actors, err := agent.NewActorDriver(driverConfig)
	if err != nil {
		return nil, err
	}
	drivers := map[string]driver.Driver{messages.ActorDriver: actors}
	maps.Copy(drivers, config.Drivers)
	config.Drivers = drivers
	return actors, nil
}

// onlyServer returns the one server that runs in an actor system. Each has its gateway's proxy registered there.
func onlyServer(system *actor.ActorSystem) (*Server, error) {
	var servers []*Server
	for _, bucket := range system.ProcessRegistry.LocalPIDs.LocalPIDs {
		bucket.IterCb(func(_ string, process any) {
			if proxy, ok := process.(*gatewayProxy); ok && proxy.open.Load() {
				servers = append(servers, proxy.server)
			}
		})
	}
	if len(servers) != 1 {
		return nil, fmt.Errorf("an agent without a Dialer joins the one server in its actor system, "+
			"but there are %d: start one first, or set Dialer to a server's", len(servers))
	}
	return servers[0], nil
}
