package keeper

import (
	"errors"
	"slices"
	"syscall"
	"time"
)

const (
	// lingerLimit is how long the report of a task's end waits for processes that were killed to die.
	// Only one that is stuck in the kernel, or runs as another user, takes that long.
	lingerLimit = 2 * time.Second
	// lingerPoll is how often to look at processes that are ending. The keeper gets no signal for some of their deaths.
	lingerPoll = 25 * time.Millisecond
)

// reaped is what the kernel says of a child that has ended.
type reaped struct {
	status syscall.WaitStatus
	used   syscall.Rusage
}

// reap collects every child that has died.
func (k *keeper) reap() {
	var found bool
	for {
		var exit reaped
		pid, err := syscall.Wait4(-1, &exit.status, syscall.WNOHANG|syscall.WUNTRACED, &exit.used)
		if errors.Is(err, syscall.EINTR) {
			continue
		} else if pid <= 0 {
			break
		}
		found = true
		tree := k.leaders[pid]
		died := exit.status.Exited() || exit.status.Signaled()
		switch {
		case tree != nil && died:
			k.leaderExited(tree, exit)
		case tree != nil:
			tree.suspended = true
		case died:
			k.unknownChildExited(pid, exit)
		}
	}
	if found {
		k.checkEnding()
	}
}

// unknownChildExited handles the death of an orphan, or of a leader whose fork has not returned yet.
func (k *keeper) unknownChildExited(pid int, exit reaped) {
	if o := k.orphans.known[pid]; o != nil && o.task != nil && o.task.usage != nil {
		o.task.usage.AddReaped(&exit.used)
	}
	delete(k.orphans.known, pid)
	for tree := range k.forking {
		if tree.earlyExits == nil {
			tree.earlyExits = map[int]reaped{}
		}
		tree.earlyExits[pid] = exit
	}
}

// checkEnding stops the processes that leaders have left behind, and finishes the trees and the tasks that have no
// process left. While any is still ending, it arranges to be called again.
func (k *keeper) checkEnding() {
	alive := k.sweepOrphans()
	leaderless := k.leaderless
	k.leaderless = nil
	for _, tree := range leaderless {
		k.checkLeaderless(tree, alive)
	}
	k.ending = slices.DeleteFunc(k.ending, func(t *task) bool {
		hasProcesses := alive.unidentified || alive.tasks[t] || len(t.trees) > 0
		if hasProcesses && time.Since(t.finishedAt) < lingerLimit {
			return false
		}
		if t.leftovers.stopped {
			t.sandbox.output.lastLine = leftProcessesLine
		}
		go k.finish(t, t.sandbox)
		if t.young && !hasProcesses {
			k.admitAll(k.seats.Vacate(t))
		}
		return true
	})
	if len(k.ending)+len(k.leaderless) > 0 {
		k.checkEndingAfter(lingerPoll, &k.checkScheduled)
	}
}

// checkEndingAfter calls checkEnding after a delay, unless the flag says that such a call is scheduled already.
func (k *keeper) checkEndingAfter(delay time.Duration, scheduled *bool) {
	if *scheduled {
		return
	}
	*scheduled = true
	k.after(delay, func() {
		*scheduled = false
		k.checkEnding()
	})
}

func (k *keeper) checkLeaderless(tree *procTree, alive orphanOwners) {
	t := tree.task
	hasMembers := alive.trees[tree] || tree.hasGroup() || tree.hasEscaped()
	stuck := !tree.killedAt.IsZero() && time.Since(tree.killedAt) > lingerLimit
	if stuck || !hasMembers && !alive.unidentified {
		k.removeTree(tree)
		if tree == t.main {
			k.noteLeftoversEnded(t)
		}
	} else {
		k.leaderless = append(k.leaderless, tree)
	}
	if hasMembers && !tree.stopping() {
		if tree == t.main && tree.exit == 0 {
			k.checkLeftovers(t)
		} else {
			k.stopTreeByPolicy(tree)
		}
	}
	k.endPlainIfExited(t)
}

// endPlainIfExited ends a task without hooks or sidecars, once its main process has exited and the rest have had
// their grace.
func (k *keeper) endPlainIfExited(t *task) {
	if t.lifecycle != nil || !t.active() || t.main == nil || !t.main.exited() || t.mayAwaitLeftovers() {
		return
	}
	policy := t.stopPolicy()
	k.stopMainAndExecs(t, policy.signal, time.Now().Add(policy.grace))
	if !closed(t.main.gone) || slices.ContainsFunc(t.trees, (*procTree).stopping) {
		return
	}
	if t.stop == nil {
		t.ownExit = t.main.exitTime
	}
	t.exit = &t.main.exit
	k.beginEnding(t)
}
