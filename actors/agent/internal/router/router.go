// Package router makes several drivers one.
package router

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/builtin"
	"github.com/troupe/troupe/messages"
)

// Router is several drivers as one. It gives each task to the driver that its spec names.
type Router struct {
	drivers   map[string]driver.Driver
	names     []string
	instances atomic.Pointer[instances]

	mu sync.Mutex
	// owners names the driver of each task that one holds or has output of, by ID.
	owners map[uint64]string
}

var _ interface {
	driver.Driver
	driver.Leaser
	driver.Execer
	driver.OutputKeeper
	builtin.TaskDirProvider
	builtin.HealthChecker
	builtin.ExecTimer
	builtin.SeatKeeper
} = (*Router)(nil)

// New takes drivers by the names that [messages.TaskTemplate.Driver] returns.
func New(drivers map[string]driver.Driver) *Router {
	names := slices.Sorted(maps.Keys(drivers))
	return &Router{drivers: maps.Clone(drivers), names: names, owners: map[uint64]string{}}
}

// Open opens every driver.
func (r *Router) Open(ctx context.Context) (all []driver.Known, _ error) {
	for _, name := range r.names {
		known, err := r.drivers[name].Open(ctx)
		if err != nil {
			return nil, err
		}
		r.mu.Lock()
		for _, k := range known {
			r.owners[k.Task.Id] = name
		}
		r.mu.Unlock()
		all = append(all, known...)
	}
	return all, nil
}

// Run implements [driver.Driver].
func (r *Router) Run(ctx context.Context, launch driver.Launch, report func(*messages.TaskStatus)) error {
	r.mu.Lock()
	name, known := r.owners[launch.Task.Id]
	if !known {
		name = launch.Spec.GetTemplate().Driver()
	}
	d := r.drivers[name]
	if d != nil {
		r.owners[launch.Task.Id] = name
	}
	r.mu.Unlock()

	refuse := func(state messages.TaskState, reason string) error {
		report(&messages.TaskStatus{Task: launch.Task, State: state, Reason: reason})
		return nil
	}
	if d == nil {
		return refuse(messages.TaskState_TASK_STATE_LOST, "its node has no "+name+" driver")
	}
	if _, leases := d.(driver.Leaser); !leases && launch.OnExpiry != nil {
		return refuse(messages.TaskState_TASK_STATE_FAILED, "the "+name+" driver cannot enforce a lease")
	}
	launch.Instance = r.instanceOf(name, launch.Instance)
	return d.Run(ctx, launch, report)
}

func (r *Router) owner(task *messages.TaskRef) driver.Driver {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.drivers[r.owners[task.GetId()]]
}

// Stop implements [driver.Driver].
func (r *Router) Stop(ctx context.Context, task *messages.TaskRef, stop driver.Stop) error {
	if d := r.owner(task); d != nil {
		return d.Stop(ctx, task, stop)
	}
	return nil
}

// Forget implements [driver.Driver].
func (r *Router) Forget(ctx context.Context, tasks []*messages.TaskRef) error {
	return r.byOwner(tasks, func(d driver.Driver, own []*messages.TaskRef) error { return d.Forget(ctx, own) })
}

