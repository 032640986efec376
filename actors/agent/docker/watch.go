package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// watch follows a container that may have started, and returns the task's end.
func (t *task) watch(out *output) *result {
	id := t.snapshot().Container
	ctx, cancel := context.WithCancel(t.ctx)
	var helpers sync.WaitGroup
	quiet := func() {
		cancel()
		helpers.Wait()
	}
	defer quiet()
	started := make(chan string, 1)
	helpers.Go(func() { t.steer(ctx, id, started) })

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
			t.publish(&result{State: messages.TaskState_TASK_STATE_RUNNING, StartedAt: found.State.StartedAt.UnixNano(), ImageVolumes: anonymousVolumes(&found)})
			helpers.Go(func() {
				for out.copy(ctx, id, true); pause(ctx, time.Second); {
					out.copy(ctx, id, true)
				}
			})
		}
		err = t.engine.Wait(ctx, id)
		if unseen = engine.Unreached(err); err != nil {
			pause(ctx, retryPause)
		}
	}
}

// steer changes the container's limits as they are wanted, and then stops it.
func (t *task) steer(ctx context.Context, id string, started <-chan string) {
	for stopping := false; !stopping; {
		select {
		case <-ctx.Done():
			return
		case <-t.stopping:
			stopping = true
		case <-t.resized:
			if _, err := t.persist(ctx, func() error { return t.engine.Update(ctx, id, t.snapshot().Limits) }); err != nil && ctx.Err() == nil {
				t.config.Logger.Warn("a container keeps its old limits", "task", t.key.ID, "error", err)
			}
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
	// A refusal says that it has ended, and whoever watches it finds out about an engine that is away.
	signal := func(name string) {
		for engine.Unreached(t.engine.Signal(ctx, id, name)) && pause(ctx, retryPause) {
			continue
		}
	}
	kill := time.AfterFunc(left, func() { signal("KILL") })
	defer kill.Stop()
	signal(cmp.Or(stop.Signal, own, "TERM"))
	<-ctx.Done()
}

// outcome is the end of a task whose container has exited.
func (t *task) outcome(found *engine.Inspection, unseen bool, lastError string) *result {
	const signalled = 128
	state, record := found.State, t.snapshot()
	end := &result{
		State: messages.TaskState_TASK_STATE_FAILED, Reason: fmt.Sprintf("exit code %d", state.ExitCode), ExitCode: &state.ExitCode,
		StartedAt: state.StartedAt.UnixNano(), EndedAt: max(state.FinishedAt.UnixNano(), state.StartedAt.UnixNano()),
		ImageVolumes: anonymousVolumes(found),
	}
	switch stop := record.Stop; {
	case stop != nil && !state.FinishedAt.Before(stop.At):
		end.State, end.Reason = stop.State, stop.Reason
	case state.OOMKilled && state.ExitCode != 0 && record.Limits.Memory > 0 && record.Limits.Memory != allMemory:
		end.Reason = "killed for using more than its " + units.Bytes(record.Limits.Memory) + " of memory"
	case state.OOMKilled && state.ExitCode != 0:
		end.Reason = "killed because its node ran out of memory"
	case unseen:
		// An engine that shuts down signals its containers, so even a clean exit may be work cut short.
		end.State, end.Reason = messages.TaskState_TASK_STATE_LOST, "it ended while the container engine was away"
	case record.Boot != t.memory.boot && state.ExitCode > signalled:
		end.State, end.Reason = messages.TaskState_TASK_STATE_LOST, "its node was restarted"
	case state.ExitCode == 0:
		end.State, end.Reason = messages.TaskState_TASK_STATE_SUCCEEDED, ""
	case (state.ExitCode == 126 || state.ExitCode == 127) && lastError != "" && !record.Confidential:
		// A shell could not run a program, and has said which.
		end.Reason += ": " + lastError
	}
	return end
}

// plainly drops what the layers beneath the engine put around the cause of a failed start.
func plainly(err error) string {
	text := strings.TrimSuffix(err.Error(), ": unknown")
	if _, cause, found := strings.Cut(text, "unable to start container process: "); found {
		return cause
	}
	return text
}
