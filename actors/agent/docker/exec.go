package docker

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
)

// Exec implements [driver.Execer]. The engine has no call that ends a command, so when ctx ends the
// driver closes the command's input, and kills it only if it is allowed to signal it.
func (d *Driver) Exec(ctx context.Context, ref *messages.TaskRef, exec driver.Exec) (int, error) {
	t, err := d.find(ref)
	if err != nil {
		return 0, err
	}
	var r record
	if t != nil {
		r = t.snapshot()
	}
	if r.Container == "" || r.Result != nil {
		return 0, errors.New("the task is not running")
	}
	request := &engine.Exec{Cmd: exec.Argv, Tty: exec.Terminal != nil, AttachStdin: exec.Stdin != nil, AttachStdout: true, AttachStderr: true}
	if request.Tty && exec.Terminal.Name != "" {
		request.Env = []string{"TERM=" + exec.Terminal.Name}
	}
	id, err := d.engine.CreateExec(ctx, r.Container, request)
	if err != nil {
		return 0, err
	}
	code, err := d.attend(ctx, id, exec)
	if err != nil {
		d.killExec(id, r.Container)
	}
	return code, cmp.Or(ctx.Err(), err)
}

// attend starts a command, and connects it to its streams until it ends.
func (d *Driver) attend(ctx context.Context, id string, exec driver.Exec) (int, error) {
	attachment, err := d.engine.StartExec(ctx, id, exec.Terminal != nil)
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { attachment.Close() })
	if exec.Terminal != nil {
		go d.resize(ctx, id, exec.Terminal)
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
	if err := attachment.CopyOutput(cmp.Or(exec.Stdout, io.Discard), cmp.Or(exec.Stderr, io.Discard)); err != nil {
		return 0, err
	}
	for wait := time.Millisecond; ; wait = min(2*wait, time.Second) {
		if state, err := d.engine.InspectExec(ctx, id); err != nil || !state.Running {
			return state.ExitCode, err
		}
		pause(ctx, wait)
	}
}

func (d *Driver) resize(ctx context.Context, id string, terminal *driver.Terminal) {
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

// killExec trusts the engine's number for a process only if the process here is in that container.
func (d *Driver) killExec(id, container string) {
	ctx, cancel := context.WithTimeout(d.life, closeTime)
	defer cancel()
	state, err := d.engine.InspectExec(ctx, id)
	for err == nil && state.Running && state.Pid == 0 && pause(ctx, retryPause) {
		state, err = d.engine.InspectExec(ctx, id)
	}
	if err != nil || !state.Running || state.Pid <= 1 {
		return
	}
	if cgroups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", state.Pid)); bytes.Contains(cgroups, []byte(container)) {
		// It leads a session of its own.
		if syscall.Kill(-state.Pid, syscall.SIGKILL) != nil {
			_ = syscall.Kill(state.Pid, syscall.SIGKILL)
		}
	}
}
