package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/builtin"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/actors/agent/internal/tasklog"
	"github.com/troupe/troupe/internal/machine"
	"github.com/troupe/troupe/messages"
)

const (
	defaultPatience = 30 * time.Second
	// starters is how many containers are being created and started at once.
	starters = 8
	// closeTime bounds the tidying that Close does.
	closeTime = 3 * time.Second
)

var errNotOpen = errors.New("the docker driver is not open")

// Config says where a driver finds its engine and keeps its files.
type Config struct {
	// Dir is the driver's alone. It is created if need be, and closed to other users.
	Dir string
	// Sockets are the paths at which to look for an engine. The first at which one answers is kept.
	Sockets []string
	// Network is for Troupe's own daemons. It gives containers the cluster's names and published ports.
	Network driver.Network
	// MonitorCommand is a program and its first arguments. It must pass the further ones to [RunMonitor]. Without it,
	// a container that ends while there is no driver is lost if the engine or the machine then restarts.
	MonitorCommand []string
	// Ephemeral says that no driver will follow this one, so the stand-in removes the containers.
	Ephemeral bool
	// Logger may be nil.
	Logger hclog.Logger

	// Only tests set the rest. patience is how long the engine may be away before its containers are lost.
	patience     time.Duration
	resolvConf   string
	shuttingDown func(context.Context) bool
}

// Driver runs tasks as containers.
type Driver struct {
	config  Config
	dir     layout.Dir
	engine  *engine.Client
	readers *tasklog.Readers
	// life ends with Close, which waits for work.
	life     context.Context
	end      context.CancelFunc
	work     sync.WaitGroup
	starting chan struct{}
	// standingIn is set in a stand-in, which leaves it to the next driver to give a container up.
	standingIn bool

	// chores is held while the driver's networks change, and while it looks for leftovers. It comes before mu.
	chores sync.Mutex

	mu sync.Mutex
	// memory is set by the first Open.
	memory *memory
	held   map[layout.Key]*task
	// active holds the tasks that may have a container, even if they have been forgotten.
	active map[*task]struct{}
	// littered is set while the engine may have a container of no active task. tidyAt, unless it is
	// zero, is when to look for networks that are no longer used.
	littered bool
	tidyAt   time.Time
	// info is what the engine said of itself in the run that infoRun names, and limitWarnings what it has said since.
	info          *engine.Info
	infoRun       string
	limitWarnings []string
	// madeEmpty has the volumes that an ephemeral driver has made, and says of each whether it is known to be empty.
	madeEmpty map[string]bool
	// lock keeps stand-ins out of the directory. standIn is set while one waits for the driver's end.
	lock    *os.File
	standIn *waitingStandIn
}

var (
	_ driver.Driver         = (*Driver)(nil)
	_ driver.Execer         = (*Driver)(nil)
	_ driver.Prober         = (*Driver)(nil)
	_ driver.CaveatReporter = (*Driver)(nil)

	_ builtin.VolumeLister = (*Driver)(nil)
)

// New makes a driver. It needs no engine.
func New(config Config) (*Driver, error) {
	if config.Dir == "" || len(config.Sockets) == 0 {
		return nil, errors.New("the docker driver needs a Dir and a socket")
	}
	dir, err := filepath.Abs(config.Dir)
	if err != nil {
		return nil, fmt.Errorf("cannot find the docker driver's files: %w", err)
	}
	config.patience = cmp.Or(config.patience, defaultPatience)
	config.resolvConf = cmp.Or(config.resolvConf, "/etc/resolv.conf")
	if config.shuttingDown == nil {
		config.shuttingDown = machine.ShuttingDown
	}
	if config.Logger == nil {
		config.Logger = hclog.NewNullLogger()
	}
	d := &Driver{
		config: config, dir: layout.Dir(dir), engine: engine.New(slices.Clone(config.Sockets)), readers: tasklog.NewReaders(layout.Dir(dir)),
		starting: make(chan struct{}, starters), held: map[layout.Key]*task{}, active: map[*task]struct{}{},
		madeEmpty: map[string]bool{},
	}
	d.life, d.end = context.WithCancel(context.Background())
	return d, nil
}

// Open lists the tasks that are held or have output, in the order of their IDs. The first call adopts
// the containers of an earlier agent.
func (d *Driver) Open(ctx context.Context) ([]driver.Known, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.life.Err() != nil {
		return nil, errNotOpen
	}
	if d.memory == nil {
		if err := d.takeOver(ctx); err != nil {
			return nil, fmt.Errorf("cannot take over the docker driver's files: %w", err)
		}
		memory, records, err := recall(string(d.dir))
		if err != nil {
			return nil, fmt.Errorf("cannot read the docker driver's files: %w", err)
		}
		d.memory, d.littered = memory, !memory.fresh
		for _, record := range records {
			d.hold(record, nil)
		}
	}
	keys, err := d.dir.AllTasks()
	if err != nil {
		return nil, fmt.Errorf("cannot list the output of containers: %w", err)
	}
	keys = slices.AppendSeq(keys, maps.Keys(d.held))
	slices.SortFunc(keys, func(a, b layout.Key) int { return cmp.Compare(a.ID, b.ID) })
	var known []driver.Known
	for _, key := range slices.Compact(keys) {
		known = append(known, driver.Known{Task: key.Ref(), Held: d.held[key] != nil})
	}
	return known, nil
}

// Instance names the driver's directory, which outlasts a reboot as the engine's containers do.
func (d *Driver) Instance() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.memory == nil {
		return ""
	}
	return d.memory.instance
}

