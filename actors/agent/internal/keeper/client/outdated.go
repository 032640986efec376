package client

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/cgroup"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// A keeper from before an upgrade is outdated: it ignores what wire.Revision lists. The client makes up for that where
// it can, and refuses the rest.

const (
	// outdatedAdvice ends a sentence about something that an outdated keeper cannot do.
	outdatedAdvice = "the node's keeper is from before the upgrade; drain the node and reboot it"
	// reapDelay is how long a keeper that answers gets to report an exit that it has yet to notice.
	reapDelay = 100 * time.Millisecond
)

// isOutdated reports whether a keeper lacks what revision 1 added.
func isOutdated(welcome *wire.Welcome) bool { return welcome.Revision < 1 }

// lacksRevision2 reports whether a keeper lacks what that revision added.
func lacksRevision2(welcome *wire.Welcome) bool { return welcome.Revision < 2 }

// RefusesVolumes reports whether the keeper is too old to give a task volumes.
func (c *Client) RefusesVolumes() bool {
	if welcome := c.lastWelcome(); welcome != nil {
		return isOutdated(welcome)
	}
	return c.foundOutdated
}

// Caveat says which limits the keeper cannot enforce, and why. It also says what an outdated keeper lacks.
func (c *Client) Caveat() string {
	welcome := c.lastWelcome()
	if welcome != nil && !isOutdated(welcome) {
		return welcome.Caveat
	}
	tree, err := cgroup.Find()
	if welcome == nil {
		return cgroup.Caveat(tree, err)
	}
	const noVolumes = "processes cannot have volumes, and the node keeps only the latest output of their jobs: " +
		outdatedAdvice
	if err == nil {
		// The keeper may be in another cgroup than this process.
		if tree, err = cgroup.FindFor(int(welcome.Keeper.GetPid())); err != nil {
			return plumbing.NoLimitsEnforced + ", and " + noVolumes
		}
	}
	if limits := cgroup.Caveat(tree, err); limits != "" {
		return noVolumes + "; " + limits
	}
	return noVolumes
}

// refuseUnsupported keeps a keeper from running a task without something that it would ignore. It removes the command,
// so that the keeper holds the task as failed, and returns the reason to report.
func refuseUnsupported(welcome *wire.Welcome, launch *wire.Launch) string {
	var need string
	switch {
	case len(launch.Mounts) > 0 && isOutdated(welcome):
		need = "it has volumes"
	case launch.Attachment != nil && lacksRevision2(welcome):
		need = "it takes input or a terminal"
	default:
		return ""
	}
	launch.Argv = nil
	return "cannot start: " + need + ", and " + outdatedAdvice
}

// removeFiles removes the files of tasks for an outdated keeper, which would delete through mount points. It returns
// the tasks that are now safe for that keeper to prune. The others are killed and forgotten.
func (c *Client) removeFiles(ctx context.Context, tasks []*messages.TaskRef) ([]*messages.TaskRef, error) {
	var safe, mounted []*messages.TaskRef
	for _, task := range tasks {
		problem := c.config.Dir.RemoveTask(layout.KeyOf(task))
		if problem == nil {
			safe = append(safe, task)
			continue
		}
		c.config.Logger.Warn("cannot remove all the files of a task", "problem", problem)
		mounted = append(mounted, task)
		if err := c.Stop(ctx, task, driver.Stop{Signal: "KILL", Reason: "the task was removed"}); err != nil {
			return nil, err
		}
	}
	return safe, c.Forget(ctx, mounted)
}

// timeExec is awaitExit for an outdated keeper, which ignores timeouts. The command has run past its timeout only if
// the keeper answers, and still has no exit to report.
func (c *Client) timeExec(ctx context.Context, conn *wire.Conn, timeout time.Duration) (*wire.Exit, error) {
	exit, err := awaitExit(conn, time.Now().Add(timeout))
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return exit, err
	}
	other, err := c.dialExec(ctx)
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
