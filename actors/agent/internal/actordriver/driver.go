// Package actordriver runs tasks as actors of the host's own system, as package hosted describes.
package actordriver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/hosted"
	"github.com/troupe/troupe/actors/agent/internal/builtin"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

// Config describes a driver.
type Config struct {
	// System's remote, if it is to have one, must have started.
	System *actor.ActorSystem
	Node   string
	Kinds  []hosted.Kind
	// Runtime is nil for the real one. A simulated one also runs the actors and their children.
	Runtime kit.Runtime
	// Host takes the calls by name. Without one, no kind can be Named.
	Host   named.Host
	Logger hclog.Logger
}

// Driver is a driver whose tasks are actors. They cannot outlive it.
type Driver struct {
	system  *actor.ActorSystem
	runtime kit.Runtime
	host    named.Host
	// kinds are copies, each with Props of its own.
	kinds []hosted.Kind
	node  string
	log   hclog.Logger
	// instance is also what the IDs of its actors begin with, so that a stale PID finds nobody.
	instance string
	// origin is what its times count from, on the monotonic clock.
	origin   time.Time
	leaseEnd atomic.Int64
	live     sync.WaitGroup
	output   output
	// checkInterval is how often it looks for hung actors.
	checkInterval time.Duration
	recentDump    recentDump

	mu         sync.Mutex
	tasks      map[uint64]*task
	stopExpiry func()
	// stopChecks is nil while it has no task that can hang.
	stopChecks func()
	closed     bool
}

var _ interface {
	driver.Driver
	driver.Leaser
	builtin.ActorHost
	builtin.HealthChecker
} = (*Driver)(nil)

// New returns a driver for a node.
func New(config Config) (*Driver, error) {
	if config.Runtime == nil {
		config.Runtime = kit.RealRuntime()
	}
	const instanceBits = 48
	d := &Driver{
		system: config.System, runtime: config.Runtime, host: config.Host, node: config.Node, log: config.Logger,
		instance: fmt.Sprintf("troupe-%012x", config.Runtime.Random()>>(64-instanceBits)),
		origin:   config.Runtime.Now(), tasks: make(map[uint64]*task), stopExpiry: func() {},
		checkInterval: defaultHungAfter / checksPerLimit,
	}
	for _, kind := range config.Kinds {
		if err := d.addKind(kind); err != nil {
			return nil, err
		}
	}
	if d.host != nil {
		d.host.SetPrefix(d.instance)
	}
	return d, validate.ActorHost(d.Describe())
}

// Open implements [driver.Driver].
func (d *Driver) Open(context.Context) (known []driver.Known, _ error) {
	for _, t := range d.all() {
		known = append(known, driver.Known{Task: t.ref, Held: true})
	}
	for _, ref := range d.output.list() {
		if d.held(ref) == nil {
			known = append(known, driver.Known{Task: ref})
		}
	}
	return known, nil
}

// Instance implements [driver.Driver].
func (d *Driver) Instance() string { return d.instance }

// Run implements [driver.Driver].
func (d *Driver) Run(_ context.Context, launch driver.Launch, report func(*messages.TaskStatus)) error {
	wanted := launch.Spec.GetTemplate().GetActor()
	d.mu.Lock()
	t, held := d.tasks[launch.Task.Id]
	closed := d.closed
	if !held && !closed {
		t = newTask(d, d.find(wanted), launch, report)
		d.tasks[launch.Task.Id] = t
		d.live.Add(1)
		d.watch(t)
	}
	d.mu.Unlock()

	switch {
	case held:
		t.adopt(launch, report)
	case closed:
		return errors.New("the actor driver is closed")
	case launch.Instance != "" && launch.Instance != d.instance:
		t.refuse(messages.TaskState_TASK_STATE_LOST, "its actor went with the process that it was in")
	case t.kind == nil:
		t.refuse(failed, "its node has no actor kind "+wanted.Text())
	case launch.OnExpiry != nil && d.leaseExpired():
		t.refuse(launch.OnExpiry.State, launch.OnExpiry.Reason)
	default:
		t.spawn(startOf(launch, d.node))
	}
	return nil
}

