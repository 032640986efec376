package keeper

import (
	"syscall"
	"time"

	"github.com/troupe/troupe/messages"
)

// When a machine shuts down, the keeper and the tasks all get TERM from outside, in no certain order. A task that exits
// for that reason has neither succeeded nor failed, whatever its exit code. Nothing shows whether a process had a
// signal. So an exit that the keeper did not ask for stays in doubt for a moment, and counts as an interruption if the
// keeper has TERM before that is over. The moment is as long as the signs of a shutdown are strong, and is nothing for
// a short task that an agent waits for.

const (
	// longDoubt is for a process that died of TERM, or was suspended as systemd does before it sends that.
	longDoubt = time.Second
	// shortDoubt is for any other while no agent is connected. With an agent it is the most.
	shortDoubt = 100 * time.Millisecond
	// doubtShare is the part of its run for which a task's end may be held back from an agent.
	doubtShare = 100

	terminated = "the node's keeper was told to terminate"
)

// ending is when a process was found to have exited, and until when that may prove to be the work of a shutdown.
type ending struct{ at, doubtUntil time.Time }

func (k *keeper) endingOf(f *family, exit syscall.WaitStatus) ending {
	now := time.Now()
	var doubt time.Duration
	switch code, _ := describeExit(exit); {
	case code == 128+int32(syscall.SIGKILL):
	case code == 128+int32(syscall.SIGTERM), f.suspended:
		doubt = longDoubt
	case k.client == nil:
		doubt = shortDoubt
	default:
		// A timer would take longer than less than a millisecond.
		doubt = min(now.Sub(f.began)/doubtShare, shortDoubt).Truncate(time.Millisecond)
	}
	return ending{at: now, doubtUntil: now.Add(doubt)}
}

// doubtUntil also allows for a keeper that was suspended, and may hear of an exit just before it hears of its own TERM.
func (k *keeper) doubtUntil(e ending) time.Time {
	afterResume := k.resumed.Add(longDoubt)
	if e.at.Before(afterResume) && k.resumed.Before(e.doubtUntil.Add(shortDoubt)) && afterResume.After(e.doubtUntil) {
		return afterResume
	}
	return e.doubtUntil
}

// resolveDoubt waits until a task's own result stands, or replaces it with an interruption. It is called with the
// lock, which it lets go of while it waits.
func (k *keeper) resolveDoubt(t *task) {
	if t.ending.at.IsZero() {
		return
	}
	for k.terminatedAt.IsZero() && time.Now().Before(k.doubtUntil(t.ending)) {
		over := time.After(time.Until(k.doubtUntil(t.ending)))
		k.mu.Unlock()
		select {
		case <-over:
		case <-k.terminating:
		}
		k.mu.Lock()
	}
	if !k.terminatedAt.IsZero() && !k.terminatedAt.After(k.doubtUntil(t.ending)) {
		t.stop = t.ownStop(messages.TaskState_TASK_STATE_STOPPED, terminated)
	}
}

// terminate follows a TERM to the keeper.
func (k *keeper) terminate() {
	if k.terminatedAt.IsZero() {
		k.terminatedAt = time.Now()
		close(k.terminating)
	}
	k.quit(terminated)
}

// quit stops every task with its own hooks, signal and grace, and exits when they have ended.
func (k *keeper) quit(reason string) {
	k.exitAfter(reason, func(t *task) { k.stop(t, t.ownStop(messages.TaskState_TASK_STATE_STOPPED, reason)) })
}

// abort kills every task, and exits when they have ended.
func (k *keeper) abort(reason string) {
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
