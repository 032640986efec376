package docker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
)

const (
	// answerTime is how long the engine has to say whether a command still runs.
	answerTime = 2 * time.Second
	// settleTime lets an engine that was frozen notice a command's end.
	settleTime = 200 * time.Millisecond
)

// Exec implements [driver.Execer]. What the command leaves running is ended soon after Exec returns.
func (d *Driver) Exec(ctx context.Context, ref *messages.TaskRef, exec driver.Exec) (int, error) {
	t, err := d.find(ref)
	if err != nil {
		return 0, unavailable(err)
	}
	var r record
	if t != nil {
		r = t.snapshot()
	}
	if r.Container == "" || r.Result != nil {
		return 0, errors.New("the task is not running")
	}
	if exec.Timeout > 0 && t.stuckCheckRuns(ctx) {
		return 0, driver.ErrTimedOut
	}
	c := command{mark: markVariable + d.memory.owner + rand.Text(), check: exec.Timeout > 0}
	c.before = t.runningIn().processes()
	request := &engine.Exec{
		Cmd: exec.Argv, Env: []string{c.mark}, Tty: exec.Terminal != nil,
		AttachStdin: exec.Stdin != nil, AttachStdout: true, AttachStderr: true,
	}
	if request.Tty && exec.Terminal.Name != "" {
		request.Env = append(request.Env, "TERM="+exec.Terminal.Name)
	}
	c.id, err = d.engine.CreateExec(ctx, r.Container, request)
	if engine.Unreached(err) || engine.Status(err) >= http.StatusInternalServerError {
		return 0, unavailable(err)
	}
	if err != nil {
		return 0, err
	}
	code, err := t.attend(ctx, c.id, exec)
	c.finished = err == nil
	d.inBackground(func() { t.endCommand(c) })
	return code, err
}

// EnforcesExecTimeout tells the agent that Exec keeps to its Timeout, so that silence from it says nothing of the task.
func (*Driver) EnforcesExecTimeout(*messages.TaskRef) bool { return true }

func unavailable(cause error) error { return fmt.Errorf("%w: %w", driver.ErrUnavailable, cause) }

// attend starts a command, and connects it to its streams until it ends or is given up.
func (t *task) attend(ctx context.Context, id string, exec driver.Exec) (int, error) {
	attachment, err := t.engine.StartExec(ctx, id, exec.Terminal != nil)
	if engine.Unreached(err) {
		return 0, unavailable(cmp.Or(ctx.Err(), err))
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
		go t.resizeTerminal(ctx, id, exec.Terminal)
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
		code, err = t.exitCode(ctx, id)
	}
	switch {
	case ctx.Err() != nil:
		return 0, context.Cause(ctx)
	case err != nil:
		// An engine that has restarted no longer knows the command.
		return 0, unavailable(err)
	}
	return code, nil
}

func (d *Driver) exitCode(ctx context.Context, id string) (int, error) {
	for wait := time.Millisecond; ; wait = min(2*wait, time.Second) {
		state, err := d.engine.InspectExec(ctx, id)
		if err != nil || !state.Running {
			return state.ExitCode, err
		}
		pause(ctx, wait)
	}
}

// awaitTimeout returns ErrTimedOut once a command has been seen to run for so long. Time that the engine takes
// to start it does not count. If the engine does not say what the command is doing, that is no verdict.
func (t *task) awaitTimeout(ctx context.Context, id string, timeout time.Duration) error {
	var state engine.ExecState
	var err error
	lookAfter := func(delay time.Duration) bool {
		pause(ctx, delay)
		look, cancel := context.WithTimeout(ctx, answerTime)
		defer cancel()
		state, err = t.engine.InspectExec(look, id)
		return err == nil && state.Running
	}
	for lookAfter(retryPause) && state.Pid == 0 {
		continue
	}
	if err == nil && lookAfter(timeout-settleTime) && lookAfter(settleTime) && t.runningIn().mayHold(state.Pid) {
		return driver.ErrTimedOut
	}
	if err != nil {
		return unavailable(err)
	}
	// It has ended, and its result is on the way. Docker waits two seconds for output that a child holds open.
	pause(ctx, 2*answerTime)
	return unavailable(errors.New("the container engine has not given the command's result"))
}

func (d *Driver) resizeTerminal(ctx context.Context, id string, terminal *driver.Terminal) {
	for size, open := terminal.Size, true; open; {
		if size.Columns > 0 {
			_ = d.engine.ResizeExec(ctx, id, size.Columns, size.Rows) // It fails if the command has ended.
		}
		select {
		case size, open = <-terminal.Resized:
		case <-ctx.Done():
			return
		}
	}
}
