package keeper

import (
	"syscall"
	"time"

	"github.com/troupe/troupe/messages"
)

// When a machine shuts down, the keeper and the tasks all get TERM from outside, in no certain order. A task that exits
// for that reason has neither succeeded nor failed, whatever its exit code, but nothing shows whether a process had a
// signal. So the keeper waits a moment before it confirms an exit that it did not ask for. If it gets TERM itself in
// that time, the task counts as interrupted. The stronger the signs of a shutdown, the longer it waits.

const (
	// longConfirm is the wait for a process that died of TERM, or was suspended as systemd does before it sends that.
	longConfirm = time.Second
	// shortConfirm is the wait for any other process while no agent is connected.
	shortConfirm = 100 * time.Millisecond
	// confirmDivisor gives the wait while an agent is connected: that part of the run time, up to shortConfirm.
	confirmDivisor = 100

	terminatedReason = "the node's keeper was told to terminate"
)

// exitTime is when a process was found to have exited, and when that exit is confirmed as its own.
type exitTime struct{ at, confirmAt time.Time }

func (k *keeper) exitTimeOf(tree *procTree) exitTime {
	now := time.Now()
	code, _ := describeExit(tree.exit)
	var wait time.Duration
	switch {
	case code == 128+int32(syscall.SIGKILL):
	case code == 128+int32(syscall.SIGTERM), tree.suspended:
		wait = longConfirm
	case k.client == nil:
		wait = shortConfirm
	default:
		// A wait of under a millisecond is dropped, since a timer would take longer.
		wait = min(now.Sub(tree.startedAt)/confirmDivisor, shortConfirm).Truncate(time.Millisecond)
	}
	return exitTime{at: now, confirmAt: now.Add(wait)}
}

// confirmAt extends the wait if the keeper was suspended, since it may then see an exit just before its own TERM.
func (k *keeper) confirmAt(e exitTime) time.Time {
	extended := k.resumedAt.Add(longConfirm)
	if e.at.Before(extended) && k.resumedAt.Before(e.confirmAt.Add(shortConfirm)) && extended.After(e.confirmAt) {
		return extended
	}
	return e.confirmAt
}

// confirmExit waits until a task's own result is confirmed, or replaces it with an interruption. It is called with the
// lock, which it releases while it waits.
func (k *keeper) confirmExit(t *task) {
	if t.ownExit.at.IsZero() {
		return
	}
	if !t.leftovers.ended.at.IsZero() {
		t.ownExit = t.leftovers.ended
	}
	for k.terminatedAt.IsZero() && time.Now().Before(k.confirmAt(t.ownExit)) {
		confirmed := time.After(time.Until(k.confirmAt(t.ownExit)))
		k.mu.Unlock()
		select {
		case <-confirmed:
		case <-k.terminating:
		}
		k.mu.Lock()
	}
	if !k.terminatedAt.IsZero() && !k.terminatedAt.After(k.confirmAt(t.ownExit)) {
		t.stop = t.ownStop(messages.TaskState_TASK_STATE_STOPPED, terminatedReason)
	}
}

// terminate handles a TERM to the keeper.
func (k *keeper) terminate() {
	if k.terminatedAt.IsZero() {
		k.terminatedAt = time.Now()
		close(k.terminating)
	}
	k.stopAllAndExit(terminatedReason)
}

// stopAllAndExit stops every task with its own hooks, signal and grace, and exits when they have ended.
func (k *keeper) stopAllAndExit(reason string) {
	k.exitAfter(reason, func(t *task) { k.stop(t, t.ownStop(messages.TaskState_TASK_STATE_STOPPED, reason)) })
}

// killAllAndExit kills every task, and exits when they have ended.
func (k *keeper) killAllAndExit(reason string) {
	k.exitAfter(reason, func(t *task) { k.killTask(t, reason) })
}

func (k *keeper) exitAfter(reason string, end func(*task)) {
	k.log.Info("exiting", "reason", reason, "tasks", k.live)
	k.exiting = true
	for _, t := range k.held {
		end(t)
	}
	k.exitIfDone()
}
