package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/actors/agent/process"
	"github.com/troupe/troupe/daemon/datadir"
	"github.com/troupe/troupe/internal/clientconfig"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/logbridge"
	"github.com/troupe/troupe/internal/machine"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage/etcd"
)

const (
	// devStartTime bounds a start that waits for no other machine.
	devStartTime = 5 * time.Minute
	// stopTime is what each part gets to stop in.
	stopTime = 15 * time.Second
	pkiDir   = "pki"
)

// Role is the command that a data directory belongs to.
type Role string

const (
	// Dev is a server that stays alone, and an agent on the user's own machine.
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
	// Name is by default the one that it had before, or else the host's.
	Name string
	// Join is a token, which is used only if the daemon is in no cluster or its certificate has expired.
	Join string
	Addresses
	NodeTimeout time.Duration
	// HealthListen, if set, is where health and readiness are told in plain HTTP.
	HealthListen string
	Etcd         Etcd
	// Node is nil for a server that runs no tasks.
	Node *Node
	Host Host
	// BeforeCreate is called before anything is created for a daemon that has no past. It can refuse.
	BeforeCreate func() error
	Logger       hclog.Logger
	// Notify, if set, takes what the user must be told whatever the level of the log.
	Notify func(notice string)
}

// Daemon is a daemon that is running.
type Daemon struct {
	Name string
	// Admin lets a client in to a server. Its first address is this one's.
	Admin clientconfig.Config

	config Config
	log    hclog.Logger
	system *actor.ActorSystem
	// dir is nil if nothing is kept. Root is then a temporary directory.
	dir    *datadir.Dir
	root   string
	memory *stateFile
	// life ends when the daemon is closed, or with the reason why it cannot go on.
	life       context.Context
	end        context.CancelCauseFunc
	background sync.WaitGroup
	// stops undo the start, from the last to the first.
	stops  []func(context.Context) error
	server *server
	node   *node
	// started is set once Start has succeeded. Until then only Start may look at the server and the node.
	started atomic.Bool
	verdict verdict
}

func newDaemon(config Config) *Daemon {
	d := &Daemon{config: config, log: config.Logger, system: config.Host.System}
	if d.system == nil {
		d.system = logbridge.NewActorSystem(config.Logger)
	}
	d.life, d.end = context.WithCancelCause(context.Background())
	return d
}

// Start returns once the daemon is at work in its cluster, for which it waits as long as ctx lasts.
func Start(ctx context.Context, config Config) (*Daemon, error) {
	d := newDaemon(config)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(d.life, cancel)()
	if err := d.start(ctx); err != nil {
		return nil, errors.Join(d.explain(cmp.Or(context.Cause(d.life), err)), d.Close())
	}
	d.started.Store(true)
	return d, nil
}

// Wait returns nil when ctx ends, or else why the daemon cannot go on. It must still be closed.
func (d *Daemon) Wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case <-d.life.Done():
		return d.explain(context.Cause(d.life))
	}
}

// Interrupt stops every task gracefully and starts no more. The tasks spend no attempt.
func (d *Daemon) Interrupt(ctx context.Context, reason string) error {
	return d.node.agent.Interrupt(ctx, reason)
}

// Shutdown ends the daemon, its keeper, and any task that still runs.
func (d *Daemon) Shutdown() error {
	d.node.killTasks.Store(true)
	return d.Close()
}

// Close ends the daemon. If it is durable its tasks run on, unless the machine is shutting down.
func (d *Daemon) Close() error {
	if d.leavesTasks() && machine.ShuttingDown(context.Background()) {
		return errors.Join(d.node.stopForShutdown(), d.close())
	}
	return d.close()
}

func (d *Daemon) close() error {
	d.end(nil)
	d.background.Wait()
	var failures []error
	for _, stop := range slices.Backward(d.stops) {
		ctx, cancel := context.WithTimeout(context.Background(), stopTime)
		failures = append(failures, stop(ctx))
		cancel()
	}
	d.stops = nil
	return errors.Join(failures...)
}

func (d *Daemon) onClose(stop func() error) {
	d.stops = append(d.stops, func(context.Context) error { return stop() })
}

func (d *Daemon) start(ctx context.Context) error {
	err := d.claim()
	if mayPass(err) {
		return exit.Failed.Wrap(err)
	} else if err != nil {
		return exit.Usage.Wrap(err)
	}
	switch d.config.Role {
	case Dev:
		err = d.startDev(ctx)
	case Server:
		err = d.startServer(ctx)
	case Agent:
		err = d.startAgent(ctx)
	}
	if err != nil {
		return err
	}
	// A new name is kept only now that the cluster has taken it.
	return d.memory.change(func(s *state) { s.Name = d.Name })
}

