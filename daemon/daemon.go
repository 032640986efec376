package daemon

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/daemon/internal/datadir"
	"github.com/troupe/troupe/internal/clientconfig"
	"github.com/troupe/troupe/internal/logbridge"
	"github.com/troupe/troupe/internal/machine"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

// closeTimeout is how long each part of a daemon gets to stop.
const closeTimeout = 15 * time.Second

// Daemon is a running daemon.
type Daemon struct {
	Name string
	// Admin lets a client in to a server. Its first address is this server's.
	Admin clientconfig.Config

	config Config
	log    hclog.Logger
	system *actor.ActorSystem
	// root is the path of dir. If nothing is kept, dir is nil and root is a temporary directory.
	dir   *datadir.Dir
	root  string
	state *stateFile

	// ctx ends when the daemon is closed, or with the reason why it cannot go on.
	ctx        context.Context
	cancel     context.CancelCauseFunc
	background sync.WaitGroup
	// closers undo the steps of the start, and run from the last to the first.
	closers []func(context.Context) error

	// Either of these may be nil. Until started is set, only Start may read them.
	server  *server
	node    *node
	started atomic.Bool

	readiness cached[bool]
}

func newDaemon(config Config) *Daemon {
	d := &Daemon{config: config, log: config.Logger, system: config.Host.System}
	if d.system == nil {
		d.system = logbridge.NewActorSystem(config.Logger)
	}
	d.ctx, d.cancel = context.WithCancelCause(context.Background())
	return d
}

// Wait returns nil when ctx ends, or else why the daemon cannot go on. It must still be closed.
func (d *Daemon) Wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case <-d.ctx.Done():
		return d.exitError(context.Cause(d.ctx))
	}
}

// Server returns the server's actors, or nil for an agent.
func (d *Daemon) Server() *supervisor.Server {
	if d.server == nil {
		return nil
	}
	return d.server.actors.Load()
}

// Agent returns the agent's actors, or nil if none has started.
func (d *Daemon) Agent() *supervisor.Agent {
	if d.node == nil {
		return nil
	}
	return d.node.running.Load()
}

// Call answers a request as a server's API would. An agent without a server passes it to the leader.
func (d *Daemon) Call(ctx context.Context, request proto.Message) (proto.Message, error) {
	if d.server == nil {
		return d.Agent().Call(ctx, request)
	}
	return d.server.Call(ctx, request)
}

// Drain empties the daemon's own node until its next start.
func (d *Daemon) Drain(ctx context.Context, jobs time.Duration) error {
	if err := d.state.update(func(s *state) { s.Drained = true }); err != nil {
		return err
	}
	if d.server == nil {
		return d.Agent().Drain(ctx, jobs)
	}
	return d.Server().Drain(ctx, d.Name, jobs)
}

// undrain resumes the daemon's own node, if Drain drained it during the last run.
func (d *Daemon) undrain(ctx context.Context) error {
	if !d.state.get().Drained {
		return nil
	}
	err := d.retry(ctx, noQuorum, func() error {
		_, err := d.Call(ctx, &messages.ChangeNodeRequest{Name: d.Name, Verb: messages.NodeVerb_NODE_VERB_RESUME})
		return err
	})
	switch {
	case d.server == nil && hasCode(err, messages.FailureCode_FAILURE_CODE_CONFLICT):
		// The leader is too old to take an agent's requests. The next start tries again.
		d.log.Warn("the node could not be resumed, and takes no tasks if it is drained", "reason", err)
		return nil
	case err != nil && !hasCode(err, messages.FailureCode_FAILURE_CODE_NOT_FOUND):
		return err
	}
	return d.state.update(func(now *state) { now.Drained = false })
}

// Interrupt stops every task gracefully and starts no more. The tasks spend no attempt.
func (d *Daemon) Interrupt(ctx context.Context, reason string) error {
	return d.node.agent.Interrupt(ctx, reason)
}

// ReadOutput reads the output of the daemon's own node, which spares it the copies of the link and the API.
func (d *Daemon) ReadOutput(
	ctx context.Context, request *messages.ReadOutputRequest,
) (*messages.ReadOutputResponse, error) {
	return d.node.agent.ReadOutput(ctx, request)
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
	d.cancel(nil)
	d.background.Wait()
	var failures []error
	for _, closer := range slices.Backward(d.closers) {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		failures = append(failures, closer(ctx))
		cancel()
	}
	d.closers = nil
	return errors.Join(failures...)
}

func (d *Daemon) onClose(closer func() error) {
	d.closers = append(d.closers, func(context.Context) error { return closer() })
}

// whenClosed calls act in the background if the channel is closed while the daemon runs.
func (d *Daemon) whenClosed(channel <-chan struct{}, act func()) {
	d.background.Go(func() {
		select {
		case <-channel:
			act()
		case <-d.ctx.Done():
		}
	})
}

// retry repeats a request through elections and outages, and logs now and then what it is waiting for.
func (d *Daemon) retry(ctx context.Context, waiting string, try func() error) error {
	return retry.Do(ctx, func(reason error) { d.log.Warn(waiting, "reason", reason) }, try)
}

// await runs something that may block for long, and logs now and then what it is waiting for.
func (d *Daemon) await(ctx context.Context, waiting string, work func(context.Context) error) error {
	stop := retry.Remind(func() { d.log.Warn(waiting) })
	defer stop()
	return work(ctx)
}

// cached holds the result of a check for a while, so that callers cannot make it run more often than that.
type cached[T any] struct {
	mu    sync.Mutex
	value T
	until time.Time
}

func (c *cached[T]) get(lifetime time.Duration, check func() T) T {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Now().After(c.until) {
		c.value = check()
		c.until = time.Now().Add(lifetime)
	}
	return c.value
}
