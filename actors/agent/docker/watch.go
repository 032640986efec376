package docker

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/actors/agent/internal/cgroup"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/messages"
)

// watch follows a container that may have started, and returns the task's end.
func (t *task) watch(out *output, adopted bool) *result {
	id := t.snapshot().record.Container
	ctx, cancel := context.WithCancel(t.ctx)
	var helpers sync.WaitGroup
	stopHelpers := func() {
		cancel()
		helpers.Wait()
	}
	defer stopHelpers()
	started := make(chan string, 1)
	helpers.Go(func() { t.control(ctx, id, started, out) })

	inspect := func() (engine.Inspection, error) { return t.engine.Inspect(ctx, id) }
	// engineWasAway is set if the container has run on an engine that has since been away.
	var running, engineWasAway bool
	for began := time.Now(); ; {
		found, waited, err := retryWhileAway(ctx, t, inspect)
		engineWasAway = engineWasAway || waited && running
		switch {
		case engine.IsNotFound(err):
			return lost("its container was removed from the engine")
		case err != nil:
			return lost(err.Error())
		case !found.Started() && time.Since(began) > t.shortTimeout():
			return lost("its start was cut short")
		case !found.Started():
			// The engine may still be acting on a request whose answer was lost.
			retry.Sleep(ctx, retryInterval)
			continue
		case !found.State.Running:
			stopHelpers()
			if t.snapshot().record.Job {
				// It counts as running until its output is stored, which may have to wait for room.
				t.publishRunning(&found, false)
			}
			out.finish(t.ctx, id)
			return t.outcome(&found, engineWasAway, out.log.LastError())
		case !running:
			running = true
			started <- found.Config.StopSignal
			t.publishRunning(&found, adopted)
			helpers.Go(func() { t.measure(ctx, found.State.Pid) })
			helpers.Go(func() {
				if found.State.Paused && t.snapshot().record.Job {
					t.setPaused(false) // An earlier driver had no room for its output.
				}
				for ctx.Err() == nil {
					out.follow(ctx, id)
					retry.Sleep(ctx, time.Second)
				}
			})
		}
		if adopted || engineWasAway {
			t.recordEngineRun(ctx, id)
		}
		err = t.engine.Wait(ctx, id)
		engineWasAway = engine.IsUnreachable(err)
		if err != nil {
			retry.Sleep(ctx, retryInterval)
		}
	}
}

func (t *task) publishRunning(found *engine.Inspection, adopted bool) {
	t.setCgroup(cgroup.DirOf(found.State.Pid, t.snapshot().record.Container))
	if adopted {
		t.cleanUpOldCommands(found.State.Pid)
	}
	t.publish(&result{
		State: messages.TaskState_TASK_STATE_RUNNING, StartedAt: found.State.StartedAt.UnixNano(),
		ImageVolumes: anonymousVolumes(found),
	})
}

// recordEngineRun records in which run of the engine the container is running, if that has changed.
func (t *task) recordEngineRun(ctx context.Context, id string) {
	info, err := t.engineInfo(ctx)
	if err != nil || info.run == t.snapshot().record.Engine {
		return
	}
	if found, err := t.engine.Inspect(ctx, id); err == nil && found.State.Running {
		t.updateAndSave(func() { t.record.Engine = info.run })
	}
}

// control updates the container's limits whenever they change, and stops it when that is requested. started gives the
// container's own stop signal, once it runs.
func (t *task) control(ctx context.Context, id string, started <-chan string, out *output) {
	for t.untilStop.Err() == nil && ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-t.untilStop.Done():
		case <-t.limitsChanged:
			t.updateLimits(ctx, id, out)
		}
	}
	stop := t.snapshot().record.Stop
	if stop == nil || ctx.Err() != nil {
		return
	}
	left := max(time.Until(stop.At.Add(stop.Grace)), 0)
	// An engine that hangs must not keep the task from ending.
	overdue := time.AfterFunc(left+t.config.engineTimeout/2, func() {
		t.cancel(errors.New("the container engine did not stop it"))
	})
	defer overdue.Stop()
	var own string
	select {
	case own = <-started:
	case <-ctx.Done():
		return
	}
	kill := time.AfterFunc(left, func() { t.signal(ctx, id, "KILL") })
	defer kill.Stop()
	if !stop.Signalled {
		t.signal(ctx, id, cmp.Or(stop.Signal, own, "TERM"))
		if ctx.Err() == nil {
			t.recordSignalled()
		}
	}
	<-ctx.Done()
}

// signal tries again while the engine is away. A refusal means that the container has ended.
func (t *task) signal(ctx context.Context, id, name string) {
	for ctx.Err() == nil {
		if err := t.engine.Signal(ctx, id, name); !engine.IsUnreachable(err) {
			return
		}
		retry.Sleep(ctx, retryInterval)
	}
}

// recordSignalled keeps the next driver from signalling again, which many programs take as an order to quit at once.
func (t *task) recordSignalled() {
	t.updateAndSave(func() {
		stop := *t.record.Stop // Snapshots share the old one.
		stop.Signalled = true
		t.record.Stop = &stop
	})
}
