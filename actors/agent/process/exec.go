package process

import (
	"context"
	"errors"
	"fmt"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/process/internal/streams"
	"github.com/troupe/troupe/actors/agent/process/internal/wire"
	"github.com/troupe/troupe/messages"
)

// Exec implements [driver.Execer]. The keeper is the command's parent, and kills its process group
// when it exits, when the task ends, and when ctx ends or this process does. A command that is killed
// by a signal has the exit code 128 plus its number. A read of Stdin may outlast the call.
func (d *Driver) Exec(ctx context.Context, task *messages.TaskRef, exec driver.Exec) (int, error) {
	if _, err := d.connect(ctx); err != nil {
		return 0, err
	}
	conn, err := wire.Dial(d.dir.Socket())
	if err != nil {
		return 0, fmt.Errorf("cannot reach the keeper: %w", err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	request := &wire.Exec{Task: task, Command: &wire.Command{Argv: toBytes(exec.Argv)}, Terminal: exec.Terminal != nil}
	if exec.Terminal != nil && exec.Terminal.Name != "" {
		request.Command.Env = toBytes([]string{"TERM=" + exec.Terminal.Name})
	}
	relay, err := streams.Open(exec)
	if err != nil {
		return 0, fmt.Errorf("cannot make the command's streams: %w", err)
	}
	defer relay.Finish()

	exit, err := converse(conn, relay, request)
	switch {
	case ctx.Err() != nil:
		return 0, ctx.Err()
	case err != nil:
		return 0, fmt.Errorf("the connection to the keeper was lost: %w", err)
	case exit.Problem != "":
		return 0, errors.New(exit.Problem)
	}
	return int(exit.Code), nil
}

func converse(conn *wire.Conn, relay *streams.Relay, request *wire.Exec) (*wire.Exit, error) {
	err := conn.Send(&wire.Hello{Version: wire.Version, Exec: true})
	if err == nil {
		err = conn.ReceiveGreeting(&wire.Welcome{})
	}
	if err == nil {
		err = conn.SendStdio(relay.Far())
	}
	relay.CloseFar()
	if err == nil {
		err = conn.Send(request)
	}
	exit := &wire.Exit{}
	if err == nil {
		err = conn.Receive(exit)
	}
	return exit, err
}