// mayPass reports whether a later start could succeed with the same settings, as when the machine has yet to get
// its address. Such a failure is not bad usage, for which systemd starts no daemon again.
func mayPass(err error) bool {
	if _, unresolved := errors.AsType[*net.DNSError](err); unresolved {
		return true
	}
	causes := []error{errNoAddress, syscall.EADDRNOTAVAIL, syscall.ENOSPC, syscall.EDQUOT, syscall.ENFILE, syscall.ENOMEM}
	return slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) })
}

// claim takes the directory and the addresses. It creates nothing unless it can have them all.
func (d *Daemon) claim() (err error) {
	if d.config.DataDir != "" {
		if d.dir, err = datadir.Open(d.config.DataDir); err != nil {
			return err
		}
		d.onClose(d.dir.Close)
		d.root = d.dir.Path()
	}
	if d.memory, err = openState(d.dir); err != nil {
		return err
	}
	before := d.memory.get()
	if err := d.recall(before); err != nil {
		return err
	}
	d.Name = cmp.Or(d.config.Name, before.Name, machine.Name())
	if d.config.BeforeCreate != nil && !before.Member {
		if err := d.config.BeforeCreate(); err != nil {
			return err
		}
	}
	var ports ports
	if d.config.Role != Agent {
		if d.server, err = d.listen(before.Ports); err != nil {
			return err
		}
		ports = d.server.ports()
	}
	if err := d.serveProbes(); err != nil {
		return err
	}
	if err := d.createRoot(); err != nil {
		return err
	}
	return d.memory.change(func(s *state) { s.Role, s.Addresses, s.Ports = d.config.Role, d.config.Addresses, ports })
}

func (d *Daemon) createRoot() (err error) {
	if d.dir != nil {
		return d.dir.Create()
	}
	if d.root, err = os.MkdirTemp("", "troupe-"); err != nil {
		return fmt.Errorf("make a temporary directory: %w", err)
	}
	d.onClose(d.removeRoot)
	d.root, err = filepath.Abs(d.root)
	return err
}

// removeRoot removes the temporary directory, but for mount points and for volumes that hold data.
func (d *Daemon) removeRoot() error {
	kept, err := process.RemoveEphemeral(d.root, d.path(volumesDir))
	if !kept {
		return err
	}
	notice := "The data of volumes was kept in " + d.path(volumesDir) + ". With --data-dir, a later run uses it again."
	if d.config.Notify == nil {
		d.log.Warn(notice)
	} else {
		d.config.Notify(notice)
	}
	return err
}

func (d *Daemon) path(name string) string { return filepath.Join(d.root, name) }

// persist repeats a request through elections and outages, and says what it is waiting for.
func (d *Daemon) persist(ctx context.Context, waiting string, try func() error) error {
	return retry.Do(ctx, func(reason error) { d.log.Warn(waiting, "reason", reason) }, try)
}

// await runs something that may block for long, and says meanwhile what it is waiting for.
func (d *Daemon) await(ctx context.Context, waiting string, work func(context.Context) error) error {
	defer retry.Remind(func() { d.log.Warn(waiting) })()
	return work(ctx)
}

// explain gives an error that ends the daemon its words and its exit status.
func (d *Daemon) explain(err error) error {
	switch {
	case unreadable(err):
		return exit.Usage.Wrap(err)
	case errors.Is(err, errRemoved), errors.Is(err, etcd.ErrRemoved):
		return d.retire()
	}
	return err
}

var errRemoved = errors.New("removed from the cluster")

// retire makes sure that a daemon which was removed never runs again, and leaves no tasks behind.
func (d *Daemon) retire() error {
	if d.node != nil {
		d.node.abandon("its server was removed")
	}
	return exit.Failed.Wrap(errors.Join(
		fmt.Errorf("this %s, %s, was removed from its cluster: to join again, start with an empty data directory in place of %s", d.config.Role, cmp.Or(d.Name, d.memory.get().Name), d.root),
		d.memory.change(func(s *state) { s.Removed = true })))
}

func failed(err error, code messages.FailureCode) bool {
	failure, ok := errors.AsType[*messages.Failure](err)
	return ok && failure.Code == code
}

func removed(err error) bool { return failed(err, messages.FailureCode_FAILURE_CODE_REMOVED) }
