// Package member makes a host's process a member of a cluster of several.
//
// It runs what `troupe server --agent` runs, inside the host's actor system: a server on an embedded
// etcd, and an agent for the host's kinds and drivers. Members join by token and speak mutual TLS. The
// command line works on the cluster, with the admin.yaml in any server's data directory.
//
// Unlike package supervisor it links etcd, which registers metrics globally and ends the process on a
// disk error. Every server holds the cluster's certificate authority, so servers trust each other fully.
package member

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/hosted"
	"github.com/troupe/troupe/actors/ballot/voter"
	"github.com/troupe/troupe/daemon"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/messages"
)

// Config describes a member. Only DataDir is needed. The errors of Start name its fields as the flags of
// `troupe server`.
type Config struct {
	// DataDir holds its keys, its registry and its journal. A member that starts on it again is the same member.
	DataDir string
	// Name is by default the one that it had before, or else the host name.
	Name string
	// Join is a token of the role server, or agent if AgentOnly. Without one, a new member founds a
	// cluster. It is ignored after the first start.
	Join string
	// AgentOnly runs no server. Three or five servers are enough for any cluster.
	AgentOnly bool
	// Listen is the address of the API and the links, by default 127.0.0.1:4848. PeerListen is etcd's, by
	// default at the next port. Advertise is how other machines reach this one, if Listen does not say.
	Listen, PeerListen, Advertise string
	// CallListen is where a member that has Kinds takes calls to its actors, as HOST:PORT. The default is a free port
	// on the host of Listen. An AgentOnly member without a Listen takes one on the address by which others reach it.
	CallListen string
	// Token gives an AgentOnly member's Call and Gateway its rights. Without one they may read status, drain the
	// member, and manage services of its own Kinds that have no secrets.
	Token string
	// Blobs is the URL of the bucket in which the cluster's servers keep files, if they have one.
	Blobs string
	// ActorState is the URL of the PostgreSQL database in which the cluster's servers keep the state of actors, if they
	// have one. Every member that runs a server needs it, at every start.
	ActorState string

	// These are as in supervisor.ServerConfig.
	NodeTimeout time.Duration
	Voters      []voter.Voter
	GatewayName string

	// These are as in supervisor.AgentConfig.
	Kinds     []hosted.Kind
	Drivers   map[string]driver.Driver
	Resources *messages.Resources
	Labels    map[string]string

	Logger hclog.Logger
}

// Member is a running member.
type Member struct {
	daemon *daemon.Daemon
	// node is the member's server, or else its agent.
	node node
	stop func() error
}

// node is what a server and an agent both offer.
type node interface {
	Gateway() *actor.PID
	Courier() named.Courier
	Wait(ctx context.Context, namespace, name string) (*messages.ServiceStatus, error)
}

// Start returns once the member is at work in its cluster, for which it waits as long as ctx lasts. The
// system's remote, if it is to have one, must have started.
func Start(ctx context.Context, system *actor.ActorSystem, config Config) (*Member, error) {
	if system == nil || config.DataDir == "" {
		return nil, errors.New("a member needs an actor system and a data directory")
	}
	role := daemon.Server
	if config.AgentOnly {
		role = daemon.Agent
	}
	d, err := daemon.Start(ctx, daemon.Config{
		Role: role, DataDir: config.DataDir, Name: config.Name, Join: config.Join, NodeTimeout: config.NodeTimeout,
		Addresses: daemon.Addresses{Listen: config.Listen, PeerListen: config.PeerListen, Advertise: config.Advertise},
		Node:      &daemon.Node{Resources: config.Resources, Labels: config.Labels},
		Blobs:     config.Blobs, ActorState: config.ActorState,
		Host: daemon.Host{
			System: system, Kinds: config.Kinds, Drivers: config.Drivers,
			Voters: config.Voters, GatewayName: config.GatewayName, CallListen: config.CallListen, Token: config.Token,
		},
		Logger: cmp.Or(config.Logger, hclog.NewNullLogger()),
	})
	if err != nil {
		return nil, err
	}
	m := &Member{daemon: d, node: d.Server(), stop: sync.OnceValue(d.Close)}
	if config.AgentOnly {
		m.node = d.Agent()
	}
	return m, nil
}

// Name returns the name of the member's server and node.
func (m *Member) Name() string { return m.daemon.Name }

// Gateway is that of supervisor.Server, or if the member runs no server that of supervisor.Agent.
func (m *Member) Gateway() *actor.PID { return m.node.Gateway() }

// Call sends a request to the gateway. A CreateTokenRequest gives a token with which others can join.
func (m *Member) Call(ctx context.Context, request proto.Message) (proto.Message, error) {
	return m.daemon.Call(ctx, request)
}

// Wait is that of supervisor.Server.
func (m *Member) Wait(ctx context.Context, namespace, name string) (*messages.ServiceStatus, error) {
	return m.node.Wait(ctx, namespace, name)
}

// Courier is for package troupe. It carries the member's calls to actors by name.
func (m *Member) Courier() named.Courier { return m.node.Courier() }

// Drain moves the member's services away at once, gives its jobs some time, and returns once it has no
// tasks. It takes tasks again after its next start.
func (m *Member) Drain(ctx context.Context, jobs time.Duration) error {
	return m.daemon.Drain(ctx, jobs)
}

// Run returns nil when ctx ends, or else why the member cannot go on, as when it has been removed from
// its cluster. It must still be stopped.
func (m *Member) Run(ctx context.Context) error { return m.daemon.Wait(ctx) }

// Stop stops the member and its actors. Without a drain, those are replaced as after a crash.
func (m *Member) Stop() error { return m.stop() }
