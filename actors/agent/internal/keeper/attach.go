package keeper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/execio"
	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/internal/pipes"
	"github.com/troupe/troupe/messages"
)

// The keeper, and not the agent, holds the other end of an attached task's input. So the agent's death cannot pass for
// the end of that input.

// forkMain starts the main process of a task that has no hooks and no sidecars. It runs on a fork thread.
func (k *keeper) forkMain(main *procTree, box *sandbox, launch *wire.Launch) (int, error) {
	command, stdio, attr := &wire.Command{Argv: launch.Argv}, box.stdio, host.NewGroup(launch.OnExpiry != nil)
	if launch.Attachment == nil {
		return box.fork(command, stdio, attr, main.tag)
	}
	var streams execio.Streams
	var err error
	if terminal := launch.Attachment.Terminal; terminal == nil {
		streams, stdio[0], err = openInput()
	} else {
		streams, stdio, err = openTerminal(execio.SizeOf(terminal.Size))
		defer stdio.Close()
		command.Env = wire.Bytes(execio.Env(driver.Exec{Terminal: &driver.Terminal{Name: terminal.Name}}))
		box.giveTerminal(stdio[0], attr)
		k.locked(func() { main.hasTerminal = true })
	}
	if err != nil {
		return 0, fmt.Errorf("cannot make its input: %w", err)
	}
	pid, err := box.fork(command, stdio, attr, main.tag)
	if err != nil {
		streams.Close()
		return 0, err
	}
	streams.Fail = func(reason string) {
		k.locked(func() { k.stop(main.task, main.task.ownStop(messages.TaskState_TASK_STATE_FAILED, reason)) })
	}
	k.attached.Add(box.key.ID, streams)
	return pid, nil
}

// giveTerminal makes a terminal the one that controls a process which is about to start.
func (s *sandbox) giveTerminal(terminal *os.File, attr *syscall.SysProcAttr) {
	attr.Setpgid, attr.Setsid, attr.Setctty = false, true, true
	if s.credential != nil {
		_ = terminal.Chown(int(s.credential.Uid), -1) // only a process that opens the terminal again needs it
	}
}

// openInput makes a pipe. The keeper keeps both ends, since it looks at what the task has left unread.
func openInput() (_ execio.Streams, reader *os.File, _ error) {
	reader, writer, err := host.Pipe()
	return execio.Streams{
		Input: writer, EndInput: func() { writer.Close() }, Unread: func() int { return pipes.Unread(reader) },
		Close: func() {
			writer.Close()
			reader.Close()
		},
	}, reader, err
}

func openTerminal(size driver.Size) (execio.Streams, host.Stdio, error) {
	terminal, child, err := execio.OpenTerminal()
	if err != nil {
		return execio.Streams{}, host.Stdio{}, err
	}
	execio.Resize(terminal, size)
	return execio.Streams{
		Input: terminal, Output: terminal, Resize: func(size driver.Size) { execio.Resize(terminal, size) },
		Close: func() { terminal.Close() },
	}, host.Stdio{child, child, child}, nil
}

// endAttached lets go of the streams of a task that has ended, and adds to its status what they show.
func (k *keeper) endAttached(status *messages.TaskStatus) {
	read, short := k.attached.End(status.Task.Id)
	if read && status.Result == nil {
		status.Result = &messages.TaskResult{}
	}
	if read {
		status.Result.ReadInput = true
	}
	if short && status.State == messages.TaskState_TASK_STATE_SUCCEEDED {
		status.State, status.Reason = messages.TaskState_TASK_STATE_FAILED, execio.InputCut
	}
}

// serveAttached answers an Exec that has no command. An empty Exit says that the client has the task's streams. It then
// sends a StepExecRequest for each write and resize, and gets StepExecResponses until one has an exit code. The output
// of a terminal goes to the Exec's standard output.
func (k *keeper) serveAttached(conn *wire.Conn, request *wire.Exec, stdio host.Stdio) *wire.Exit {
	defer stdio.Close()
	serve, err := k.attached.Take(request.Task.GetId())
	if err != nil {
		_, refused := errors.AsType[execio.Refusal](err)
		return &wire.Exit{Problem: err.Error(), Unavailable: !refused}
	}
	ctx, hangUp := context.WithCancel(context.Background())
	defer hangUp()
	reader, writer := io.Pipe()
	defer reader.Close()
	sizes := make(chan driver.Size, 1)
	go func() {
		defer hangUp()
		receiveSteps(conn, writer, sizes)
	}()

	_ = conn.Send(&wire.Exit{}) // if the client has gone, receiveSteps finds that
	read := make(chan struct{}, 1)
	served := make(chan error, 1)
	exec := driver.Exec{Stdin: attachedInput{reader, read}, Stdout: stdio[1]}
	if request.Terminal {
		exec.Terminal = &driver.Terminal{Resized: sizes}
	}
	go func() { served <- serve(ctx, exec) }()
	for {
		select {
		case <-read:
			_ = conn.Send(&messages.StepExecResponse{InputRead: true})
		case err := <-served:
			if err == nil {
				_ = conn.Send(&messages.StepExecResponse{InputRead: len(read) > 0, ExitCode: proto.Int32(0)})
			}
			return &wire.Exit{}
		}
	}
}

// receiveSteps returns when the connection ends. Unless the input has ended by then, its reader gets an error.
func receiveSteps(conn *wire.Conn, input *io.PipeWriter, sizes chan driver.Size) {
	defer input.CloseWithError(io.ErrUnexpectedEOF)
	for {
		step := &messages.StepExecRequest{}
		switch err := conn.Receive(step); {
		case err != nil:
			return
		case step.GetResize() != nil:
			select {
			case <-sizes:
			default:
			}
			sizes <- execio.SizeOf(step.GetResize())
		case len(step.GetWrite().GetData()) == 0:
			input.Close()
		default:
			_, _ = input.Write(step.GetWrite().Data) // it fails once the task has ended
		}
	}
}

// attachedInput is an execio.Input.
type attachedInput struct {
	io.Reader
	read chan<- struct{}
}

func (i attachedInput) NoteRead() {
	select {
	case i.read <- struct{}{}:
	default:
	}
}
