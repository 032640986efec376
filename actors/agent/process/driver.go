package process

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/builtin"
	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/keeper"
	"github.com/troupe/troupe/actors/agent/internal/keeper/session"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/actors/agent/internal/tasklog"
	"github.com/troupe/troupe/messages"
)

const (
	// maxText bounds the texts that go to the keeper as strings.
	maxText = 300
	// attachTime is how long a lossless driver keeps a service's output for its first follower.
	attachTime = 15 * time.Second
	// outdatedKeeper ends a sentence about something that a keeper of an earlier release cannot do.
	outdatedKeeper = "the node's keeper is from before the upgrade; drain the node and reboot it"
)

var (
	errNotOpen  = errors.New("the process driver is not open")
	errClosed   = errors.New("the process driver is closed")
	errReplaced = errors.New("another agent has taken over this node's tasks; run only one for each data directory")
)

// Driver runs tasks as processes, through a keeper.
type Driver struct {
	config  Config
	dir     layout.Dir
	readers *tasklog.Readers
	// foundOutdated is set if a keeper of an earlier release seemed to be running when the driver was made.
	foundOutdated bool

	mu sync.Mutex
	// unusable says why the driver must not connect. It is nil while the driver is open.
	unusable error
	// connection is the present one, or the attempt to make one.
	connection *connection
	// keeper is the session that was made last. It may have ended.
	keeper *session.Session
	// watchers are of the tasks whose end is still to be reported.
	watchers map[layout.Key]*watcher
	shutDown bool
}

var (
	_ driver.Driver           = (*Driver)(nil)
	_ driver.Leaser           = (*Driver)(nil)
	_ driver.Execer           = (*Driver)(nil)
	_ driver.Prober           = (*Driver)(nil)
	_ builtin.TaskDirProvider = (*Driver)(nil)

	_ builtin.VolumeLister   = (*Driver)(nil)
	_ builtin.VolumeRefuser  = (*Driver)(nil)
	_ builtin.LosslessReader = (*tasklog.Reader)(nil)
)

type watcher struct {
	report func(*messages.TaskStatus)
	last   messages.TaskState
	// instance is the keeper that the task was given to.
	instance string
	// refusal, if set, is why the task fails: the keeper was given no command for it.
	refusal string
}

// New makes a driver and its directory. The keeper is found or started by Open.
func New(config Config) (*Driver, error) {
	config, err := config.resolved()
	if err != nil {
		return nil, err
	}
	// Tasks of other users may be running, and need their way through.
	if info, missing := os.Stat(config.Dir); missing != nil || info.Mode() != fs.ModeDir|0o711 {
		if err = os.MkdirAll(config.Dir, 0o700); err == nil {
			err = os.Chmod(config.Dir, 0o700)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot make the directory for tasks: %w", err)
	}
	// An admin who puts an external volume there must not be the first to make it, and so own it.
	if config.Ephemeral == "" {
		_ = os.Mkdir(config.Volumes, 0o700) // a task that needs it tries again, and says why it fails
	}
	dir := layout.Dir(config.Dir)
	readers := tasklog.NewReaders(dir)
	if config.Lossless {
		readers = tasklog.NewLosslessReaders(dir, attachTime)
	}
	return &Driver{
		config: config, dir: dir, readers: readers, foundOutdated: keeper.IsOutdated(dir),
		unusable: errNotOpen, watchers: map[layout.Key]*watcher{},
	}, nil
}

// Open connects to the keeper, taking it from any other driver or starting one, and lists the tasks
// that are held or have files, in the order of their IDs.
func (d *Driver) Open(ctx context.Context) ([]driver.Known, error) {
	d.mu.Lock()
	if !errors.Is(d.unusable, errClosed) {
		d.unusable = nil
	}
	d.mu.Unlock()
	reply, err := d.call(ctx, &wire.Request{Kind: &wire.Request_List{List: &wire.List{}}})
	if err != nil {
		return nil, err
	}
	onDisk, err := d.dir.AllTasks()
	if err != nil {
		return nil, fmt.Errorf("cannot list the directories of tasks: %w", err)
	}
	held := map[layout.Key]bool{}
	for _, key := range onDisk {
		held[key] = false
	}
	for _, ref := range reply.Held {
		held[layout.KeyOf(ref)] = true
	}
	var known []driver.Known
	for _, key := range slices.SortedFunc(maps.Keys(held), func(a, b layout.Key) int { return cmp.Compare(a.ID, b.ID) }) {
		known = append(known, driver.Known{Task: key.Ref(), Held: held[key]})
	}
	return known, nil
}

// Instance names the keeper that the driver last reached. Each keeper has a new name.
func (d *Driver) Instance() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.keeper == nil {
		return ""
	}
	return d.keeper.Instance
}

// Run implements [driver.Driver]. When it succeeds, report has been called at least once. A launch
// that names no instance is for the present one. A relative Dir is created inside the task's own.
// A task that is held takes the launch's OnExpiry, and is stopped if that needs a lease and there is none.
// It takes the limits of the launch's Spec too.
func (d *Driver) Run(ctx context.Context, launch driver.Launch, report func(*messages.TaskStatus)) error {
	run := d.toLaunch(launch)
	// The task is watched only once there is a connection: a new one asks after every watched task,
	// and those that the keeper has not heard of are lost.
	c, err := d.connect(ctx)
	if err != nil {
		return err
	}
	run.Instance = cmp.Or(run.Instance, c.session.Instance)
	w := &watcher{report: report, instance: run.Instance}
	if len(run.Mounts) > 0 && c.session.Outdated {
		// This keeper would run the task without its volumes. Given no command, it holds the task as failed.
		run.Argv, w.refusal = nil, "cannot start: it has volumes, and "+outdatedKeeper
	}
	d.mu.Lock()
	d.watchers[layout.KeyOf(launch.Task)] = w
	d.mu.Unlock()
	_, err = d.call(ctx, &wire.Request{Kind: &wire.Request_Run{Run: run}})
	return err
}

