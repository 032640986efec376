package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"github.com/troupe/troupe/actors/agent/network/forward"
	"github.com/troupe/troupe/actors/agent/process"
	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/bolt"
	"github.com/troupe/troupe/registrar/storage/memory"
	"github.com/troupe/troupe/supervisor"
)

// KeeperCommand is the first argument with which this program runs itself as the keeper.
const KeeperCommand = "keeper"

const (
	agentKey    = "agent"
	journalFile = "journal.db"
	keepersFile = "keepers"
	tasksDir    = "tasks"
	volumesDir  = "volumes"
)

var errNodeRemoved = errors.New("this node was removed from its cluster, and its tasks were stopped: the next start makes it a new node")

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
	// Lossless makes tasks wait for the readers of their output.
	Lossless bool
	// Servers are addresses to try besides those that the agent knows.
	Servers []string
	Forward forward.Config
}

// node is the part of a daemon that runs tasks.
type node struct {
	*Daemon
	journal   storage.Storage
	driver    *process.Driver
	agent     *supervisor.Agent
	forwarder *forward.Forwarder
	// self is set for an agent on its own.
	self *pki.Member
	// killTasks has the keeper and its tasks end with the daemon.
	killTasks atomic.Bool
}

// openNode opens the journal and the driver.
func (d *Daemon) openNode(ctx context.Context) error {
	if err := d.forgetRemovedNode(); err != nil {
		return err
	}
	n := &node{Daemon: d, journal: memory.New()}
	n.killTasks.Store(d.dir == nil)
	d.node = n
	n.openForwarder()
	if err := n.openDriver(ctx); err != nil || d.dir == nil {
		return err
	}
	journal, err := bolt.Open(d.path(journalFile))
	if err != nil {
		return fmt.Errorf("open the agent's journal: %w", d.adviseOnJournal(err))
	}
	d.onClose(journal.Close)
	n.journal = journal
	return nil
}

// forgetRemovedNode gives the agent of a server a new identity. An agent on its own would be told to
// start with an empty directory, but this one shares it with the registry.
func (d *Daemon) forgetRemovedNode() error {
	if !d.memory.get().NodeRemoved {
		return nil
	}
	if err := errors.Join(os.RemoveAll(d.path(journalFile)), pki.DeleteMember(d.path(pkiDir), agentKey)); err != nil {
		return fmt.Errorf("forget the node that was removed: %w", err)
	}
	return d.memory.change(func(s *state) { s.NodeRemoved = false })
}

func (n *node) openDriver(ctx context.Context) error {
	if n.hosted() {
		return nil
	}
	program, err := os.Executable()
	if err != nil {
		return fmt.Errorf("find this program, to run it as the keeper: %w", err)
	}
	config := process.Config{
		Dir: n.path(tasksDir), KeeperCommand: []string{program, KeeperCommand}, Env: n.config.Node.Env, Logger: n.log.Named("process"),
		Lossless: n.config.Node.Lossless, User: n.config.Node.User, ParentDirs: []string{n.root},
		Volumes: n.path(volumesDir),
	}
	if n.dir == nil {
		config.Ephemeral = n.root
	} else {
		config.KeeperList = n.path(keepersFile)
	}
	if n.driver, err = process.New(config); err != nil {
		return fmt.Errorf("start the process driver: %w", err)
	}
	n.stops = append(n.stops, func(ctx context.Context) error {
		if n.killTasks.Load() {
			return n.driver.Shutdown(ctx)
		}
		return n.driver.Close()
	})
	if n.dir == nil {
		// Until there is a keeper, nobody would remove the directory if this process were killed.
		_, err = n.driver.Open(ctx)
	}
	return err
}

// start starts the agent, which at once looks after the tasks in its journal.
func (n *node) start(dialer link.Dialer, servers []string, address string) (err error) {
	n.introduce(address, servers)
	drivers, err := n.otherDrivers()
	if err != nil {
		return err
	}
	config := supervisor.AgentConfig{
		Name: n.Name, Address: address, Resources: n.config.Node.Resources, Labels: n.config.Node.Labels,
		Forwarder: n.forwarder, Journal: n.journal, Driver: n.driver, Drivers: drivers,
		Dialer: dialer, Servers: servers, Local: n.config.Role == Dev, Logger: n.log,
	}
	if host := n.config.Host; n.hosted() {
		config.Driver, config.Drivers, config.Kinds = nil, host.Drivers, host.Kinds
	}
	if n.agent, err = supervisor.StartAgent(n.system, config); err != nil {
		return fmt.Errorf("start the agent: %w", err)
	}
	n.stops = append(n.stops, n.agent.Stop)
	n.background.Go(func() {
		select {
		case <-n.agent.Removed():
			n.leave()
		case <-n.life.Done():
		}
	})
	return nil
}

// leave acts on the node's removal. A server carries on without it, since the quorum may need it.
func (n *node) leave() {
	n.killTasks.Store(true)
	if n.config.Role == Agent {
		n.end(errRemoved)
		return
	}
	err := errors.Join(errNodeRemoved, n.memory.change(func(s *state) { s.NodeRemoved = true }))
	if n.config.Role == Dev {
		n.end(err)
		return
	}
	n.log.Warn("the server carries on without its agent", "reason", err)
	if n.agent != nil {
		_ = n.agent.Stop(n.life) // It fails only if the daemon is closing, which stops the agent too.
	}
}

// ready waits until a server has taken the agent's link.
func (n *node) ready(ctx context.Context) error {
	err := n.await(ctx, "waiting for a server to answer; any tasks run on meanwhile", n.agent.Ready)
	if removed(err) && n.config.Role != Server {
		// The daemon ends once the agent has stopped its tasks.
		<-ctx.Done()
	}
	if failed(err, messages.FailureCode_FAILURE_CODE_FORBIDDEN) {
		// The data directory is a copy of another agent's, which no later start would change.
		return exit.Usage.Errorf("start the agent: %w", err)
	}
	if err != nil {
		return fmt.Errorf("start the agent: %w", n.adviseOnJournal(err))
	}
	n.background.Go(n.awaitRefusal)
	return nil
}

// awaitRefusal ends an agent that was let in at first, and then found to be a copy. A server carries on without it.
func (n *node) awaitRefusal() {
	select {
	case refusal := <-n.agent.Refused():
		if n.config.Role == Server {
			n.log.Error("the server carries on without its agent", "reason", refusal)
			return
		}
		n.end(exit.Failed.Wrap(refusal))
	case <-n.life.Done():
	}
}

// abandon stops tasks that no later start could adopt.
func (n *node) abandon(reason string) {
	if n.killTasks.Swap(true) || n.agent == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), stopTime)
	defer cancel()
	if err := n.agent.Interrupt(ctx, reason); err != nil {
		n.log.Warn("the tasks could not be stopped gracefully", "error", err)
	}
}
