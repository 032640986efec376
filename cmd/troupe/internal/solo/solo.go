// Package solo runs a whole cluster in this process: a server, an agent and the API.
//
// With a data directory it is durable, and a later start adopts the tasks that an earlier one left.
// Without one it keeps its state in memory, and nothing outlives the process, however that ends.
package solo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/actors/agent/process"
	"github.com/troupe/troupe/cmd/troupe/internal/access"
	"github.com/troupe/troupe/cmd/troupe/internal/datadir"
	"github.com/troupe/troupe/cmd/troupe/internal/exit"
	"github.com/troupe/troupe/cmd/troupe/internal/machine"
	"github.com/troupe/troupe/internal/logbridge"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/bolt"
	"github.com/troupe/troupe/registrar/storage/etcd"
	"github.com/troupe/troupe/registrar/storage/memory"
	"github.com/troupe/troupe/supervisor"
)

// KeeperCommand is the first argument with which this program runs itself as the keeper.
const KeeperCommand = "keeper"

const (
	startTime = 5 * time.Minute
	// stopTime is what each part gets to stop in.
	stopTime = 15 * time.Second
	nameFile = "node-name"
)

// Config describes the cluster.
type Config struct {
	// DataDir is empty for a cluster that keeps nothing.
	DataDir string
	// Listen is the API's address.
	Listen string
	// Name is the node's. By default it is the one it had before, or else the host's.
	Name        string
	NodeTimeout time.Duration
	Resources   *messages.Resources
	Labels      map[string]string
	// Env is what every task inherits. Nil is PATH and HOME.
	Env []string
	// IfNew is called before anything is created for a cluster that has no past. It can refuse.
	IfNew  func() error
	Logger hclog.Logger
}

// Cluster is a cluster that is running.
type Cluster struct {
	// Name is the node's, and Admin lets a client in.
	Name  string
	Admin access.Config

	config Config
	// dir is nil if nothing is kept. Root is then a temporary directory.
	dir  *datadir.Dir
	root string
	// stops undo the start, from the last to the first.
	stops     []func(context.Context) error
	killTasks bool
	server    *supervisor.Server
	agent     *supervisor.Agent
}

