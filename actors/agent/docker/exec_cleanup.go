package docker

import (
	"context"
	_ "embed"
	"errors"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/internal/retry"
)

// Engines have no call that ends a command, and an agent that is not root may not signal one. So a second command, in
// the container, kills the first.

//go:embed exec_cleanup.sh
var cleanupScript string

// markerVariable is in the environment of every command, and so of most processes that it starts.
const markerVariable = "TROUPE_EXEC"

// command is one that Exec has asked the engine to start.
type command struct {
	// marker is its value of markerVariable, which begins with the driver's owner label.
	id, marker string
	// isCheck is set for a health check, and exited if the command was seen to exit.
	isCheck, exited bool
	// before holds the processes that the container had before it.
	before []host.Process
}

// processes lists those of the container, with the PIDs that they have outside it.
func (t *task) processes() (all []host.Process) {
	for _, pid := range t.snapshot().cgroup.PIDs() {
		if p, ok := host.Find(pid); ok && !p.Zombie {
			all = append(all, p)
		}
	}
	return all
}

// cleanUpCommand kills whatever is left of a command. The engine makes each command the leader of a new session.
func (t *task) cleanUpCommand(c command) {
	inNewSession := func(p host.Process) bool {
		return !slices.ContainsFunc(c.before, func(old host.Process) bool { return old.Session == p.Session })
	}
	if c.exited && !slices.ContainsFunc(t.processes(), inNewSession) {
		return
	}
	leader, err := t.leaderOf(c.id)
	if err != nil {
		return
	}
	killed := t.killMarked(c.marker, leader)
	if !killed && c.isCheck {
		t.update(func() { t.stuckCheck = c.id })
	}
}

// leaderOf returns the PID of a command's first process, or zero. It waits for an engine that is away or slow.
func (t *task) leaderOf(id string) (int, error) {
	for {
		state, err := t.engine.InspectExec(t.ctx, id)
		starting := err == nil && state.Running && state.Pid == 0
		if !starting && !engine.IsUnreachable(err) {
			return state.Pid, nil
		}
		if !retry.Sleep(t.ctx, retryInterval) {
			return 0, t.ctx.Err()
		}
	}
}

// cleanUpOldCommands kills what an earlier agent's commands have left in a container that is adopted.
func (t *task) cleanUpOldCommands(firstPID int) {
	all := t.processes()
	// The parent of a command is outside the container, as is that of the container's first process.
	isCommand := func(p host.Process) bool {
		return p.PID != firstPID && !slices.ContainsFunc(all, func(q host.Process) bool { return q.PID == p.Parent })
	}
	if slices.ContainsFunc(all, isCommand) {
		t.killMarked(t.store.owner, 0)
	}
}

// killMarked kills the processes whose marker has a prefix, those in a session unless that is zero, and the descendants
// of both. It reports whether it could.
func (t *task) killMarked(prefix string, session int) bool {
	members := func() []host.Process {
		return host.WithDescendants(t.processes(), func(p host.Process) bool {
			marker, _ := host.Getenv(p.PID, markerVariable)
			return session != 0 && p.Session == session || strings.HasPrefix(marker, prefix)
		})
	}
	args := []string{markerVariable + "=" + prefix}
	for _, p := range members() {
		if pid := host.InnerPID(p.PID); pid != 0 {
			args = append(args, strconv.Itoa(pid))
		}
	}
	err := t.runScript(shellCommand(cleanupScript, args...))
	if err == nil {
		return true
	}
	// The image may have no shell, or the container no room for another process.
	killed := t.snapshot().cgroup != ""
	for _, p := range members() {
		if err := syscall.Kill(p.PID, syscall.SIGKILL); errors.Is(err, syscall.EPERM) {
			killed = false
		}
	}
	if !killed && t.ctx.Err() == nil {
		t.config.Logger.Warn("a command that was given up runs on in its container", "task", t.key.ID, "error", err)
	}
	return killed
}

func (t *task) runScript(argv []string) error {
	ctx, cancel := context.WithTimeout(t.ctx, t.config.engineTimeout)
	defer cancel()
	id, err := t.engine.CreateExec(ctx, t.snapshot().record.Container, &engine.Exec{Cmd: argv, AttachStdout: true})
	if err != nil {
		return err
	}
	code, err := t.runExec(ctx, id, driver.Exec{})
	if err == nil && code != 0 {
		return errors.New("/bin/sh cannot run in the container")
	}
	return err
}
