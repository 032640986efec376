package supervisor

import (
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/arbiter"
	"github.com/troupe/troupe/actors/ballot"
	"github.com/troupe/troupe/actors/broker"
	"github.com/troupe/troupe/actors/evictor"
	"github.com/troupe/troupe/actors/nodes"
	"github.com/troupe/troupe/actors/planner"
	"github.com/troupe/troupe/actors/reconciler"
	"github.com/troupe/troupe/actors/usage"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/reconcile"
)

const (
	pipelineDepth = 64
	// endedPerService bounds a service's history across all its slots.
	endedPerService = 5000
)

// leader starts the registrar, and once that has recovered, everything that works from its registry.
type leader struct {
	config   ServerConfig
	handle   *registry.Handle
	registry registrar.Client
}

func (l *leader) Start(c *kit.Context) {
	config := registrar.Config{
		Writer: l.config.Key, Storage: l.config.Storage, Handle: l.handle, CheckpointBytes: l.config.CheckpointBytes,
	}
	config.Meter = &l.config.meter.Registrar
	l.registry = startRegistrar(c, config, func() { l.settleActorStore(c) })
}

func (l *leader) Receive(c *kit.Context, message proto.Message) {
	if aborted, ok := message.(*plumbing.Aborted); ok {
		c.Send(c.Parent(), aborted)
	}
}

func (l *leader) Stop(c *kit.Context) { c.Send(c.Parent(), &plumbing.Serving{}) }

// serve starts each actor before those that send it work.
func (l *leader) serve(c *kit.Context) {
	client := l.registry
	config := l.config
	arbiterPID := c.Spawn("arbiter", func() kit.Actor { return arbiter.New(client, pipelineDepth) })
	nodesPID := c.Spawn("nodes", func() kit.Actor { return nodes.New(client, config.NodeTimeout, config.secretsKey) })
	c.Spawn("evictor", func() kit.Actor { return evictor.New(client, arbiterPID, config.NodeTimeout) })
	brokerConfig := broker.Config{
		Registry: client, Ballot: c.Descendant("ballot"), Arbiter: arbiterPID, Planners: config.Planners,
		NewPlanner: func() kit.Actor { return planner.New(client.Handle, arbiterPID) },
	}
	brokerPID := c.Spawn("broker", func() kit.Actor { return broker.New(brokerConfig) })
	c.Spawn("ballot", func() kit.Actor { return ballot.New(client, brokerPID, config.secretsKey, config.Voters) })
	history := reconcile.History{PerSlot: config.History, PerService: endedPerService}
	// A host's voter is asked about every task, so with one none is queued.
	c.Spawn("services", func() kit.Actor { return reconciler.New(client, nodesPID, history, len(config.Voters) == 0) })
	c.Spawn("usage", func() kit.Actor { return usage.NewCollector(client.Handle) })
	config.meter.Terms.Add(1)
	c.Send(c.Parent(), &plumbing.Serving{Leading: true})
}

// startRegistrar starts a registrar whose failure is its parent's, and calls recovered once it has
// recovered. If it aborts instead, the parent is sent Aborted.
func startRegistrar(c *kit.Context, config registrar.Config, recovered func()) registrar.Client {
	pid := c.SpawnCritical("registrar", func() kit.Actor { return registrar.New(config) })
	client := registrar.Client{Handle: config.Handle, PID: pid}
	var confirm func()
	confirm = func() {
		client.Submit(c, &plumbing.Operation{}, func(outcome *plumbing.Outcome) {
			switch outcome.Failure.GetCode() {
			case messages.FailureCode_FAILURE_CODE_UNSPECIFIED:
				recovered()
			case messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN:
				// Recovery may take longer than an operation waits.
				confirm()
			}
		})
	}
	confirm()
	return client
}
