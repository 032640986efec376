package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync/atomic"

	"github.com/troupe/troupe/actors/agent"
	"github.com/troupe/troupe/actors/agent/network/forward"
	"github.com/troupe/troupe/actors/agent/process"
	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/actors/link/tlslink"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/bolt"
	"github.com/troupe/troupe/registrar/storage/memory"
	"github.com/troupe/troupe/supervisor"
)

var errNodeRemoved = errors.New("this node was removed from its cluster, and its tasks were stopped: " +
	"the next start makes it a new node")

// node is the part of a daemon that runs tasks.
type node struct {
	*Daemon
	journal   storage.Storage
	driver    *process.Driver
	forwarder *forward.Forwarder
	// stager is nil until start has been called, and in a host.
	stager *agent.DiskStager
	// agent is nil until start has been called.
	agent *supervisor.Agent
	// running is the same, for other goroutines.
	running atomic.Pointer[supervisor.Agent]
	// self has the agent's key and certificate. It is nil in a Dev.
	self *pki.Member
	// killTasks makes the keeper and its tasks end with the daemon.
	killTasks atomic.Bool
}

// openNode opens what an agent needs: the forwarder, the process driver and the journal.
func (d *Daemon) openNode(ctx context.Context) error {
	if err := d.resetRemovedNode(); err != nil {
		return err
	}
	if d.dir != nil {
		// An earlier release would take the node's jobs to have written nothing, and delete their files.
		if err := d.dir.MarkPresentFormat(); err != nil {
			return fmt.Errorf("upgrade the data directory: %w", err)
		}
	}
	n := &node{Daemon: d, journal: memory.New()}
	n.killTasks.Store(d.dir == nil)
	d.node = n
	n.openForwarder()
	if err := n.openProcessDriver(ctx); err != nil || d.dir == nil {
		return err
	}
	journal, err := bolt.Open(d.path(journalFile))
	if err != nil {
		return fmt.Errorf("open the agent's journal: %w", d.withJournalRemedy(err))
	}
	d.onClose(journal.Close)
	n.journal = journal
	return nil
}

// resetRemovedNode gives a server's agent a new identity if its node was removed. An agent without a server is told
// to start with an empty directory instead, but this one shares its directory with the registry.
func (d *Daemon) resetRemovedNode() error {
	if !d.state.get().NodeRemoved {
		return nil
	}
	if err := errors.Join(os.RemoveAll(d.path(journalFile)), pki.DeleteMember(d.path(pkiDir), agentKey)); err != nil {
		return fmt.Errorf("forget the node that was removed: %w", err)
	}
	return d.state.update(func(s *state) { s.NodeRemoved = false })
}

// openForwarder makes the forwarder. A daemon that advertises a loopback address other than 127.0.0.1 shares the
// machine with other daemons, so it publishes ports only on that address.
func (n *node) openForwarder() {
	host := hostOf(n.config.Advertise)
	if n.server != nil {
		host = hostOf(n.server.address)
	}
	config := n.config.Node.Forward
	own, _ := netip.ParseAddr(host)
	if !config.Address.IsValid() && own.Is4() && own.IsLoopback() && host != loopback {
		config.Address = own
	}
	n.forwarder = forward.New(config, n.log.Named("forwarder"))
	n.onClose(n.forwarder.Close)
}

// start starts the agent, which at once looks after the tasks in its journal. Other nodes reach it at the address.
func (n *node) start(dialer link.Dialer, servers []string, address string) error {
	member := func(uint64) (*pki.Member, error) { return n.self, nil }
	if n.config.Role == Dev {
		member = n.server.issueOnDemand()
	}
	n.forwarder.SetIdentity(forward.Identity{Host: address, Servers: servers, Member: member})
	drivers, err := n.openContainerDrivers()
	if err != nil {
		return err
	}
	config := supervisor.AgentConfig{
		Name: n.Name, Address: address, Resources: n.config.Node.Resources, Labels: n.config.Node.Labels,
		Forwarder: n.forwarder, Journal: n.journal, Driver: n.driver, Drivers: drivers,
		Dialer: dialer, Servers: servers, Local: n.config.Role == Dev, Logger: n.log,
	}
	if n.config.hosted() {
		config.Driver = nil
		config.Drivers = n.config.Host.Drivers
		config.Kinds = n.config.Host.Kinds
		config.Token = n.config.Host.Token
		config.CallDialer = tlslink.CallDialer{Member: func() (*pki.Member, error) { return n.self, nil }}
	} else {
		config.Stager = n.openStager(drivers, servers)
	}
	var calls net.Listener
	if len(config.Kinds) > 0 {
		calls, config.CallAddress, err = n.listenForCalls(address, servers)
		if err != nil {
			return err
		}
		n.onClose(func() error {
			_ = calls.Close() // It has been closed already, if it was served.
			return nil
		})
	}
	if n.agent, err = supervisor.StartAgent(n.system, config); err != nil {
		return fmt.Errorf("start the agent: %w", err)
	}
	if calls != nil {
		n.serveCalls(calls, n.agent)
	}
	n.running.Store(n.agent)
	n.closers = append(n.closers, n.agent.Stop)
	n.whenClosed(n.agent.Removed(), n.handleRemoval)
	return nil
}

// handleRemoval ends a daemon whose node was removed. A Server carries on without it, since the quorum may need it.
func (n *node) handleRemoval() {
	n.killTasks.Store(true)
	if n.config.Role == Agent {
		n.cancel(errRemoved)
		return
	}
	err := errors.Join(errNodeRemoved, n.state.update(func(s *state) { s.NodeRemoved = true }))
	if n.config.Role == Dev {
		n.cancel(err)
		return
	}
	n.log.Warn(withoutAgent, "reason", err)
	if n.agent != nil {
		_ = n.agent.Stop(n.ctx) // It fails only if the daemon is closing, which stops the agent too.
	}
}

// awaitLink waits until a server has taken the agent's link.
func (n *node) awaitLink(ctx context.Context) error {
	err := n.await(ctx, "waiting for a server to answer; any tasks run on meanwhile", n.agent.Ready)
	if isRemoved(err) && n.config.Role != Server {
		// The daemon ends once the agent has stopped its tasks.
		<-ctx.Done()
	}
	if hasCode(err, messages.FailureCode_FAILURE_CODE_FORBIDDEN) {
		// The data directory is a copy of another agent's, which no later start would change.
		return exit.Usage.Errorf("start the agent: %w", err)
	}
	if err != nil {
		return fmt.Errorf("start the agent: %w", n.withJournalRemedy(err))
	}
	n.background.Go(n.awaitRefusal)
	return nil
}

// awaitRefusal ends an agent that was let in at first, and then found to be a copy. A Server carries on without it.
func (n *node) awaitRefusal() {
	select {
	case refusal := <-n.agent.Refused():
		if n.config.Role == Server {
			n.log.Error(withoutAgent, "reason", refusal)
			return
		}
		n.cancel(exit.Failed.Wrap(refusal))
	case <-n.ctx.Done():
	}
}

// stopTasksForGood stops the tasks when no later start could adopt them.
func (n *node) stopTasksForGood(reason string) {
	already := n.killTasks.Swap(true)
	if already || n.agent == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	if err := n.agent.Interrupt(ctx, reason); err != nil {
		n.log.Warn("the tasks could not be stopped gracefully", "error", err)
	}
}
