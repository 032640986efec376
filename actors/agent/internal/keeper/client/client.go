// Package client is a driver's side of a keeper. It finds or starts the keeper, replaces one that dies, and implements
// all of driver.Driver but Run, as well as driver.Leaser, driver.Execer, driver.Prober and driver.OutputKeeper.
//
// A driver embeds a [Client]. Its Run converts the launch with [NewLaunch], adds what is particular to the driver, and
// calls [Client.Start].
//
// Every request can be repeated without harm, so one that a dying keeper leaves unanswered goes to the next. Begin with
// this file for the requests, and connection.go for the life of a connection. A keeper may be from an earlier release,
// and outdated.go has what is done about that.
package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/keeper"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/actors/agent/internal/tasklog"
	"github.com/troupe/troupe/internal/seats"
	"github.com/troupe/troupe/messages"
)

var (
	errNotOpen  = errors.New("is not open")
	errClosed   = errors.New("is closed")
	errReplaced = errors.New("another agent has taken over this node's tasks; run only one for each data directory")
)

// Config says where a keeper has its files, and how to start it. Paths are absolute, since the keeper runs in "/".
// process.Config describes the fields that it has too.
type Config struct {
	// Driver names the driver in errors.
	Driver                         string
	Dir                            layout.Dir
	KeeperCommand                  []string
	Volumes, KeeperList, Ephemeral string
	Output                         tasklog.Budget
	ReleaseOutput                  bool
	Logger                         hclog.Logger
}

// Client talks to the keeper of one directory. It is safe for concurrent use.
type Client struct {
	config  Config
	readers *tasklog.Readers
	// foundOutdated is set if a keeper of an earlier release seemed to be running when the client was made.
	foundOutdated bool
	shutDown      atomic.Bool

	mu sync.Mutex
	// unusable says why the client must not connect. It is nil while the client is open.
	unusable error
	// connection is the present one, or the attempt to make one.
	connection *connection
	// welcome is from the keeper that was reached last, which may have gone.
	welcome *wire.Welcome
	// watchers has the tasks whose end is still to be reported.
	watchers map[layout.Key]*watcher
}

type watcher struct {
	report func(*messages.TaskStatus)
	// last and lastReason are those of the latest report. A live task has a reason while its output waits for room.
	last       messages.TaskState
	lastReason string
	// instance is the keeper that the task was given to.
	instance string
	// refusal, if set, replaces the reason of the task's failure: see refuseUnsupported.
	refusal string
}

// New makes a client and its directory. The keeper is found or started by Open.
func New(config Config) (*Client, error) {
	dir := string(config.Dir)
	// Mode 0711 is left alone, since tasks of other users may be running and need their way through.
	if info, err := os.Stat(dir); err != nil || info.Mode() != fs.ModeDir|0o711 {
		if err = os.MkdirAll(dir, 0o700); err == nil {
			err = os.Chmod(dir, 0o700)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot make the directory for tasks: %w", err)
		}
	}
	c := &Client{
		config: config, readers: tasklog.NewReaders(config.Dir), foundOutdated: keeper.IsOutdated(config.Dir),
		unusable: fmt.Errorf("the %s driver %w", config.Driver, errNotOpen), watchers: map[layout.Key]*watcher{},
	}
	if config.ReleaseOutput {
		c.readers.SetReleaser(c.release)
	}
	return c, nil
}

// Open connects to the keeper, taking it from any other client or starting one. It lists the tasks that are held or
// have files, in the order of their IDs.
func (c *Client) Open(ctx context.Context) ([]driver.Known, error) {
	c.mu.Lock()
	if !errors.Is(c.unusable, errClosed) {
		c.unusable = nil
	}
	c.mu.Unlock()
	reply, err := c.call(ctx, &wire.Request{Kind: &wire.Request_List{List: &wire.List{}}})
	if err != nil {
		return nil, err
	}
	var held []layout.Key
	for _, ref := range reply.Held {
		held = append(held, layout.KeyOf(ref))
	}
	known, err := c.config.Dir.Known(held)
	if err != nil {
		return nil, fmt.Errorf("cannot list the directories of tasks: %w", err)
	}
	return known, nil
}