// Stop implements [driver.Driver]. A signal that has no such name is taken to be TERM.
func (d *Driver) Stop(ctx context.Context, task *messages.TaskRef, stop driver.Stop) error {
	_, err := d.call(ctx, &wire.Request{Kind: &wire.Request_Stop{Stop: toStop(task, stop)}})
	return err
}

func toStop(task *messages.TaskRef, stop driver.Stop) *wire.Stop {
	return &wire.Stop{
		Task: task, Signal: wire.Text(stop.Signal, maxText), GraceNanos: int64(stop.Grace),
		State: stop.State, Reason: wire.Text(stop.Reason, maxText),
	}
}

// Renew implements [driver.Leaser]. The last call stands, even if it names an earlier time. The time
// must come from a recent time.Now, since the lease ends by the earlier of its two readings.
func (d *Driver) Renew(ctx context.Context, until time.Time) error {
	// The shared clock is read first, so a pause here shortens the lease. Only the wall clock shows
	// a suspend since the caller's reading.
	now := host.Uptime()
	left := min(time.Until(until), time.Until(until.Round(0)), math.MaxInt64-now)
	_, err := d.call(ctx, &wire.Request{Kind: &wire.Request_Renew{Renew: &wire.Renew{Until: int64(now + left)}}})
	return err
}

// Forget implements [driver.Driver]. A task that has not ended stays held.
func (d *Driver) Forget(ctx context.Context, tasks []*messages.TaskRef) error {
	_, err := d.call(ctx, &wire.Request{Kind: &wire.Request_Forget{Forget: &wire.Tasks{Tasks: tasks}}})
	return err
}

// Prune implements [driver.Driver]. It returns when the files are gone, and holds up no other call.
// A lossless driver does not wait for that: it removes an ended task's files once they have been read.
func (d *Driver) Prune(ctx context.Context, tasks []*messages.TaskRef) error {
	if !d.config.Lossless {
		return d.prune(ctx, tasks)
	}
	var live, ended []*messages.TaskRef
	d.mu.Lock()
	for _, task := range tasks {
		if d.watchers[layout.KeyOf(task)] != nil {
			live = append(live, task)
		} else {
			ended = append(ended, task)
		}
	}
	d.mu.Unlock()
	if len(live) > 0 {
		if err := d.prune(ctx, live); err != nil {
			return err
		}
	}
	if err := d.Forget(ctx, ended); err != nil {
		return err
	}
	go d.pruneWhenRead(ended)
	return nil
}

func (d *Driver) pruneWhenRead(tasks []*messages.TaskRef) {
	reads := make([]<-chan struct{}, len(tasks))
	for i, task := range tasks {
		reads[i] = d.readers.WhenRead(layout.KeyOf(task), math.MaxInt64)
	}
	for _, read := range reads {
		<-read
	}
	_ = d.prune(context.Background(), tasks) // the next Open lists what is left
}

func (d *Driver) prune(ctx context.Context, tasks []*messages.TaskRef) error {
	c, err := d.connect(ctx)
	if err == nil && c.session.Outdated {
		tasks, err = d.withoutMounts(ctx, tasks)
	}
	if err == nil {
		_, err = d.call(ctx, &wire.Request{Kind: &wire.Request_Prune{Prune: &wire.Tasks{Tasks: tasks}}})
	}
	return err
}

// withoutMounts removes the files of tasks, and returns the tasks that a keeper which deletes through mount points
// can be left to prune. The others are killed and forgotten.
func (d *Driver) withoutMounts(ctx context.Context, tasks []*messages.TaskRef) ([]*messages.TaskRef, error) {
	var safe, mounted []*messages.TaskRef
	for _, task := range tasks {
		problem := d.dir.RemoveTask(layout.KeyOf(task))
		if problem == nil {
			safe = append(safe, task)
			continue
		}
		d.config.Logger.Warn("cannot remove all the files of a task", "problem", problem)
		mounted = append(mounted, task)
		if err := d.Stop(ctx, task, driver.Stop{Signal: "KILL", Reason: "the task was removed"}); err != nil {
			return nil, err
		}
	}
	return safe, d.Forget(ctx, mounted)
}

// Logs implements [driver.Driver]. Readers stop following when the driver is closed.
func (d *Driver) Logs(query *messages.LogQuery) driver.LogReader { return d.readers.Open(query) }

// deliver passes on the keeper's news. Output comes first, so a reader can have all of a task's by
// the time its end is reported.
func (d *Driver) deliver(from *session.Session, news *wire.Update) {
	for _, output := range news.Outputs {
		d.readers.NotifyGrowth(layout.KeyOf(output.Task), output.Attempt, output.End)
	}
	for _, stall := range news.Stalls {
		read := d.readers.WhenRead(layout.KeyOf(stall.Task), stall.Position)
		go func() {
			<-read
			from.Tell(&wire.Request{Kind: &wire.Request_Resume{Resume: stall}})
		}()
	}
	for _, status := range news.Statuses {
		key := layout.KeyOf(status.Task)
		d.mu.Lock()
		w := d.watchers[key]
		if status.State.Ended() {
			delete(d.watchers, key)
		}
		fresh := w != nil && status.State > w.last
		if fresh {
			w.last = status.State
		}
		d.mu.Unlock()
		if !fresh {
			continue
		}
		if w.refusal != "" && status.State == messages.TaskState_TASK_STATE_FAILED {
			status.Reason = w.refusal
		}
		w.report(status)
	}
}
