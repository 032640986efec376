package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/hosted"
	"github.com/troupe/troupe/actors/agent/network/forward"
	"github.com/troupe/troupe/actors/ballot/voter"
	"github.com/troupe/troupe/messages"
)

// Role is the command that a data directory belongs to.
type Role string

const (
	// Dev is a server that no other server can join, with an agent on the user's own machine.
	Dev Role = "dev"
	// Server is a server that others can join, with or without an agent.
	Server Role = "server"
	// Agent is an agent alone.
	Agent Role = "agent"
)

// Config describes a daemon.
type Config struct {
	Role Role
	// DataDir is empty for a Dev that keeps nothing.
	DataDir string
	// Name is by default the one that it had before, or else the host name.
	Name string
	// Join is a token, which is used only if the daemon is in no cluster or its certificate has expired.
	Join string
	Addresses
	NodeTimeout time.Duration
	// HealthListen, if set, is where health and readiness checks are answered in plain HTTP.
	HealthListen string
	Etcd         Etcd
	// Blobs is the URL of a server's bucket, or "disks". By default it is what it was before, or else "disks".
	Blobs string
	// ActorState is the URL of a server's PostgreSQL database for actors' state. Empty is the cluster's own store.
	ActorState string
	// Node is nil for a server that runs no tasks.
	Node *Node
	Host Host
	// BeforeCreate, if set, is called before anything is created for a daemon that is in no cluster. It can refuse.
	BeforeCreate func() error
	Logger       hclog.Logger
	// Notify, if set, takes what the user must be told whatever the level of the log.
	Notify func(notice string)
}

// Node describes the part of a daemon that runs tasks.
type Node struct {
	Resources *messages.Resources
	Labels    map[string]string
	// Env is what every task inherits. Nil is PATH and HOME.
	Env []string
	// User is whom processes run as if their spec names nobody. Empty is the daemon's own.
	User string
	// Engines are the sockets at which to look for a container engine. With none, the node runs no containers.
	Engines []string
	// OutputBudget is how many bytes of jobs' output the node keeps before their tasks wait.
	// Zero is what its disk holds.
	OutputBudget int64
	// ReleaseOutput lets a reader have the output that it has read deleted. It is for a node that has no other reader.
	ReleaseOutput bool
	// CacheBytes is the room for the inputs that tasks have had. Zero is the default.
	CacheBytes int64
	// DropOutputs removes a task's directory once its outputs are stored, if there is no data directory.
	DropOutputs bool
	// Servers are addresses to try besides those that the agent knows.
	Servers []string
	Forward forward.Config
}

// Host is what a program that embeds a daemon gives it. Such a daemon runs only the host's kinds and drivers.
type Host struct {
	// System is nil unless the daemon is embedded.
	System      *actor.ActorSystem
	Kinds       []hosted.Kind
	Drivers     map[string]driver.Driver
	Voters      []voter.Voter
	GatewayName string
	// CallListen is where the node takes calls to its actors, and Token what its agent shows the gateway.
	CallListen, Token string
}

func (c *Config) hosted() bool { return c.Host.System != nil }

// inherit completes the config from an earlier start on the directory, and refuses one that contradicts that start.
func (c *Config) inherit(before state, dir string) (err error) {
	switch {
	case before.Restoring:
		return fmt.Errorf("a restore into %s was cut short: run `troupe restore` again", dir)
	case before.Member && before.Role != c.Role:
		return fmt.Errorf("%s is the data directory of `troupe %s`, not of `troupe %s`: give --data-dir another",
			dir, before.Role, c.Role)
	case before.Removed:
		return errRemoved
	case !before.Member && c.Role == Agent && c.Join == "":
		return errors.New("this agent is in no cluster yet: " +
			"give --join a token from `troupe token create --role agent`")
	}
	// The others know a member by its addresses, so a restart without flags must not move it.
	if before.Member && c.Role != Dev && c.Listen == "" {
		c.Listen = before.Addresses.Listen
		c.PeerListen = cmp.Or(c.PeerListen, before.Addresses.PeerListen)
		c.Advertise = cmp.Or(c.Advertise, before.Addresses.Advertise)
	}
	c.Etcd, err = c.Etcd.inherit(before)
	return err
}
