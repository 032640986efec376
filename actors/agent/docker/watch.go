package docker

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/messages"
)

// watch follows a container that may have started, and returns the task's end.
func (t *task) watch(out *output, adopted bool) *result {
	id := t.snapshot().Container
	ctx, cancel := context.WithCancel(t.ctx)
	var helpers sync.WaitGroup
	quiet := func() {
		cancel()
		helpers.Wait()
	}
	defer quiet()
	started := make(chan string, 1)
	helpers.Go(func() { t.steer(ctx, id, started, out) })

	// unseen is set if the container has run on an engine that has since been away.
	running, unseen := false, false
	for began := time.Now(); ; {
		var found engine.Inspection
		waited, err := t.persist(ctx, func() (err error) {
			found, err = t.engine.Inspect(ctx, id)
			return err
		})
		unseen = unseen || waited && running
		switch {
		case engine.Missing(err):
			return lost("its container was removed from the engine")
		case err != nil:
			return lost(err.Error())
		case !found.Started() && time.Since(began) > t.config.patience/hurry:
			return lost("its start was cut short")
		case !found.Started():
			// The engine may still be acting on a request whose answer was lost.
			pause(ctx, retryPause)
			continue
		case !found.State.Running:
			quiet()
			out.copy(t.ctx, id, false)
			return t.outcome(&found, unseen, out.log.LastError())
		case !running:
			running = true
			started <- found.Config.StopSignal
			t.announceRunning(&found, adopted)
			helpers.Go(func() {
				for out.copy(ctx, id, true); pause(ctx, time.Second); {
					out.copy(ctx, id, true)
				}
			})
		}
		if adopted || unseen {
			t.noteEngine(ctx, id)
		}
		err = t.engine.Wait(ctx, id)
		unseen = engine.Unreached(err)
		if err != nil {
			pause(ctx, retryPause)
		}
	}
}

func (t *task) announceRunning(found *engine.Inspection, adopted bool) {
	t.follow(cgroupOf(found.State.Pid, t.snapshot().Container))
	if adopted {
		t.endOldCommands(found.State.Pid)
	}
	t.publish(&result{
		State: messages.TaskState_TASK_STATE_RUNNING, StartedAt: found.State.StartedAt.UnixNano(),
		ImageVolumes: anonymousVolumes(found),
	})
}

// noteEngine records in which run of the engine the container is running, if that is news.
func (t *task) noteEngine(ctx context.Context, id string) {
	_, run, err := t.engineInfo(ctx)
	if err != nil || run == t.snapshot().Engine {
		return
	}
	if found, err := t.engine.Inspect(ctx, id); err != nil || !found.State.Running {
		return
	}
	t.guard.Lock()
	defer t.guard.Unlock()
	t.record.Engine = run
	t.saveOrWarn()
}

// steer changes the container's limits as they are wanted, and then stops it.
func (t *task) steer(ctx context.Context, id string, started <-chan string, out *output) {
	for stopping := false; !stopping; {
		select {
		case <-ctx.Done():
			return
		case <-t.stopping:
			stopping = true
		case <-t.resized:
			t.resize(ctx, id, out)
		}
	}
	stop := t.snapshot().Stop
	left := max(time.Until(stop.At.Add(stop.Grace)), 0)
	// An engine that hangs must not keep the task from ending.
	overdue := time.AfterFunc(left+t.config.patience/2, func() { t.abandon(errors.New("the container engine did not stop it")) })
	defer overdue.Stop()
	var own string
	select {
	case own = <-started:
	case <-ctx.Done():
		return
	}
	kill := time.AfterFunc(left, func() { t.signal(ctx, id, "KILL") })
	defer kill.Stop()
	if !t.snapshot().Stop.Signalled {
		t.signal(ctx, id, cmp.Or(stop.Signal, own, "TERM"))
		t.noteSignalled(ctx)
	}
	<-ctx.Done()
}

// signal repeats itself while the engine is away. A refusal says that the container has ended.
func (t *task) signal(ctx context.Context, id, name string) {
	for engine.Unreached(t.engine.Signal(ctx, id, name)) && pause(ctx, retryPause) {
		continue
	}
}

// noteSignalled keeps the next driver from signalling again, which many programs take as an order to quit at once.
func (t *task) noteSignalled(ctx context.Context) {
	t.guard.Lock()
	defer t.guard.Unlock()
	if ctx.Err() == nil {
		stop := *t.record.Stop
		stop.Signalled = true
		t.record.Stop = &stop
		t.saveOrWarn()
	}
}
