package docker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/execio"
	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/messages"
)

const (
	// inspectTimeout is how long the engine has to say whether a command still runs.
	inspectTimeout = 2 * time.Second
	// recheckDelay lets an engine that was frozen notice a command's end.
	recheckDelay = 200 * time.Millisecond
)

var exitPoll = backoff.Policy{First: time.Millisecond, Cap: time.Second}

// Exec implements [driver.Execer]. What the command leaves running is ended soon after Exec returns.
func (d *Driver) Exec(ctx context.Context, ref *messages.TaskRef, exec driver.Exec) (int, error) {
	if len(exec.Argv) == 0 {
		return 0, d.attached.Serve(ctx, ref.Id, exec)
	}
	t, err := d.find(ref)
	if err != nil {
		return 0, execio.Unavailable(err)
	}
	var state taskState
	if t != nil {
		state = t.snapshot()
	}
	if state.record.Container == "" || state.record.Result != nil {
		return 0, errors.New("the task is not running")
	}
	// No health check is started beside one that could not be killed.
	if exec.Timeout > 0 && state.stuckCheck != "" {
		if stuck, err := d.engine.InspectExec(ctx, state.stuckCheck); err == nil && stuck.Running {
			return 0, driver.ErrTimedOut
		}
	}
	c := command{marker: d.store.owner + rand.Text(), isCheck: exec.Timeout > 0, before: t.processes()}
	c.id, err = d.engine.CreateExec(ctx, state.record.Container, &engine.Exec{
		Cmd: exec.Argv, Env: slices.Concat([]string{markerVariable + "=" + c.marker}, execio.Env(exec)),
		Tty: exec.Terminal != nil, AttachStdin: exec.Stdin != nil, AttachStdout: true, AttachStderr: true,
	})
	if engine.IsUnreachable(err) || engine.Status(err) >= http.StatusInternalServerError {
		return 0, execio.Unavailable(err)
	}
	if err != nil {
		return 0, err
	}
	code, err := t.runExec(ctx, c.id, exec)
	c.exited = err == nil
	d.inBackground(func() { t.cleanUpCommand(c) })
	return code, err
}

// EnforcesExecTimeout tells the agent that Exec applies Timeout itself, so the agent must not time the command.
func (*Driver) EnforcesExecTimeout(*messages.TaskRef) bool { return true }

// runExec starts a command, and connects it to its streams until it ends or is given up.
func (t *task) runExec(ctx context.Context, id string, exec driver.Exec) (int, error) {
	attachment, err := t.engine.StartExec(ctx, id, exec.Terminal != nil)
	if engine.IsUnreachable(err) {
		return 0, execio.Unavailable(cmp.Or(ctx.Err(), err))
	}
	if err != nil {
		return 0, err
	}
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	context.AfterFunc(ctx, func() { attachment.Close() })
	if exec.Timeout > 0 {
		go func() { giveUp(t.awaitTimeout(ctx, id, exec.Timeout)) }()
	}
	if exec.Terminal != nil {
		go execio.FollowSize(exec.Terminal, ctx.Done(), func(size driver.Size) {
			if size.Columns > 0 {
				_ = t.engine.ResizeExec(ctx, id, size.Columns, size.Rows) // It fails if the command has ended.
			}
		})
	}
	if exec.Stdin != nil {
		go func() {
			_, _ = io.Copy(attachment, exec.Stdin) // A command need not read its input.
			// With a terminal the engine would end the output too.
			if exec.Terminal == nil {
				_ = attachment.CloseWrite()
			}
		}()
	}
	code := 0
	err = attachment.CopyOutput(cmp.Or(exec.Stdout, io.Discard), cmp.Or(exec.Stderr, io.Discard))
	if err == nil {
		code, err = t.awaitExitCode(ctx, id)
	}
	switch {
	case ctx.Err() != nil:
		return 0, context.Cause(ctx)
	case err != nil:
		// An engine that has restarted no longer knows the command.
		return 0, execio.Unavailable(err)
	}
	return code, nil
}

func (d *Driver) awaitExitCode(ctx context.Context, id string) (int, error) {
	for round := 0; ; round++ {
		state, err := d.engine.InspectExec(ctx, id)
		if err != nil || !state.Running {
			return state.ExitCode, err
		}
		retry.Sleep(ctx, exitPoll.Exact(round))
	}
}

// awaitTimeout returns ErrTimedOut once a command has been seen to run for so long. Time that the engine takes to start
// it does not count. If the engine does not say what the command is doing, the error is ErrUnavailable.
func (t *task) awaitTimeout(ctx context.Context, id string, timeout time.Duration) error {
	var state engine.ExecState
	var err error
	runsAfter := func(delay time.Duration) bool {
		retry.Sleep(ctx, delay)
		ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
		defer cancel()
		state, err = t.engine.InspectExec(ctx, id)
		return err == nil && state.Running
	}
	running := runsAfter(retryInterval)
	for running && state.Pid == 0 {
		running = runsAfter(retryInterval)
	}
	running = err == nil && runsAfter(timeout-recheckDelay) && runsAfter(recheckDelay)
	// The cgroup, if it can be seen, shows the end of a command sooner than the engine does.
	dir := t.snapshot().cgroup
	if running && (dir == "" || slices.Contains(dir.PIDs(), state.Pid)) {
		return driver.ErrTimedOut
	}
	if err != nil {
		return execio.Unavailable(err)
	}
	// It has ended, and its result is on the way. Docker waits two seconds for output that a child holds open.
	retry.Sleep(ctx, 2*inspectTimeout)
	return execio.Unavailable(errors.New("the container engine has not given the command's result"))
}
