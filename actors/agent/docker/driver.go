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
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/builtin"
	"github.com/troupe/troupe/actors/agent/internal/execio"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/actors/agent/internal/tasklog"
	"github.com/troupe/troupe/internal/machine"
	"github.com/troupe/troupe/messages"
)

const (
	defaultEngineTimeout = 30 * time.Second
	// maxStarting is how many containers are being created and started at once.
	maxStarting = 8
	// closeTimeout bounds the garbage collection in Close.
	closeTimeout = 3 * time.Second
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
	// Ephemeral says that no driver will follow this one, so the monitor removes the containers.
	Ephemeral bool
	// OutputBudget, unless it is zero, is how many bytes of jobs' output may be kept before their tasks wait. What the
	// drivers with the directories in BudgetSharedWith keep counts too.
	OutputBudget     int64
	BudgetSharedWith []string
	// ReleaseOutput lets a reader have the output that it has read deleted. It is for a node that has no other reader.
	ReleaseOutput bool
	// Logger may be nil.
	Logger hclog.Logger

	// Only tests set the rest. engineTimeout is how long the engine may be away before its containers are lost.
	engineTimeout time.Duration
	resolvConf    string
	shuttingDown  func(context.Context) bool
}

// Driver runs tasks as containers.
type Driver struct {
	// attached has the streams of the containers that get their input, or their terminal, from a client.
	attached execio.Attachments

	config  Config
	dir     layout.Dir
	engine  *engine.Client
	readers *tasklog.Readers
	// Close ends driverCtx, and waits for the goroutines in work.
	driverCtx context.Context
	endCtx    context.CancelFunc
	work      sync.WaitGroup
	// starting is a semaphore of maxStarting places.
	starting chan struct{}
	// isMonitor is set in a monitor, which waits for the engine without limit. Only a driver declares a container lost.
	isMonitor bool
	// killsSeen counts the containers in whose cgroups it has seen a kill for memory.
	killsSeen atomic.Int64

	// gcMu is held while a network is made, and while garbage is collected. It is taken before mu.
	gcMu sync.Mutex

	mu sync.Mutex
	// store and logs are set by the first Open.
	store *store
	logs  *tasklog.Store
	held  map[layout.Key]*task
	// active holds the tasks that may have a container, even if they have been forgotten.
	active map[*task]struct{}
	// hasGarbage is set while the engine may have a container of no active task. gcAt, unless it is zero, is when to
	// look for networks that are no longer used.
	hasGarbage bool
	gcAt       time.Time
	// info is what the engine last said of itself, and limitWarnings are its warnings since then.
	info          *engineInfo
	limitWarnings []string
	// ownVolumes has the volumes that an ephemeral driver has made, and says of each whether it is known to be empty.
	ownVolumes map[string]bool
	// lock keeps monitors out of the directory. monitor is set while one waits for the driver's end.
	lock    *os.File
	monitor *waitingMonitor
}

var _ interface {
	driver.Driver
	driver.Execer
	driver.Prober
	driver.OutputKeeper
	driver.CaveatReporter
	builtin.VolumeLister
} = (*Driver)(nil)

// New makes a driver. It needs no engine.
func New(config Config) (*Driver, error) {
	if config.Dir == "" || len(config.Sockets) == 0 {
		return nil, errors.New("the docker driver needs a Dir and a socket")
	}
	dir, err := filepath.Abs(config.Dir)
	if err != nil {
		return nil, fmt.Errorf("cannot find the docker driver's files: %w", err)
	}
	config.engineTimeout = cmp.Or(config.engineTimeout, defaultEngineTimeout)
	config.resolvConf = cmp.Or(config.resolvConf, "/etc/resolv.conf")
	config.Logger = cmp.Or(config.Logger, hclog.NewNullLogger())
	if config.shuttingDown == nil {
		config.shuttingDown = machine.ShuttingDown
	}
	d := &Driver{
		config: config, dir: layout.Dir(dir), engine: engine.New(slices.Clone(config.Sockets)),
		readers: tasklog.NewReaders(layout.Dir(dir)), starting: make(chan struct{}, maxStarting),
		held: map[layout.Key]*task{}, active: map[*task]struct{}{}, ownVolumes: map[string]bool{},
	}
	if config.ReleaseOutput {
		d.readers.SetReleaser(d.releaseOutput)
	}
	d.driverCtx, d.endCtx = context.WithCancel(context.Background())
	return d, nil
}

func (d *Driver) locked(do func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	do()
}

// Open lists the tasks that are held or have output, in the order of their IDs. The first call adopts
// the containers of an earlier agent.
func (d *Driver) Open(ctx context.Context) ([]driver.Known, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.driverCtx.Err() != nil {
		return nil, errNotOpen
	}
	if d.store == nil {
		if err := d.replaceMonitor(ctx); err != nil {
			return nil, fmt.Errorf("cannot take over the docker driver's files: %w", err)
		}
		store, records, err := openStore(string(d.dir))
		if err != nil {
			return nil, fmt.Errorf("cannot read the docker driver's files: %w", err)
		}
		d.store = store
		d.logs = tasklog.NewStore(d.dir, d.readers.NotifyGrowth)
		budget := tasklog.Budget{Bytes: d.config.OutputBudget, SharedWith: d.config.BudgetSharedWith}
		d.logs.Configure(budget, d.config.Ephemeral)
		d.hasGarbage = !store.isNew
		for _, record := range records {
			d.hold(record, nil)
		}
	}
	known, err := d.dir.Known(slices.Collect(maps.Keys(d.held)))
	if err != nil {
		return nil, fmt.Errorf("cannot list the output of containers: %w", err)
	}
	return known, nil
}