// Instance names the keeper that was reached last. Each keeper has a new name.
func (c *Client) Instance() string { return c.lastWelcome().GetInstance() }

// KeepsSeats reports whether the keeper that was reached last would keep to a launch's limit.
func (c *Client) KeepsSeats(*messages.TaskTemplate) bool {
	welcome := c.lastWelcome()
	return welcome != nil && !lacksRevision2(welcome)
}

func (c *Client) lastWelcome() *wire.Welcome {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.welcome
}

// Start does what [driver.Driver.Run] describes, and may change the launch. When it succeeds, report has been called at
// least once. A task that is held already takes on the launch's limits, stop policy and need for the lease.
func (c *Client) Start(ctx context.Context, launch *wire.Launch, report func(*messages.TaskStatus)) error {
	// The task is watched only once there is a connection. A new connection asks after every watched task, and the
	// keeper reports those that it has not heard of as lost.
	s, err := c.connect(ctx)
	if err != nil {
		return err
	}
	launch.Instance = cmp.Or(launch.Instance, s.welcome.Instance)
	w := &watcher{report: report, instance: launch.Instance, refusal: refuseUnsupported(s.welcome, launch)}
	c.mu.Lock()
	c.watchers[layout.KeyOf(launch.Task)] = w
	c.mu.Unlock()
	_, err = c.call(ctx, &wire.Request{Kind: &wire.Request_Run{Run: launch}})
	return err
}

// Stop implements [driver.Driver]. A signal with an unknown name is taken to be TERM.
func (c *Client) Stop(ctx context.Context, task *messages.TaskRef, stop driver.Stop) error {
	_, err := c.call(ctx, &wire.Request{Kind: &wire.Request_Stop{Stop: toStop(task, stop)}})
	return err
}

// Renew implements [driver.Leaser]. The last call stands, even if it names an earlier time. The time must come from a
// recent time.Now, since the lease ends by the earlier of its wall and monotonic readings.
func (c *Client) Renew(ctx context.Context, until time.Time) error {
	// The shared clock is read first, so that a pause here shortens the lease. Only the wall clock shows a suspend
	// since the caller's reading.
	now := host.Uptime()
	left := min(time.Until(until), time.Until(until.Round(0)), math.MaxInt64-now)
	_, err := c.call(ctx, &wire.Request{Kind: &wire.Request_Renew{Renew: &wire.Renew{Until: int64(now + left)}}})
	return err
}

// Forget implements [driver.Driver]. A task that has not ended stays held.
func (c *Client) Forget(ctx context.Context, tasks []*messages.TaskRef) error {
	_, err := c.call(ctx, &wire.Request{Kind: &wire.Request_Forget{Forget: &wire.Tasks{Tasks: tasks}}})
	return err
}

// Prune implements [driver.Driver]. It returns when the files are gone, and holds up no other call.
func (c *Client) Prune(ctx context.Context, tasks []*messages.TaskRef) error {
	s, err := c.connect(ctx)
	if err == nil && isOutdated(s.welcome) {
		tasks, err = c.removeFiles(ctx, tasks)
	}
	if err == nil {
		_, err = c.call(ctx, &wire.Request{Kind: &wire.Request_Prune{Prune: &wire.Tasks{Tasks: tasks}}})
	}
	return err
}

// deliver passes on an update. Output comes first, so that a reader can have all of a task's by the time its end is
// reported.
func (c *Client) deliver(update *wire.Update) {
	for _, output := range update.Outputs {
		c.readers.NotifyOldGrowth(output.Task.GetService())
	}
	for _, service := range update.Grown {
		c.readers.NotifyGrowth(service)
	}
	for _, status := range update.Statuses {
		key := layout.KeyOf(status.Task)
		c.mu.Lock()
		w := c.watchers[key]
		if status.State.Ended() || seats.IsReturned(status) {
			delete(c.watchers, key)
		}
		isNew := w != nil && (status.State > w.last || status.State == w.last && status.Reason != w.lastReason)
		if isNew {
			w.last, w.lastReason = status.State, status.Reason
		}
		c.mu.Unlock()
		if !isNew {
			continue
		}
		if w.refusal != "" && status.State == messages.TaskState_TASK_STATE_FAILED {
			status.Reason = w.refusal
		}
		w.report(status)
	}
}
