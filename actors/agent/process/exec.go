package process

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/keeper/streams"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/messages"
)

const (
	// welcomeTimeout is how long the keeper gets to take up a command, before it counts as unavailable.
	welcomeTimeout = 10 * time.Second
	// verdictDelay is how long after a command's timeout the keeper gets to say what became of it.
	verdictDelay = 5 * time.Second
	// reapDelay is how long a keeper that answers gets to report an exit that it has yet to notice.
	reapDelay = 100 * time.Millisecond
)

// Exec implements [driver.Execer]. The keeper is the command's parent. It stops all that the command has started
// when the command exits, when the task ends, and when ctx ends or this process does. A command that is killed
// by a signal has the exit code 128 plus its number. A read of Stdin may outlast the call.
func (d *Driver) Exec(ctx context.Context, task *messages.TaskRef, exec driver.Exec) (int, error) {
	exit, err := d.exec(ctx, task, exec)
	switch {
	case errors.Is(ctx.Err(), context.Canceled), ctx.Err() != nil && exec.Timeout == 0:
		return 0, ctx.Err()
	case err != nil:
		return 0, fmt.Errorf("%w: no answer from the keeper: %w", driver.ErrUnavailable, cmp.Or(ctx.Err(), err))
	case exit.Unavailable:
		return 0, fmt.Errorf("%w: %s", driver.ErrUnavailable, exit.Problem)
	case exit.TimedOut:
		return 0, driver.ErrTimedOut
	case exit.Problem != "":
		return 0, errors.New(exit.Problem)
	}
	return int(exit.Code), nil
}

// EnforcesExecTimeout tells the agent that Exec keeps to its Timeout, so that silence from it says nothing of the task.
func (*Driver) EnforcesExecTimeout(*messages.TaskRef) bool { return true }

// exec fails only for trouble of the driver or the keeper, or because ctx has ended.
func (d *Driver) exec(ctx context.Context, task *messages.TaskRef, exec driver.Exec) (*wire.Exit, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return nil, err
	}
	conn, err := d.dialExec(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	request := &wire.Exec{
		Task: task, Command: &wire.Command{Argv: toBytes(exec.Argv)},
		Terminal: exec.Terminal != nil, TimeoutNanos: int64(exec.Timeout),
	}
	if exec.Terminal != nil && exec.Terminal.Name != "" {
		request.Command.Env = toBytes([]string{"TERM=" + exec.Terminal.Name})
	}
	relay, err := streams.Open(exec)
	if err != nil {
		return nil, fmt.Errorf("cannot make the command's streams: %w", err)
	}
	defer relay.Finish()
	err = conn.SendStdio(relay.Far())
	relay.CloseFar()
	if err == nil {
		err = conn.Send(request)
	}
	if err != nil {
		return nil, err
	}
	if exec.Timeout == 0 {
		return awaitExit(conn, time.Time{})
	}
	if c.session.Outdated {
		return d.timeExit(ctx, conn, exec.Timeout)
	}
	return awaitExit(conn, time.Now().Add(exec.Timeout).Add(verdictDelay))
}

// dialExec returns a connection that the keeper has welcomed, for one command.
func (d *Driver) dialExec(ctx context.Context) (*wire.Conn, error) {
	conn, err := wire.Dial(d.dir.Socket())
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	_ = conn.SetReadDeadline(time.Now().Add(welcomeTimeout)) // the read fails if this does
	if err = conn.Send(&wire.Hello{Version: wire.Version, Exec: true}); err == nil {
		err = conn.ReceiveGreeting(&wire.Welcome{})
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

// timeExit is awaitExit for a keeper that ignores timeouts. The command has run past its own only if the keeper
// answers, and still has no exit to report.
func (d *Driver) timeExit(ctx context.Context, conn *wire.Conn, timeout time.Duration) (*wire.Exit, error) {
	exit, err := awaitExit(conn, time.Now().Add(timeout))
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return exit, err
	}
	other, err := d.dialExec(ctx)
	if err != nil {
		return nil, err
	}
	other.Close()
	exit, err = awaitExit(conn, time.Now().Add(reapDelay))
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return &wire.Exit{TimedOut: true}, nil
	}
	return exit, err
}