// Stop implements [driver.Driver].
func (d *Driver) Stop(_ context.Context, ref *messages.TaskRef, stop driver.Stop) error {
	if t := d.held(ref); t != nil {
		t.stop(stop, d.now())
	}
	return nil
}

// Check says why a task is not healthy, by what its actor last reported, or returns nil.
func (d *Driver) Check(_ context.Context, ref *messages.TaskRef) error {
	if t := d.held(ref); t != nil {
		return *t.health.Load()
	}
	return errors.New("its actor is not running")
}

// Forget implements [driver.Driver].
func (d *Driver) Forget(_ context.Context, refs []*messages.TaskRef) error {
	for _, ref := range refs {
		if t := d.held(ref); t != nil {
			t.release()
			d.mu.Lock()
			delete(d.tasks, ref.Id)
			d.mu.Unlock()
		}
	}
	return nil
}

// Prune implements [driver.Driver].
func (d *Driver) Prune(ctx context.Context, refs []*messages.TaskRef) error {
	err := d.Forget(ctx, refs)
	d.output.remove(refs)
	return err
}

// Close stops every actor as its spec says, and waits for them. When ctx ends, so does their grace.
func (d *Driver) Close(ctx context.Context) error {
	d.mu.Lock()
	d.closed = true
	d.stopExpiry()
	if d.stopChecks != nil {
		d.stopChecks()
	}
	d.mu.Unlock()

	end := outcome{state: stopped, reason: "its host is stopping"}
	for _, t := range d.all() {
		t.stop(driver.Stop{State: end.state, Reason: end.reason, Grace: t.stopPolicy.Load().grace}, d.now())
	}
	ended := make(chan struct{})
	go func() {
		d.live.Wait()
		close(ended)
	}()
	select {
	case <-ended:
		return nil
	case <-ctx.Done():
	}
	for _, t := range d.all() {
		t.finish(end)
	}
	return fmt.Errorf("waiting for the tasks' actors to stop: %w", ctx.Err())
}

func (d *Driver) held(ref *messages.TaskRef) *task {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.tasks[ref.Id]
}

// all returns the tasks in order, so that a seed replays.
func (d *Driver) all() []*task {
	d.mu.Lock()
	tasks := slices.Collect(maps.Values(d.tasks))
	d.mu.Unlock()
	slices.SortFunc(tasks, func(a, b *task) int { return cmp.Compare(a.ref.Id, b.ref.Id) })
	return tasks
}

// Renew implements [driver.Leaser].
func (d *Driver) Renew(_ context.Context, until time.Time) error {
	// After a freeze, a renewal may get here before the timer of the lease that ran out.
	d.expire()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return nil
	}
	d.leaseEnd.Store(int64(until.Sub(d.origin)))
	d.stopExpiry()
	d.stopExpiry = d.runtime.AfterFunc(until.Sub(d.runtime.Now()), d.expire)
	return nil
}

func (d *Driver) now() time.Duration { return d.runtime.Now().Sub(d.origin) }

func (d *Driver) leaseExpired() bool { return d.now() >= time.Duration(d.leaseEnd.Load()) }

func (d *Driver) expire() {
	if end := time.Duration(d.leaseEnd.Load()); d.now() >= end {
		for _, t := range d.all() {
			t.expire(end)
		}
	}
}

// expire counts the grace from the lease's end, however late that is noticed, because the leader does.
func (t *task) expire(end time.Duration) {
	if stop := t.stopPolicy.Load().onExpiry; stop != nil {
		t.stop(*stop, end)
	}
}

// mayWork is asked before each message, since timers may be late: a process that was frozen wakes
// with its mailboxes full, and its actors may have been replaced.
func (t *task) mayWork() bool {
	if t.stopPolicy.Load().onExpiry == nil && t.deadline.Load() == never {
		return true
	}
	now := t.driver.now()
	if end := time.Duration(t.driver.leaseEnd.Load()); now >= end {
		t.expire(end)
	}
	return int64(now) < t.deadline.Load()
}
