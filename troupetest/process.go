package troupetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/internal/logbridge"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/sim"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

// What each member offers, so that a test does not depend on its machine.
const cpuMillis, memoryBytes = 64_000, 256 << 30

var errRefused = errors.New("connection refused")

// process is a member's program from its start to its crash, and the runtime of its actors.
type process struct {
	sim.Process
	cluster *Cluster
	member  *Member
	name    string
	sockets sim.Sockets[*Member]
	system  *actor.ActorSystem
	logger  hclog.Logger
	// server is nil if the member runs none, and agent until the member has been admitted.
	server    *supervisor.Server
	agent     *supervisor.Agent
	candidacy candidacy
}

func (m *Member) startProcess() {
	c := m.cluster
	p := &process{cluster: c, member: m, name: m.name, logger: c.newLogger(m.name)}
	p.Process = sim.Process{World: c.world, Frozen: func() bool { return m.frozen }, Delay: c.delayTurn}
	p.sockets.Machine = m
	p.system = logbridge.NewActorSystem(p.logger)
	m.process = p
	if !slices.Contains(c.servers, m) {
		return
	}
	var err error
	p.server, err = supervisor.StartServer(p.system, supervisor.ServerConfig{
		Key: m.name, Storage: registryClient{p, c.registry}, ActorState: stateClient{c.state.Store, p},
		Election: &p.candidacy, Dialer: dialer{p, link.Peer{Role: messages.Role_ROLE_SERVER, Key: m.name}},
		CallDialer: p, Planners: 2, SecretsKey: []byte(strings.Repeat("k", 32)), Logger: p.logger, Runtime: p,
	})
	c.must(err)
}

func (p *process) startAgent() {
	m := p.member
	config := supervisor.AgentConfig{
		Name: m.name, Kinds: m.kinds, Journal: m.journal, Logger: p.logger, Runtime: p,
		Resources:  &messages.Resources{CpuMillis: cpuMillis, MemoryBytes: memoryBytes},
		Dialer:     dialer{p, link.Peer{Role: messages.Role_ROLE_AGENT, Key: m.name, Node: m.node}},
		CallDialer: p, CallAddress: m.name + ":1",
	}
	for _, server := range p.cluster.servers {
		config.Servers = append(config.Servers, server.name)
	}
	var err error
	p.agent, err = supervisor.StartAgent(p.system, config)
	p.cluster.must(err)
}

func (c *Cluster) delayTurn() (time.Duration, bool) {
	if c.oneIn(16) {
		return c.upTo(time.Millisecond), true
	}
	return 0, false
}

func (p *process) Now() time.Time { return p.World.Now() }
func (p *process) Random() uint64 { return p.World.Random() }

// AfterFunc sets a timer, which fires late if the process is frozen.
func (p *process) AfterFunc(delay time.Duration, fire func()) (stop func()) {
	stopped := false
	cancel := p.World.AfterFunc(delay, func() {
		p.Run(func() {
			if !stopped {
				fire()
			}
		})
	})
	return func() {
		stopped = true
		cancel()
	}
}

// connect opens a stream to the process of the member that passes a test.
func (p *process) connect(ctx context.Context, is func(*Member) bool) (near, far sim.Conn, _ *process, _ error) {
	c := p.cluster
	at := slices.IndexFunc(c.members, is)
	if at < 0 {
		return nil, nil, nil, errRefused
	}
	to := c.members[at]
	awake := func() bool { return !to.frozen }
	gaveUp := func() bool { return p.Dead || ctx.Err() != nil }
	if !c.network.Handshake(p.member, to, awake, gaveUp) {
		return nil, nil, nil, context.DeadlineExceeded
	}
	if to.process == nil {
		return nil, nil, nil, fmt.Errorf("%s: %w", to.name, errRefused)
	}
	near, far = c.network.Connect(&p.sockets, &to.process.sockets)
	return near, far, to.process, nil
}

// DialNode implements [named.Dialer].
func (p *process) DialNode(ctx context.Context, node uint64, _ string) (named.Conn, error) {
	near, far, to, err := p.connect(ctx, func(m *Member) bool { return m.node == node })
	if err == nil {
		to.agent.AcceptCalls(far)
	}
	return near, err
}

// dialer is how a server or an agent reaches the servers.
type dialer struct {
	process *process
	peer    link.Peer
}

func (d dialer) Dial(ctx context.Context, address string) (link.Conn, error) {
	near, far, to, err := d.process.connect(ctx, func(m *Member) bool { return m.name == address })
	if err == nil {
		to.server.Accept(far, d.peer)
	}
	return near, err
}
