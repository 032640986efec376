package docker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

const (
	maxReason = 500
	// retryPause is the time between two tries at an engine that is away.
	retryPause = 100 * time.Millisecond
	// hurry divides the patience for a task that is being stopped, since others may be waiting for its room.
	hurry = 6
)

var errPruned = errors.New("it was pruned")

// task is one that the driver holds.
type task struct {
	*Driver
	key layout.Key
	// ctx ends when the driver does, or gives the container up.
	ctx     context.Context
	abandon context.CancelCauseFunc
	// stopping is closed by the first request to stop, and done once no more will be written or reported.
	stopping, done chan struct{}
	// resized says that other limits are wanted.
	resized chan struct{}
	// volumesChanged says that Run has brought volumes.
	volumesChanged chan struct{}

	// madeMounts are its mounts of the volumes in madeEmpty. Only its own goroutine changes them, with the driver's mu.
	madeMounts []engine.Mount

	// guard is held while the record is saved, and while a status is reported. It comes after the driver's mu.
	guard  sync.Mutex
	record record
	// wanted are the limits of the latest launch.
	wanted engine.Limits
	cgroup cgroup
	// stuckCheck is the engine's ID for the last health check that could not be killed.
	stuckCheck string
	// volumes are those of the latest launch.
	volumes []*messages.Volume
	// latest is what was last published, if anything.
	latest *result
	report func(*messages.TaskStatus)
}

func newTask(d *Driver, r record) *task {
	t := &task{
		Driver: d, key: r.Key, record: r, latest: r.Result, wanted: r.Limits,
		stopping: make(chan struct{}), done: make(chan struct{}),
		resized: make(chan struct{}, 1), volumesChanged: make(chan struct{}, 1),
	}
	if r.Stop != nil {
		close(t.stopping)
	}
	if r.Result == nil {
		t.ctx, t.abandon = context.WithCancelCause(d.life)
	}
	return t
}

func lost(reason string) *result {
	return &result{State: messages.TaskState_TASK_STATE_LOST, Reason: reason, EndedAt: time.Now().UnixNano()}
}

func failed(reason string) *result {
	now := time.Now().UnixNano()
	return &result{State: messages.TaskState_TASK_STATE_FAILED, Reason: reason, StartedAt: now, EndedAt: now}
}

func (t *task) statusOf(r *result) *messages.TaskStatus {
	return &messages.TaskStatus{
		Task: t.key.Ref(), State: r.State, Reason: units.Truncate(r.Reason, maxReason), ExitCode: r.ExitCode,
		StartedAt: r.StartedAt, EndedAt: r.EndedAt, ImageVolumes: t.unknownVolumes(r.ImageVolumes),
		MayStillRun: r.MayStillRun,
	}
}

func (t *task) snapshot() record {
	t.guard.Lock()
	defer t.guard.Unlock()
	return t.record
}

func (t *task) listen(report func(*messages.TaskStatus)) {
	t.guard.Lock()
	defer t.guard.Unlock()
	t.report = report
	if t.latest != nil {
		report(t.statusOf(t.latest))
	}
}

func (t *task) publish(r *result) {
	t.guard.Lock()
	defer t.guard.Unlock()
	if r.State.Ended() {
		if t.latest != nil {
			r.StartedAt = max(r.StartedAt, t.latest.StartedAt)
		}
		t.record.Result = r
		t.saveOrWarn()
	}
	t.latest = r
	if t.report != nil {
		t.report(t.statusOf(r))
	}
}

// saveOrWarn is for what the driver acts on even if the next would not know of it.
func (t *task) saveOrWarn() {
	if err := t.memory.save(t.record); err != nil {
		t.config.Logger.Warn("cannot write down what has become of a container", "task", t.key.ID, "error", err)
	}
}

func (t *task) requestStop(stop driver.Stop) {
	t.guard.Lock()
	defer t.guard.Unlock()
	if t.record.Stop != nil || t.record.Result != nil {
		return
	}
	// It is written before the signal, or the next agent could take a clean exit for a success.
	t.record.Stop = &stopRequest{Stop: stop, At: time.Now()}
	if t.record.Container != "" {
		t.saveOrWarn()
	}
	close(t.stopping)
}

// runningIn returns the cgroup of the task's container, once that runs.
func (t *task) runningIn() cgroup {
	t.guard.Lock()
	defer t.guard.Unlock()
	return t.cgroup
}

// notify wakes whoever waits on a channel with room for one.
func notify(changed chan<- struct{}) {
	select {
	case changed <- struct{}{}:
	default:
	}
}

// live starts the container if there is a launch, sees it to its end, and removes it.
func (t *task) live(launch *driver.Launch) {
	defer t.abandon(nil)
	out := t.newOutput(launch == nil)
	var end *result
	if launch != nil {
		end = t.start(launch, out)
	}
	if end == nil {
		end = t.watch(out, launch == nil)
	}
	if t.life.Err() != nil {
		close(t.done)
		return
	}
	out.close()

	// One that was not seen to exit may still run, and must be gone before another has its ports or volumes.
	exited := end.ExitCode != nil
	if exited {
		t.noteEmpty(t.life, t.snapshot().Container)
	} else {
		t.retire(true)
	}
	t.publish(end)
	close(t.done)
	if exited {
		t.retire(t.remove(t.life) != nil)
	}
}

// retire makes the task inactive. If its container may be left, the next tidying removes it.
func (t *task) retire(left bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.active, t)
	t.littered = t.littered || left
	if t.tidyAt.IsZero() {
		t.tidyAt = time.Now().Add(networkLinger)
	}
}

// persist repeats a call for as long as the engine is away and there is patience. It reports whether it had to.
func (t *task) persist(ctx context.Context, call func() error) (waited bool, err error) {
	for began := time.Now(); ; waited = true {
		err = call()
		if !engine.Unreached(err) {
			return waited, err
		}
		patience := t.config.patience
		if t.snapshot().Stop != nil {
			patience /= hurry
		}
		if !waited {
			began = time.Now()
		} else if time.Since(began) > patience && !t.standingIn {
			return true, fmt.Errorf("the container engine has been away for %s: %w", units.Duration(patience), err)
		}
		if !pause(ctx, retryPause) {
			return true, context.Cause(ctx)
		}
	}
}

// pause returns false if the context ends first.
func pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-time.After(length):
		return true
	case <-ctx.Done():
		return false
	}
}