// Start returns once the API serves and the node is registered. Ctx bounds only that wait.
func Start(ctx context.Context, config Config) (*Cluster, error) {
	ctx, cancel := context.WithTimeout(ctx, startTime)
	defer cancel()
	c := &Cluster{config: config, killTasks: config.DataDir == ""}
	if err := c.start(ctx); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// Interrupt stops every task gracefully and starts no more. The tasks spend no attempt.
func (c *Cluster) Interrupt(ctx context.Context, reason string) error {
	return c.agent.Interrupt(ctx, reason)
}

// Shutdown ends the cluster, its keeper, and any task that still runs.
func (c *Cluster) Shutdown() error {
	c.killTasks = true
	return c.Close()
}

// Close ends the cluster. If it is durable its tasks run on.
func (c *Cluster) Close() error {
	var failures []error
	for _, stop := range slices.Backward(c.stops) {
		ctx, cancel := context.WithTimeout(context.Background(), stopTime)
		failures = append(failures, stop(ctx))
		cancel()
	}
	c.stops = nil
	return errors.Join(failures...)
}

func (c *Cluster) onClose(stop func() error) {
	c.stops = append(c.stops, func(context.Context) error { return stop() })
}

func (c *Cluster) start(ctx context.Context) error {
	listener, err := c.claim()
	if err != nil {
		return exit.Usage.Wrap(err)
	}
	driver, err := c.newDriver(ctx)
	if err != nil {
		return err
	}
	server := supervisor.ServerConfig{Name: c.Name, NodeTimeout: c.config.NodeTimeout, Logger: c.config.Logger}
	journal, err := c.openStores(ctx, &server)
	if err != nil {
		return unreadable(err)
	}

	system := logbridge.NewActorSystem(c.config.Logger)
	if c.server, err = supervisor.StartServer(system, server); err != nil {
		return fmt.Errorf("start the server: %w", err)
	}
	c.stops = append(c.stops, c.server.Stop)
	if err := c.server.Ready(ctx); err != nil {
		return unreadable(fmt.Errorf("start the server: %w", err))
	}
	c.agent, err = supervisor.StartAgent(system, supervisor.AgentConfig{
		Name: c.Name, Resources: c.config.Resources, Labels: c.config.Labels,
		Journal: journal, Driver: driver, Dialer: c.server.Dialer(), Local: true, Logger: c.config.Logger,
	})
	if err != nil {
		return fmt.Errorf("start the agent: %w", err)
	}
	c.stops = append(c.stops, c.agent.Stop)
	if err := c.agent.Ready(ctx); err != nil {
		return unreadable(fmt.Errorf("start the agent: %w", err))
	}
	if err := c.serve(ctx, listener); err != nil {
		return err
	}
	if c.dir == nil {
		return nil
	}
	return c.dir.WriteFile(nameFile, []byte(c.Name+"\n"))
}

// claim takes the directory and the address. It creates nothing unless it can have both.
func (c *Cluster) claim() (net.Listener, error) {
	var remembered []byte
	if c.config.DataDir != "" {
		dir, err := datadir.Open(c.config.DataDir)
		if err != nil {
			return nil, err
		}
		c.onClose(dir.Close)
		c.dir, c.root = dir, dir.Path()
		remembered, _ = os.ReadFile(dir.Path(nameFile))
		// A config that is missing or damaged is replaced, and its token with it.
		c.Admin, _ = access.Read(dir.Path(access.AdminFile))
	}
	c.Name = cmp.Or(c.config.Name, strings.TrimSpace(string(remembered)), machine.Name())
	if c.config.IfNew != nil && (c.dir == nil || c.dir.Fresh()) {
		if err := c.config.IfNew(); err != nil {
			return nil, err
		}
	}

	listener, err := listen(c.config.Listen, c.Admin.Servers)
	if err != nil {
		return nil, err
	}
	c.onClose(func() error {
		// The HTTP server has closed it already, if it got that far.
		_ = listener.Close()
		return nil
	})
	if c.dir != nil {
		return listener, c.dir.Create()
	}
	if c.root, err = os.MkdirTemp("", "troupe-"); err != nil {
		return nil, fmt.Errorf("make a temporary directory: %w", err)
	}
	c.onClose(func() error { return os.RemoveAll(c.root) })
	c.root, err = filepath.Abs(c.root)
	return listener, err
}

func (c *Cluster) newDriver(ctx context.Context) (*process.Driver, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("find this program, to run it as the keeper: %w", err)
	}
	config := process.Config{
		Dir: filepath.Join(c.root, "tasks"), KeeperCommand: []string{program, KeeperCommand},
		Env: c.config.Env, Logger: c.config.Logger.Named("process"),
	}
	if c.dir == nil {
		config.Ephemeral = c.root
	}
	driver, err := process.New(config)
	if err != nil {
		return nil, fmt.Errorf("start the process driver: %w", err)
	}
	c.stops = append(c.stops, func(ctx context.Context) error {
		if c.killTasks {
			return driver.Shutdown(ctx)
		}
		return driver.Close()
	})
	if c.dir == nil {
		// Until there is a keeper, nobody would remove the directory if this process were killed.
		_, err = driver.Open(ctx)
	}
	return driver, err
}

// openStores gives the server its storage, and returns the agent's.
func (c *Cluster) openStores(ctx context.Context, server *supervisor.ServerConfig) (storage.Storage, error) {
	if c.dir == nil {
		server.Storage = memory.New()
		return memory.New(), nil
	}
	journal, err := bolt.Open(c.dir.Path("journal.db"))
	if err != nil {
		return nil, fmt.Errorf("open the agent's journal: %w", err)
	}
	c.onClose(journal.Close)
	store, err := etcd.Start(ctx, etcd.Config{Dir: c.dir.Path("etcd"), Logger: c.config.Logger.Named("etcd")})
	if err != nil {
		return nil, fmt.Errorf("open the registry: %w", err)
	}
	c.onClose(store.Close)
	server.Storage, server.Election = store, store
	return journal, nil
}

// unreadable gives stored data that cannot be read the exit status of an invalid file.
func unreadable(err error) error {
	failure, _ := errors.AsType[*messages.Failure](err)
	if errors.Is(err, storage.ErrUnreadable) || failure.GetCode() == messages.FailureCode_FAILURE_CODE_UNREADABLE {
		return exit.Usage.Wrap(err)
	}
	return err
}