// Prune implements [driver.Driver].
func (r *Router) Prune(ctx context.Context, tasks []*messages.TaskRef) error {
	return r.byOwner(tasks, func(d driver.Driver, own []*messages.TaskRef) error {
		if err := d.Prune(ctx, own); err != nil {
			return err
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, task := range own {
			delete(r.owners, task.Id)
		}
		return nil
	})
}

// byOwner calls each driver that has any of the tasks, with its own.
func (r *Router) byOwner(tasks []*messages.TaskRef, call func(driver.Driver, []*messages.TaskRef) error) error {
	var err error
	owned := map[string][]*messages.TaskRef{}
	r.mu.Lock()
	for _, task := range tasks {
		name := r.owners[task.Id]
		owned[name] = append(owned[name], task)
	}
	r.mu.Unlock()
	for _, name := range r.names {
		if own := owned[name]; len(own) > 0 {
			err = errors.Join(err, call(r.drivers[name], own))
		}
	}
	return err
}

// Renew renews the lease with every driver that can hold one.
func (r *Router) Renew(ctx context.Context, until time.Time) (err error) {
	for _, name := range r.names {
		if leaser, able := r.drivers[name].(driver.Leaser); able {
			err = errors.Join(err, leaser.Renew(ctx, until))
		}
	}
	return err
}

// Exec implements [driver.Execer].
func (r *Router) Exec(ctx context.Context, task *messages.TaskRef, exec driver.Exec) (int, error) {
	switch d := r.owner(task).(type) {
	case nil:
		return 0, fmt.Errorf("task %d is not running on this node", task.GetId())
	case driver.Execer:
		return d.Exec(ctx, task, exec)
	}
	return 0, errors.New("the task's driver cannot run commands in it")
}

// EnforcesExecTimeout implements [builtin.ExecTimer].
func (r *Router) EnforcesExecTimeout(task *messages.TaskRef) bool {
	timer, able := r.owner(task).(builtin.ExecTimer)
	return able && timer.EnforcesExecTimeout(task)
}

// KeepsSeats implements [builtin.SeatKeeper].
func (r *Router) KeepsSeats(template *messages.TaskTemplate) bool {
	keeper, able := r.drivers[template.Driver()].(builtin.SeatKeeper)
	return able && keeper.KeepsSeats(template)
}

// TaskDir returns the directory that the task has if it is a process, or nothing if there is no driver for those.
func (r *Router) TaskDir(task *messages.TaskRef) string {
	if provider, able := r.drivers[messages.ProcessDriver].(builtin.TaskDirProvider); able {
		return provider.TaskDir(task)
	}
	return ""
}

// Logs reads from every driver, since a service may have changed from one to another.
func (r *Router) Logs(query *messages.LogQuery) driver.LogReader {
	m := &mergedLogs{}
	for _, name := range r.names {
		m.sources = append(m.sources, &logSource{LogReader: r.drivers[name].Logs(query)})
	}
	return m
}

// Check implements [builtin.HealthChecker].
func (r *Router) Check(ctx context.Context, task *messages.TaskRef) error {
	if checker, able := r.owner(task).(builtin.HealthChecker); able {
		return checker.Check(ctx, task)
	}
	return errors.New("the task's driver cannot tell whether it is healthy")
}

// instances caches a router's instance, whole and in its parts, since it is asked for several times for each task.
type instances struct {
	joined string
	parts  url.Values
}

// Instance joins those of the drivers. Run takes them apart again, so one that changes affects only its own tasks.
func (r *Router) Instance() string {
	last := r.instances.Load()
	changed := func(name string) bool { return last.parts.Get(name) != r.drivers[name].Instance() }
	if last != nil && !slices.ContainsFunc(r.names, changed) {
		return last.joined
	}
	parts := url.Values{}
	for name, d := range r.drivers {
		parts.Set(name, d.Instance())
	}
	fresh := &instances{joined: parts.Encode(), parts: parts}
	r.instances.Store(fresh)
	return fresh.joined
}

// IsPresent reports whether an instance is the present one as far as the named driver goes.
func (r *Router) IsPresent(instance, name string) bool {
	d := r.drivers[name]
	return d != nil && r.instanceOf(name, instance) == d.Instance()
}

// instanceOf returns one driver's part of an instance. One with no such part is returned whole: it is that of a driver
// that was the agent's only one, or of none.
func (r *Router) instanceOf(name, joined string) string {
	if last := r.instances.Load(); last != nil && last.joined == joined {
		return cmp.Or(last.parts.Get(name), joined)
	}
	parts, _ := url.ParseQuery(joined)
	return cmp.Or(parts.Get(name), joined)
}
