package keeper

import (
	"errors"
	"slices"
	"syscall"
	"time"
)

const (
	// lingerLimit is how long the report of an end waits for processes that were killed to die.
	// Only one that is stuck in the kernel, or runs as another user, takes that long.
	lingerLimit = 2 * time.Second
	// lingerCheck is how often to look at processes that are ending: not every death is signalled to the keeper.
	lingerCheck = 25 * time.Millisecond
	// leftBehindLine explains the end of a program that has put itself in the background.
	leftBehindLine = "troupe: the command exited, so the processes that it left in the background were stopped\n"
)

// reap collects every child that has died.
func (k *keeper) reap() {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WUNTRACED, nil)
		if errors.Is(err, syscall.EINTR) {
			continue
		} else if pid <= 0 {
			break
		}
		f := k.leaders[pid]
		switch died := status.Exited() || status.Signaled(); {
		case f != nil && died:
			k.leaderExited(f, status)
		case f != nil:
			f.suspended = true
		case died:
			k.reapedStranger(pid, status)
		}
	}
	k.settle()
}

// reapedStranger follows the death of a stray, or of a leader whose forker has yet to say so.
func (k *keeper) reapedStranger(pid int, exit syscall.WaitStatus) {
	delete(k.strays.known, pid)
	for f := range k.unborn {
		if f.reaped == nil {
			f.reaped = map[int]syscall.WaitStatus{}
		}
		f.reaped[pid] = exit
	}
}

// settle stops what leaders have left behind, and finishes the families and the tasks that have no process left.
func (k *keeper) settle() {
	left := k.sweepStrays()
	leaderless := k.leaderless
	k.leaderless = nil
	for _, f := range leaderless {
		k.settleFamily(f, left)
	}
	k.ending = slices.DeleteFunc(k.ending, func(t *task) bool {
		waits := left.unidentified || left.tasks[t] || len(t.families) > 0
		if waits && time.Since(t.exited) < lingerLimit {
			return false
		}
		if t.leftBehind {
			t.output.lastLine = leftBehindLine
		}
		go k.finish(t, t.output, t.habitat)
		return true
	})
	if len(k.ending)+len(k.leaderless) > 0 && !k.recheck {
		k.recheck = true
		time.AfterFunc(lingerCheck, func() {
			k.locked(func() {
				k.recheck = false
				k.settle()
			})
		})
	}
}

func (k *keeper) settleFamily(f *family, left leftovers) {
	t := f.task
	remains := left.families[f] || f.hasGroup() || f.hasEscaped()
	stuck := !f.killed.IsZero() && time.Since(f.killed) > lingerLimit
	if stuck || !remains && !left.unidentified {
		k.retire(f)
	} else {
		k.leaderless = append(k.leaderless, f)
	}
	if remains && !f.stopping() {
		if f == t.main && f.exit == 0 && t.stop == nil {
			t.leftBehind = true
		}
		policy := t.stopPolicy()
		k.stopFamily(f, policy.signal, time.Now().Add(policy.grace))
	}
	k.windDown(t)
}

// windDown ends a task without hooks or sidecars whose main process has exited, once the rest have had their grace.
func (k *keeper) windDown(t *task) {
	if t.ensemble != nil || !t.active() || t.main == nil || !t.main.exited() {
		return
	}
	policy := t.stopPolicy()
	k.stopProcesses(t, policy.signal, time.Now().Add(policy.grace))
	if !closed(t.main.gone) || slices.ContainsFunc(t.families, (*family).stopping) {
		return
	}
	if t.stop == nil {
		t.ending = t.main.ending
	}
	k.wrapUp(t, t.main.exit)
}