// Run implements [driver.Driver]. A task that is held takes on the launch's limits and volumes.
func (d *Driver) Run(_ context.Context, launch driver.Launch, report func(*messages.TaskStatus)) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.memory == nil || d.life.Err() != nil {
		return errNotOpen
	}
	key := layout.KeyOf(launch.Task)
	t := d.held[key]
	switch fresh := (record{Key: key, Attempt: launch.Attempt, Namespace: launch.Spec.GetNamespace(), Confidential: len(launch.Secrets) > 0}); {
	case t != nil:
		if launch.Spec != nil {
			t.want(limitsOf(launch.Spec.Template))
		}
	case cmp.Or(launch.Instance, d.memory.instance) != d.memory.instance:
		fresh.Result = lost("the node's record of its container is gone")
		fresh.Result.MayStillRun = true
		t = d.hold(fresh, nil)
	case launch.Spec.GetTemplate().GetContainer() == nil || launch.OnExpiry != nil:
		fresh.Result = failed("cannot start: the docker driver runs only images, and none with a lease")
		t = d.hold(fresh, nil)
	default:
		fresh.Limits = limitsOf(launch.Spec.Template)
		// The task changes its own copy as it is given volumes.
		t = d.hold(fresh, new(launch))
	}
	t.giveVolumes(launch.Volumes)
	t.listen(report)
	return nil
}

// hold takes a task through the rest of its life. The caller has mu.
func (d *Driver) hold(record record, launch *driver.Launch) *task {
	t := newTask(d, record)
	d.held[record.Key] = t
	if launch != nil {
		t.volumes = launch.Volumes
	}
	if record.Result != nil {
		close(t.done)
		return t
	}
	d.active[t] = struct{}{}
	d.readyStandIn()
	d.work.Go(func() { t.live(launch) })
	return t
}

// inBackground does work that Close waits for, unless the driver is closed.
func (d *Driver) inBackground(work func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.life.Err() == nil {
		d.work.Go(work)
	}
}

func (d *Driver) find(ref *messages.TaskRef) (*task, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.memory == nil || d.life.Err() != nil {
		return nil, errNotOpen
	}
	return d.held[layout.KeyOf(ref)], nil
}

// Stop implements [driver.Driver].
func (d *Driver) Stop(_ context.Context, ref *messages.TaskRef, stop driver.Stop) error {
	t, err := d.find(ref)
	if t != nil {
		t.requestStop(stop)
	}
	return err
}

// Forget implements [driver.Driver]. A task that has not ended stays held.
func (d *Driver) Forget(_ context.Context, refs []*messages.TaskRef) error {
	for _, ref := range refs {
		t, err := d.find(ref)
		if err != nil {
			return err
		}
		if t == nil || t.snapshot().Result == nil {
			continue
		}
		if err := d.memory.drop(t.key); err != nil {
			return err
		}
		d.mu.Lock()
		delete(d.held, t.key)
		d.mu.Unlock()
	}
	return nil
}

// Prune implements [driver.Driver]. A container that cannot be removed now is removed later.
func (d *Driver) Prune(ctx context.Context, refs []*messages.TaskRef) error {
	for _, ref := range refs {
		if t, _ := d.find(ref); t != nil && t.snapshot().Result == nil {
			t.abandon(errPruned)
			select {
			case <-t.done:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	err := d.Forget(ctx, refs)
	for _, ref := range refs {
		err = cmp.Or(err, d.dir.RemoveTask(layout.KeyOf(ref)))
	}
	return err
}

// Logs implements [driver.Driver]. Readers stop following when the driver is closed.
func (d *Driver) Logs(query *messages.LogQuery) driver.LogReader { return d.readers.Open(query) }

// Probe implements [driver.Prober]. When the engine answers, it also sets off any tidying that is due.
func (d *Driver) Probe(ctx context.Context) error {
	if _, _, err := d.engineInfo(ctx); err != nil {
		if ctx.Err() != nil {
			return errors.New("the engine is slow to answer")
		}
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if due := d.littered || !d.tidyAt.IsZero() && time.Now().After(d.tidyAt); due && d.life.Err() == nil && d.chores.TryLock() {
		d.work.Go(func() {
			defer d.chores.Unlock()
			if err := d.tidy(d.life); err != nil && d.life.Err() == nil {
				d.config.Logger.Warn("cannot remove what ended tasks left in the engine, and will try again", "error", err)
			}
		})
	}
	return nil
}

// Close lets go of the containers, which carry on for the next driver to adopt.
func (d *Driver) Close() error {
	if d.halt() {
		ctx, cancel := context.WithTimeout(context.Background(), closeTime)
		defer cancel()
		_ = d.tidy(ctx) // The next driver tries again.
	}
	d.handOver(len(d.activeRecords()) > 0)
	return nil
}

// Shutdown is Close for a driver that will have no successor. It kills and removes its containers.
func (d *Driver) Shutdown(ctx context.Context) error {
	untidy := d.halt()
	d.mu.Lock()
	used := len(d.active) > 0 || !d.tidyAt.IsZero()
	clear(d.active)
	d.mu.Unlock()
	var err error
	if untidy || used {
		err = d.tidy(ctx)
	}
	d.removeEmptyVolumes(ctx)
	failed := err != nil && used
	d.handOver(failed && d.config.Ephemeral)
	if failed {
		return fmt.Errorf("cannot remove the node's containers: %w", err)
	}
	return nil
}

// halt ends all work, and reports whether there may be anything to tidy.
func (d *Driver) halt() bool {
	d.mu.Lock()
	d.end()
	d.mu.Unlock()
	d.work.Wait()
	d.readers.Finish()
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.littered || !d.tidyAt.IsZero()
}
