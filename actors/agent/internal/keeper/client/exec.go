package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/execio"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/messages"
)

const (
	// welcomeTimeout is how long the keeper gets to accept a command, before it counts as unavailable.
	welcomeTimeout = 10 * time.Second
	// exitDelay is how long after a command's timeout the keeper gets to say what became of it.
	exitDelay = 5 * time.Second
)

// Exec implements [driver.Execer]. The keeper is the command's parent. It stops all that the command has started
// when the command exits, when the task ends, and when ctx ends or this process does. A command that is killed
// by a signal has the exit code 128 plus its number. A read of Stdin may outlast the call.
func (c *Client) Exec(ctx context.Context, task *messages.TaskRef, exec driver.Exec) (int, error) {
	if len(exec.Argv) == 0 {
		return 0, c.attach(ctx, task, exec)
	}
	exit, err := c.exec(ctx, task, exec)
	switch {
	case errors.Is(ctx.Err(), context.Canceled), ctx.Err() != nil && exec.Timeout == 0:
		return 0, ctx.Err()
	case err != nil:
		return 0, execio.Unavailable(fmt.Errorf("no answer from the keeper: %w", cmp.Or(ctx.Err(), err)))
	case exit.Unavailable:
		return 0, execio.Unavailable(errors.New(exit.Problem))
	case exit.TimedOut:
		return 0, driver.ErrTimedOut
	case exit.Problem != "":
		return 0, errors.New(exit.Problem)
	}
	return int(exit.Code), nil
}

// EnforcesExecTimeout tells the agent that Exec applies Timeout itself, so the agent must not time the command.
func (*Client) EnforcesExecTimeout(*messages.TaskRef) bool { return true }

// exec fails only for trouble of the client or the keeper, or because ctx has ended.
func (c *Client) exec(ctx context.Context, task *messages.TaskRef, exec driver.Exec) (*wire.Exit, error) {
	s, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	conn, err := c.dialExec(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	relay, err := execio.NewRelay(exec)
	if err != nil {
		return nil, fmt.Errorf("cannot make the command's streams: %w", err)
	}
	defer relay.Finish()
	err = conn.SendStdio(relay.Child)
	relay.Child.Close()
	if err == nil {
		err = conn.Send(&wire.Exec{
			Task: task, Command: &wire.Command{Argv: wire.Bytes(exec.Argv), Env: wire.Bytes(execio.Env(exec))},
			Terminal: exec.Terminal != nil, TimeoutNanos: int64(exec.Timeout),
		})
	}
	switch {
	case err != nil:
		return nil, err
	case exec.Timeout == 0:
		return awaitExit(conn, time.Time{})
	case isOutdated(s.welcome):
		return c.timeExec(ctx, conn, exec.Timeout)
	}
	return awaitExit(conn, time.Now().Add(exec.Timeout).Add(exitDelay))
}

// dialExec returns a connection that the keeper has welcomed, for one command.
func (c *Client) dialExec(ctx context.Context) (*wire.Conn, error) {
	conn, err := wire.Dial(c.config.Dir.Socket())
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err = conn.Send(&wire.Hello{Version: wire.Version, Exec: true}); err == nil {
		err = conn.ReceiveGreeting(&wire.Welcome{}, time.Now().Add(welcomeTimeout))
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func awaitExit(conn *wire.Conn, deadline time.Time) (*wire.Exit, error) {
	_ = conn.SetReadDeadline(deadline) // the read fails if this does
	exit := &wire.Exit{}
	return exit, conn.Receive(exit)
}
