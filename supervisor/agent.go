package supervisor

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/registrar/storage"
)

// journalCheckpointBytes is small because a journal holds little, however much passes through it.
const journalCheckpointBytes = 1 << 20

// AgentConfig describes an agent. Labels, Local and Logger are optional.
type AgentConfig struct {
	// Name is the node's, and Resources is what it offers.
	Name      string
	Resources *messages.Resources
	Labels    map[string]string
	// Journal keeps the node's identity and its tasks. It must last as long as what the driver runs.
	Journal storage.Storage
	Driver  driver.Driver
	Dialer  link.Dialer
	// Local starts tasks in the directory that their spec was applied from, which suits an agent on
	// the user's own machine.
	Local  bool
	Logger hclog.Logger
	// Runtime is for Troupe's own simulations. Leave it nil.
	Runtime kit.Runtime
}

// Agent is a running agent tree.
type Agent struct {
	tree  *kit.Tree
	ready *readiness
}

// StartAgent starts an agent's actors, and returns without waiting for them. The caller closes the
// journal and the driver, after Stop.
func StartAgent(system *actor.ActorSystem, config AgentConfig) (*Agent, error) {
	if system == nil || config.Journal == nil || config.Driver == nil || config.Dialer == nil || config.Resources == nil {
		return nil, errors.New("an agent needs an actor system, resources, a journal, a driver and a dialer")
	}
	if err := messages.ValidateName(config.Name); err != nil {
		return nil, fmt.Errorf("the node's name: %w", err)
	}
	config.Resources, config.Labels = proto.CloneOf(config.Resources), maps.Clone(config.Labels)

	a := &Agent{ready: newReadiness()}
	a.tree = kit.Plant(system, config.Runtime, config.Logger, "agent", func() kit.Actor {
		return &agentActor{config: config, ready: a.ready}
	})
	return a, nil
}

// Ready returns once a server has first admitted the node, or has refused it, or the journal or the
// driver has proved unusable.
func (a *Agent) Ready(ctx context.Context) error { return a.ready.wait(ctx, a.tree.Stopped()) }

// Interrupt stops every task as its spec says, and starts no more. It returns once their ends are in
// the journal. An interrupted task is no success and spends no attempt, so its slot runs again.
func (a *Agent) Interrupt(ctx context.Context, reason string) error {
	_, err := a.tree.Call(ctx, a.tree.PID(""), &messages.Interrupt{Reason: reason})
	return err
}

// Stop stops the agent's actors and waits for them. Tasks carry on, for the next agent to adopt.
func (a *Agent) Stop(ctx context.Context) error {
	a.tree.Stop()
	return a.tree.Wait(ctx)
}

// agentActor starts the journal, and once that has recovered, everything that works from it.
type agentActor struct {
	config  AgentConfig
	ready   *readiness
	journal registrar.Client
	tasks   *actor.PID
}

func (a *agentActor) Start(c *kit.Context) {
	a.journal = startRegistrar(c, registrar.Config{
		Writer: a.config.Name, Storage: a.config.Journal, Handle: &registry.Handle{}, CheckpointBytes: journalCheckpointBytes,
	}, func() { a.serve(c) })
}

func (a *agentActor) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *messages.Welcome:
		a.ready.note(nil, true)
	case *messages.Failure:
		a.ready.note(message, !message.Retryable())
	case *messages.Aborted:
		a.ready.note(fmt.Errorf("the agent's journal: %w", message.Failure), !message.Failure.Retryable())
		c.Fail(message.Failure)
	case *messages.Interrupt:
		if a.tasks == nil {
			c.Respond(messages.Failf(messages.FailureCode_FAILURE_CODE_UNAVAILABLE, "the agent has not recovered its journal"))
			return
		}
		c.SendAs(c.Sender(), a.tasks, message)
	}
}

func (a *agentActor) serve(c *kit.Context) {
	config, linkPID := a.config, c.Below("link")
	tasks := agent.Config{Node: config.Name, Journal: a.journal, Driver: config.Driver, Link: linkPID, Local: config.Local}
	a.tasks = c.Spawn("tasks", func() kit.Actor { return agent.New(tasks) })
	end := link.AgentConfig{
		Dialer: config.Dialer, Journal: a.journal, Tasks: a.tasks,
		Logs:  c.Spawn("logs", func() kit.Actor { return agent.NewLogs(config.Driver, linkPID) }),
		Hello: &messages.Hello{Name: config.Name, Resources: config.Resources, Labels: config.Labels},
	}
	c.Spawn("link", func() kit.Actor { return link.Dial(end) })
}
