package supervisor

import (
	"fmt"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent"
	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/machine"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/registrar/registry"
)

// journalCheckpointBytes is small because a journal holds little, however much passes through it.
const journalCheckpointBytes = 1 << 20

// agentActor starts the journal, and once that has recovered, everything that works from it.
type agentActor struct {
	config  AgentConfig
	hello   *plumbing.Hello
	agent   *Agent
	journal registrar.Client
	tasks   *actor.PID
	leaving *kit.Pending
	// journalInMemory is set if the journal is new at each start. A node of the same name is then probably this one
	// from before a restart, so the agent keeps trying when it is refused for that.
	journalInMemory bool
}

func (a *agentActor) Start(c *kit.Context) {
	handle := &registry.Handle{}
	a.journal = startRegistrar(c, registrar.Config{
		Writer: a.config.Name, Storage: a.config.Journal, Handle: handle, CheckpointBytes: journalCheckpointBytes,
	}, func() {
		a.serve(c)
		a.agent.journal.Store(handle)
	})
}

func (a *agentActor) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Welcome:
		a.agent.ready.note(nil, true)
	case *messages.Failure:
		if message.Code == messages.FailureCode_FAILURE_CODE_FORBIDDEN {
			select {
			case a.agent.refused <- message:
			default: // An earlier refusal is still unread.
			}
		}
		if message.Code == messages.FailureCode_FAILURE_CODE_REMOVED {
			a.stopAfterRemoval(c, message)
		} else {
			earlierSelf := a.journalInMemory && message.Code == messages.FailureCode_FAILURE_CODE_EXISTS
			a.agent.ready.note(message, !message.Retryable() && !earlierSelf)
		}
	case *plumbing.Aborted:
		a.agent.ready.note(fmt.Errorf("the agent's journal: %w", message.Failure), !message.Failure.Retryable())
		c.Fail(message.Failure)
	case *plumbing.Interrupt:
		if a.tasks == nil {
			c.Respond(errNoJournal())
			return
		}
		c.SendAs(c.Sender(), a.tasks, message)
	}
}

// stopAfterRemoval stops the tasks of a node that was removed, since they have been replaced. If that is
// not done in time, the next refusal starts it again.
func (a *agentActor) stopAfterRemoval(c *kit.Context, refusal *messages.Failure) {
	// The link of an earlier incarnation may pass a refusal on before the journal has recovered.
	if a.tasks == nil || a.leaving.Waiting() {
		return
	}
	interrupt := &plumbing.Interrupt{Reason: "its node was removed"}
	a.leaving = kit.Ask(c, a.tasks, interrupt, time.Minute, func(_ *plumbing.Interrupt, err error) {
		if err == nil {
			a.agent.ready.note(refusal, true)
			a.agent.markRemoved()
		}
	})
}

func (a *agentActor) serve(c *kit.Context) {
	config := a.config
	linkPID := c.Descendant("link")
	tasks := agent.Config{
		Node: config.Name, Journal: a.journal, Driver: config.Driver, Link: linkPID, Local: config.Local,
		Address: config.Address, Forwarder: config.Forwarder, Resources: a.hello.Resources, Ports: config.ports,
		GPUs: machine.VisibleGPUs(), Stager: config.Stager,
		Routes: c.Spawn("routes", func() kit.Actor { return agent.NewRoutes(config.Forwarder, a.journal, linkPID) }),
	}
	a.tasks = c.Spawn("tasks", func() kit.Actor { return agent.New(tasks) })
	end := link.AgentConfig{
		Dialer: config.Dialer, Servers: config.Servers, Journal: a.journal, Tasks: a.tasks, Routes: tasks.Routes,
		Logs:  c.Spawn("logs", func() kit.Actor { return agent.NewLogs(config.Driver, linkPID) }),
		Execs: c.Spawn("execs", func() kit.Actor { return agent.NewExecs(config.Driver, linkPID) }),
		Hello: a.hello, Uplink: a.agent.calls.uplink,
	}
	a.agent.calls.agentEnd.Store(linkPID)
	c.Spawn("link", func() kit.Actor { return link.NewAgentEnd(end) })
	if agent.NeedsDriverMonitor(config.Drivers) {
		c.Spawn("survey", func() kit.Actor { return agent.NewDriverMonitor(config.Drivers, a.hello.Drivers, linkPID) })
	}
}
