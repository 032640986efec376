package supervisor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/hosted"
	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/internal/hostports"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/machine"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/registrar/storage"
)

// journalCheckpointBytes is small because a journal holds little, however much passes through it.
const journalCheckpointBytes = 1 << 20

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
	// Forwarder is for Troupe's own daemons. Leave it nil, and the node forwards no published port.
	Forwarder driver.Forwarder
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
	tree    *kit.Tree
	ready   *readiness
	removed chan struct{}
	refused chan error
	name    string
	// actors is nil if the node runs none.
	actors agent.ActorDriver
	// journal is nil until the journal has been read.
	journal atomic.Pointer[registry.Handle]
}

// StartAgent starts an agent's actors, and returns without waiting for them. The caller closes the
// journal and the driver, after Stop.
func StartAgent(system *actor.ActorSystem, config AgentConfig) (*Agent, error) {
	forgetful := config.Journal == nil
	actors, err := config.complete(system)
	if err != nil {
		return nil, err
	}
	hello := &plumbing.Hello{Name: config.Name, Resources: proto.CloneOf(config.Resources), Labels: maps.Clone(config.Labels), Address: config.Address}
	drivers := make(map[string]driver.Driver)
	maps.Copy(drivers, config.Drivers)
	if config.Driver != nil {
		drivers[messages.ProcessDriver] = config.Driver
	}
	if len(config.Drivers) > 0 {
		config.Driver = agent.CombineDrivers(drivers)
	}
	config.Drivers, hello.Drivers = drivers, agent.DriverStates(drivers)
	if err := validate.Hello(hello); err != nil {
		return nil, err
	}
	config.ports, _ = config.Runtime.(agent.PortProber)
	if config.Runtime == nil {
		config.Runtime, config.ports = kit.RealRuntime(), hostports.Prober{}
	}
	hello.Process, config.Servers = config.Runtime.Random(), slices.Clone(config.Servers)

	a := &Agent{ready: newReadiness(), removed: make(chan struct{}), name: config.Name, actors: actors}
	a.refused = make(chan error, 1)
	leave := sync.OnceFunc(func() { close(a.removed) })
	a.tree = kit.StartTree(system, config.Runtime, config.Logger, "agent", func() kit.Actor {
		return &agentActor{
			config: config, hello: hello, ready: a.ready, leave: leave, refused: a.refused,
			forgetful: forgetful, recovered: a.journal.Store,
		}
	})
	return a, nil
}

// Name returns the name of the node.
func (a *Agent) Name() string { return a.name }

// Removed is closed once the node has been removed from its cluster, and has stopped its tasks.
func (a *Agent) Removed() <-chan struct{} { return a.removed }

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
	return err
}

// agentActor starts the journal, and once that has recovered, everything that works from it.
type agentActor struct {
	config  AgentConfig
	hello   *plumbing.Hello
	ready   *readiness
	leave   func()
	refused chan<- error
	journal registrar.Client
	tasks   *actor.PID
	leaving *kit.Pending
	// forgetful is set if the journal is new at each start. A namesake is then likely the node as it last was.
	forgetful bool
	// recovered is given the journal once it can be read.
	recovered func(*registry.Handle)
}

func (a *agentActor) Start(c *kit.Context) {
	handle := &registry.Handle{}
	a.journal = startRegistrar(c, registrar.Config{
		Writer: a.config.Name, Storage: a.config.Journal, Handle: handle, CheckpointBytes: journalCheckpointBytes,
	}, func() {
		a.serve(c)
		a.recovered(handle)
	})
}

func (a *agentActor) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Welcome:
		a.ready.note(nil, true)
	case *messages.Failure:
		if message.Code == messages.FailureCode_FAILURE_CODE_FORBIDDEN {
			select {
			case a.refused <- message:
			default: // An earlier refusal is still unread.
			}
		}
		if message.Code == messages.FailureCode_FAILURE_CODE_REMOVED {
			a.stopForGood(c, message)
		} else {
			a.ready.note(message, !message.Retryable() && (!a.forgetful || message.Code != messages.FailureCode_FAILURE_CODE_EXISTS))
		}
	case *plumbing.Aborted:
		a.ready.note(fmt.Errorf("the agent's journal: %w", message.Failure), !message.Failure.Retryable())
		c.Fail(message.Failure)
	case *plumbing.Interrupt:
		if a.tasks == nil {
			c.Respond(messages.Failf(messages.FailureCode_FAILURE_CODE_UNAVAILABLE, "the agent has not recovered its journal"))
			return
		}
		c.SendAs(c.Sender(), a.tasks, message)
	}
}

// stopForGood stops the tasks of a node that was removed, since they have been replaced. If that is
// not done in time, the next refusal starts it again.
func (a *agentActor) stopForGood(c *kit.Context, refusal *messages.Failure) {
	// The link of an earlier incarnation may pass a refusal on before the journal has recovered.
	if a.tasks == nil || a.leaving.Waiting() {
		return
	}
	a.leaving = kit.Ask(c, a.tasks, &plumbing.Interrupt{Reason: "its node was removed"}, time.Minute, func(_ *plumbing.Interrupt, err error) {
		if err == nil {
			a.ready.note(refusal, true)
			a.leave()
		}
	})
}

func (a *agentActor) serve(c *kit.Context) {
	config, linkPID := a.config, c.Descendant("link")
	tasks := agent.Config{Node: config.Name, Journal: a.journal, Driver: config.Driver, Link: linkPID, Local: config.Local}
	tasks.Address, tasks.Forwarder = config.Address, config.Forwarder
	tasks.Resources, tasks.Ports = a.hello.Resources, config.ports
	tasks.GPUs = machine.VisibleGPUs()
	tasks.Routes = c.Spawn("routes", func() kit.Actor { return agent.NewRoutes(config.Forwarder, a.journal, linkPID) })
	a.tasks = c.Spawn("tasks", func() kit.Actor { return agent.New(tasks) })
	end := link.AgentConfig{
		Dialer: config.Dialer, Servers: config.Servers, Journal: a.journal, Tasks: a.tasks, Routes: tasks.Routes,
		Logs:  c.Spawn("logs", func() kit.Actor { return agent.NewLogs(config.Driver, linkPID) }),
		Execs: c.Spawn("execs", func() kit.Actor { return agent.NewExecs(config.Driver, linkPID) }),
		Hello: a.hello,
	}
	c.Spawn("link", func() kit.Actor { return link.NewAgentEnd(end) })
	if agent.NeedsDriverMonitor(config.Drivers) {
		c.Spawn("survey", func() kit.Actor { return agent.NewDriverMonitor(config.Drivers, linkPID) })
	}
}