// Instance names the driver's directory, which outlasts a reboot as the engine's containers do.
func (d *Driver) Instance() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.store == nil {
		return ""
	}
	return d.store.instance
}

// Run implements [driver.Driver]. A task that is held takes on the launch's limits and volumes.
func (d *Driver) Run(_ context.Context, launch driver.Launch, report func(*messages.TaskStatus)) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.store == nil || d.driverCtx.Err() != nil {
		return errNotOpen
	}
	fresh := record{
		Key: layout.KeyOf(launch.Task), Attempt: launch.Attempt, Namespace: launch.Spec.GetNamespace(),
		Confidential: len(launch.Secrets) > 0, Job: launch.Spec.IsJob(), Iteration: launch.Record.GetIteration(),
		Terminal: launch.Spec.GetTemplate().GetAttachment().GetTerminal() != nil,
	}
	t := d.held[fresh.Key]
	switch {
	case t != nil:
		if launch.Spec != nil {
			t.setWantedLimits(limitsOf(launch.Spec.Template))
		}
	case cmp.Or(launch.Instance, d.store.instance) != d.store.instance:
		fresh.Result = lost("the node's record of its container is gone")
		fresh.Result.MayStillRun = true
		t = d.hold(fresh, nil)
	case launch.Spec.GetTemplate().GetContainer() == nil || launch.OnExpiry != nil:
		fresh.Result = failed("cannot start: the docker driver runs only images, and none with a lease")
		t = d.hold(fresh, nil)
	default:
		fresh.Limits = limitsOf(launch.Spec.Template)
		// The task gets a copy of the launch, which it changes as it is given volumes.
		t = d.hold(fresh, new(launch))
	}
	t.setVolumes(launch.Volumes)
	t.setReport(report)
	return nil
}

// hold adds a task, and starts its goroutine unless it has ended. The caller holds mu.
func (d *Driver) hold(record record, launch *driver.Launch) *task {
	t := newTask(d, record)
	d.held[record.Key] = t
	if launch != nil {
		t.volumes = launch.Volumes
	}
	if record.Result == nil {
		d.active[t] = struct{}{}
		d.prepareMonitor()
		d.work.Go(func() { t.run(launch) })
	}
	return t
}

// inBackground does work that Close waits for, unless the driver is closed.
func (d *Driver) inBackground(work func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.driverCtx.Err() == nil {
		d.work.Go(work)
	}
}

func (d *Driver) find(ref *messages.TaskRef) (*task, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.store == nil || d.driverCtx.Err() != nil {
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
		if t == nil || t.snapshot().record.Result == nil {
			continue
		}
		if err := d.store.delete(t.key); err != nil {
			return err
		}
		d.locked(func() { delete(d.held, t.key) })
	}
	return nil
}

// Prune implements [driver.Driver]. A container that cannot be removed now is removed later.
func (d *Driver) Prune(ctx context.Context, refs []*messages.TaskRef) error {
	for _, ref := range refs {
		if t, _ := d.find(ref); t != nil && t.snapshot().record.Result == nil {
			t.cancel(errors.New("it was pruned"))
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

// Probe implements [driver.Prober]. When the engine answers, it also begins any garbage collection that is due.
func (d *Driver) Probe(ctx context.Context) error {
	if _, err := d.engineInfo(ctx); err != nil {
		if ctx.Err() != nil {
			return errors.New("the engine is slow to answer")
		}
		return err
	}
	d.collectGarbageIfDue()
	return nil
}

// Close lets go of the containers, which carry on for the next driver to adopt.
func (d *Driver) Close() error {
	d.stopWork()
	var needsGC bool
	d.locked(func() { needsGC = d.hasGarbage || !d.gcAt.IsZero() })
	if needsGC {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		_ = d.collectGarbage(ctx) // The next driver tries again.
	}
	d.releaseMonitor(len(d.activeRecords()) > 0)
	return nil
}

// Shutdown is Close for a driver that no other will follow. It kills and removes its containers.
func (d *Driver) Shutdown(ctx context.Context) (err error) {
	d.stopWork()
	d.mu.Lock()
	hadTasks := len(d.active) > 0 || !d.gcAt.IsZero()
	needsGC := hadTasks || d.hasGarbage
	clear(d.active)
	d.mu.Unlock()
	if needsGC {
		err = d.collectGarbage(ctx)
	}
	d.removeEmptyVolumes(ctx)
	failed := err != nil && hadTasks
	d.releaseMonitor(failed && d.config.Ephemeral)
	if failed {
		return fmt.Errorf("cannot remove the node's containers: %w", err)
	}
	return nil
}

// stopWork ends the driver's goroutines and readers.
func (d *Driver) stopWork() {
	d.locked(d.endCtx)
	d.work.Wait()
	if d.logs != nil {
		d.logs.Close()
	}
	d.readers.Finish()
}
