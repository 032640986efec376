package docker

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/cgroup"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/actors/agent/internal/usage"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

const (
	maxReason = 500
	// retryInterval is the time between two tries at an engine that is away.
	retryInterval = 100 * time.Millisecond
)

// task is one that the driver holds.
type task struct {
	*Driver
	key layout.Key
	// ctx ends when the driver is closed, or gives the container up.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// untilStop ends with ctx, or at the first request to stop.
	untilStop context.Context
	beginStop context.CancelFunc
	// done is closed once its goroutine will write and report no more.
	done chan struct{}
	// limitsChanged and volumesChanged wake its goroutines when Run has brought other limits or volumes.
	limitsChanged, volumesChanged chan struct{}

	used  usage.Meter
	kills killCheck
	// ownMounts are its mounts of the driver's ownVolumes. Only its own goroutine changes them, under the driver's mu.
	ownMounts []engine.Mount

	// taskMu guards the fields below, and is held while the record is saved and while a status is reported. It is taken
	// after the driver's mu.
	taskMu sync.Mutex
	taskState
	// latest is what was last published, if anything.
	latest *result
	report func(*messages.TaskStatus)
}

type taskState struct {
	record record
	// wantedLimits and volumes are those of the latest launch.
	wantedLimits engine.Limits
	volumes      []*messages.Volume
	// cgroup is the container's, once that runs. It stays empty if the agent cannot see it, as when the agent is in a
	// container itself or the engine is in a virtual machine.
	cgroup cgroup.Dir
	// stuckCheck is the engine's ID for the last health check that could not be killed.
	stuckCheck string
}

func newTask(d *Driver, r record) *task {
	t := &task{
		Driver: d, key: r.Key, taskState: taskState{record: r, wantedLimits: r.Limits}, latest: r.Result,
		done: make(chan struct{}), limitsChanged: make(chan struct{}, 1), volumesChanged: make(chan struct{}, 1),
	}
	if r.Result != nil {
		return t
	}
	t.ctx, t.cancel = context.WithCancelCause(d.driverCtx)
	t.untilStop, t.beginStop = context.WithCancel(t.ctx)
	if r.Stop != nil {
		t.beginStop()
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

func (t *task) snapshot() taskState {
	t.taskMu.Lock()
	defer t.taskMu.Unlock()
	return t.taskState
}

// update makes a change under taskMu.
func (t *task) update(change func()) {
	t.taskMu.Lock()
	defer t.taskMu.Unlock()
	change()
}

// updateAndSave is update for a change to the record.
func (t *task) updateAndSave(change func()) {
	t.update(func() {
		change()
		t.saveOrWarn()
	})
}

// saveOrWarn is for changes that the driver acts on even if the next driver would not know of them.
func (t *task) saveOrWarn() {
	if err := t.store.save(t.record); err != nil {
		t.config.Logger.Warn("cannot write down what has become of a container", "task", t.key.ID, "error", err)
	}
}

func (t *task) setReport(report func(*messages.TaskStatus)) {
	t.taskMu.Lock()
	defer t.taskMu.Unlock()
	t.report = report
	t.reportLatest()
}

func (t *task) publish(r *result) {
	t.taskMu.Lock()
	defer t.taskMu.Unlock()
	if r.State.Ended() {
		if t.latest != nil {
			r.StartedAt = max(r.StartedAt, t.latest.StartedAt)
		}
		t.record.Result = r
		t.saveOrWarn()
	}
	t.latest = r
	t.reportLatest()
}

func (t *task) publishStarting(reason string) {
	t.publish(&result{State: messages.TaskState_TASK_STATE_STARTING, Reason: reason})
}

func (t *task) reportLatest() {
	if r := t.latest; r != nil && t.report != nil {
		t.report(&messages.TaskStatus{
			Task: t.key.Ref(), State: r.State, Reason: units.Truncate(r.Reason, maxReason), ExitCode: r.ExitCode,
			StartedAt: r.StartedAt, EndedAt: r.EndedAt, MayStillRun: r.MayStillRun,
			ImageVolumes: t.unknownVolumes(r.ImageVolumes), Result: t.withInputNoted(r, r.Details),
		})
	}
}

func (t *task) requestStop(stop driver.Stop) {
	t.taskMu.Lock()
	defer t.taskMu.Unlock()
	if t.record.Stop != nil || t.record.Result != nil {
		return
	}
	// The request is saved before the signal is sent, or the next agent could take a clean exit for a success.
	t.record.Stop = &stopRequest{Stop: stop, At: time.Now()}
	if t.record.Container != "" {
		t.saveOrWarn()
	}
	t.beginStop()
}

// notify wakes whoever waits on a channel with room for one.
func notify(changed chan<- struct{}) {
	select {
	case changed <- struct{}{}:
	default:
	}
}

// run starts the container, or adopts it if there is no launch. It then watches it to its end, and removes it.
func (t *task) run(launch *driver.Launch) {
	defer t.cancel(nil)
	adopted := launch == nil
	out, err := t.newOutput(adopted)
	var end *result
	switch {
	case err != nil:
		end = failed("cannot start: " + err.Error())
	case adopted:
		t.failIfDetached()
	default:
		end = t.start(launch, out)
	}
	if end == nil {
		end = t.watch(out, adopted)
	}
	t.attached.End(t.key.ID)
	if t.driverCtx.Err() != nil {
		close(t.done)
		return
	}
	out.close(end)

	// A container that was not seen to exit may still run. It is marked as garbage before its end is reported, so that
	// it is removed before another container gets its ports or volumes.
	exited := end.ExitCode != nil
	if exited {
		container := t.snapshot().record.Container
		t.checkVolumesEmpty(t.driverCtx, container)
		t.reclaimTaskDir(t.driverCtx, container)
	} else {
		t.deactivate(true)
	}
	t.publish(end)
	close(t.done)
	if exited {
		err := t.remove(t.driverCtx)
		t.deactivate(err != nil)
	}
}

// deactivate takes the task out of the active ones. If its container may be left, garbage collection removes it.
func (t *task) deactivate(containerLeft bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.active, t)
	t.hasGarbage = t.hasGarbage || containerLeft
	if t.gcAt.IsZero() {
		t.gcAt = time.Now().Add(gcDelay)
	}
}

// shortTimeout replaces engineTimeout where other tasks may be waiting for this one's room.
func (t *task) shortTimeout() time.Duration { return t.config.engineTimeout / 6 }

// retryWhileAway repeats a call while the engine cannot be reached, up to a timeout. It reports whether it had to.
func retryWhileAway[T any](ctx context.Context, t *task, call func() (T, error)) (answer T, waited bool, err error) {
	var firstFailure time.Time
	for ; ; waited = true {
		answer, err = call()
		if !engine.IsUnreachable(err) {
			return answer, waited, err
		}
		timeout := t.config.engineTimeout
		if t.snapshot().record.Stop != nil {
			timeout = t.shortTimeout()
		}
		if !waited {
			firstFailure = time.Now()
		} else if time.Since(firstFailure) > timeout && !t.isMonitor {
			err = fmt.Errorf("the container engine has been away for %s: %w", units.Duration(timeout), err)
			return answer, true, err
		}
		if !retry.Sleep(ctx, retryInterval) {
			return answer, true, context.Cause(ctx)
		}
	}
}
