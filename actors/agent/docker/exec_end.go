package docker

import (
	"context"
	_ "embed"
	"errors"
	"io"
	"slices"
	"syscall"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
)

// Engines have no call that ends a command, and an agent that is not root may not signal one. So a second
// command, in the container, kills the first.

//go:embed end_exec.sh
var endExecScript string

// markVariable is in the environment of every command, and so of most that it starts.
const markVariable = "TROUPE_EXEC="

// command is one that Exec has asked the engine to start.
type command struct {
	id, mark string
	// check is set for a health check, and finished if the command was seen to exit.
	check, finished bool
	// before holds the processes that the container had before it.
	before []process
}

// endCommand kills whatever is left of a command.
func (t *task) endCommand(c command) {
	group := t.runningIn()
	if c.finished && !hasNewSession(c.before, group.processes()) {
		return
	}
	leader, err := t.leaderOf(c.id)
	if err != nil {
		return
	}
	// The engine makes the command the leader of a session.
	if t.killMarked(c.mark, func(p process) bool { return leader != 0 && p.session == leader }) || !c.check {
		return
	}
	t.guard.Lock()
	defer t.guard.Unlock()
	t.stuckCheck = c.id
}

// hasNewSession reports whether there is a process that may be a command's, since it is in a session that is new.
func hasNewSession(before, now []process) bool {
	old := map[int]bool{}
	for _, p := range before {
		old[p.session] = true
	}
	return slices.ContainsFunc(now, func(p process) bool { return !old[p.session] })
}

// leaderOf returns the number of a command's first process, or zero. It waits for an engine that is away or slow.
func (t *task) leaderOf(id string) (int, error) {
	for {
		state, err := t.engine.InspectExec(t.ctx, id)
		starting := err == nil && state.Running && state.Pid == 0
		if !starting && !engine.Unreached(err) {
			return state.Pid, nil
		}
		if !pause(t.ctx, retryPause) {
			return 0, t.ctx.Err()
		}
	}
}

// endOldCommands kills what an earlier agent's commands have left in a container that is adopted.
func (t *task) endOldCommands(first int) {
	all := t.runningIn().processes()
	// The parent of a command is outside the container, as is that of its first process.
	isCommand := func(p process) bool {
		return p.pid != first && !slices.ContainsFunc(all, func(other process) bool { return other.pid == p.parent })
	}
	if slices.ContainsFunc(all, isCommand) {
		t.killMarked(markVariable+t.memory.owner, func(process) bool { return false })
	}
}

// killMarked kills the processes that have a mark or are chosen, and their descendants. It reports whether it could.
func (t *task) killMarked(mark string, chosen func(process) bool) bool {
	group := t.runningIn()
	members := func() []process {
		return family(group.processes(), func(p process) bool { return chosen(p) || p.hasMark(mark) })
	}
	args := []string{mark}
	for _, p := range members() {
		if pid := p.inside(); pid != "" {
			args = append(args, pid)
		}
	}
	err := t.runScript(shellCommand(endExecScript, args...))
	if err == nil {
		return true
	}
	// The image may have no shell, or the container no room for another process.
	killed := group != ""
	for _, p := range members() {
		if errors.Is(syscall.Kill(p.pid, syscall.SIGKILL), syscall.EPERM) {
			killed = false
		}
	}
	if !killed && t.ctx.Err() == nil {
		t.config.Logger.Warn("a command that was given up runs on in its container", "task", t.key.ID, "error", err)
	}
	return killed
}

func (t *task) runScript(argv []string) error {
	ctx, cancel := context.WithTimeout(t.ctx, t.config.patience)
	defer cancel()
	id, err := t.engine.CreateExec(ctx, t.snapshot().Container, &engine.Exec{Cmd: argv, AttachStdout: true})
	if err != nil {
		return err
	}
	attachment, err := t.engine.StartExec(ctx, id, false)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { attachment.Close() })
	if err := attachment.CopyOutput(io.Discard, io.Discard); err != nil {
		return err
	}
	code, err := t.exitCode(ctx, id)
	if err == nil && code != 0 {
		return errors.New("/bin/sh cannot run in the container")
	}
	return err
}

// stuckCheckRuns reports whether a check that could not be killed is still running. No other is started beside it.
func (t *task) stuckCheckRuns(ctx context.Context) bool {
	t.guard.Lock()
	id := t.stuckCheck
	t.guard.Unlock()
	if id == "" {
		return false
	}
	state, err := t.engine.InspectExec(ctx, id)
	return err == nil && state.Running
}
