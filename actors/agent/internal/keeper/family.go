package keeper

import (
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
)

var errNotRunning = errors.New("the task is not running")

// family is a process that the keeper started for a task, its leader, and all that descends from that. The leader is
// the task's main process, a hook, a sidecar or the command of an exec. When the leader exits the rest are stopped.
type family struct {
	task *task
	// tag is inherited by every member: see host.WithTag.
	tag uint64
	// pid is the leader's, and the number of its group. It is zero until the leader has started.
	pid              int
	isExec, terminal bool
	// reaped holds the children that died, unclaimed, while the leader was starting. One may be the leader.
	reaped map[int]syscall.WaitStatus
	// owed are the signals that were due while the leader was starting. It runs before its forker learns its PID.
	owed []syscall.Signal
	// untether is set while its group is to die with the keeper.
	untether func()

	// done is closed once exit and ending are set, and gone once no member is left.
	done, gone chan struct{}
	exit       syscall.WaitStatus
	ending     ending
	// began is when the leader started, and suspended is set once a signal was seen to stop it.
	began     time.Time
	suspended bool
	// groupEmpty is set once the number of the group may belong to somebody else.
	groupEmpty bool

	// deadline is zero until the family is being stopped. Then timer kills it at that time, and sets killed.
	deadline, killed time.Time
	timer            *time.Timer
	// escaped has the start of each member that was outside the group when it was signalled, by PID.
	escaped map[int]uint64
}

func (f *family) exited() bool { return closed(f.done) }

func (f *family) stopping() bool { return !f.deadline.IsZero() }

func closed(event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	default:
		return false
	}
}

// newFamily comes before the fork, so that no member can turn up with a tag that is unknown.
func (k *keeper) newFamily(t *task) *family {
	f := &family{task: t, done: make(chan struct{}), gone: make(chan struct{})}
	for f.tag == 0 || k.families[f.tag] != nil {
		k.lastTag++
		f.tag = tagPrefix(k.instance) | uint64(k.lastTag)
	}
	k.families[f.tag], k.unborn[f] = f, struct{}{}
	t.families = append(t.families, f)
	return f
}

// forked follows the fork of a leader. It reports false if that failed, which a PID of zero says.
func (k *keeper) forked(f *family, pid int) bool {
	delete(k.unborn, f)
	if pid == 0 {
		k.retire(f)
		return false
	}
	f.pid, f.began = pid, time.Now()
	k.leaders[pid] = f
	exit, early := f.reaped[pid]
	f.reaped = nil
	if early {
		k.leaderExited(f, exit)
	}
	if len(f.owed) > 0 {
		k.signal(f, f.owed...)
	}
	return true
}

// role says how a further process of a task differs from a hook or a sidecar.
type role struct{ isMain, isExec, terminal bool }

// startFamily starts a further process of a task. It waits for a forker, and is called without the lock.
func (k *keeper) startFamily(t *task, command *wire.Command, files wire.Stdio, as role) (f *family, err error) {
	if len(command.GetArgv()) == 0 {
		return nil, errNoCommand
	}
	finished := make(chan struct{})
	k.locked(func() {
		k.errands = append(k.errands, func() {
			f, err = k.forkFamily(t, command, files, as)
			close(finished)
		})
		k.queued.Signal()
	})
	<-finished
	if err != nil {
		return nil, cannotStart(command.Argv, err)
	}
	return f, nil
}

func (k *keeper) forkFamily(t *task, command *wire.Command, files wire.Stdio, as role) (*family, error) {
	var (
		f      *family
		h      *habitat
		leased bool
	)
	k.locked(func() {
		_, leased = k.lease.holders[t]
		if leased {
			k.enforceLease()
		}
		if t.habitat != nil && t.active() && !t.ensemble.wasKilled() {
			h, f = t.habitat, k.newFamily(t)
			f.isExec, f.terminal = as.isExec, as.terminal
		}
	})
	if f == nil {
		return nil, errNotRunning
	}
	attr := host.NewGroup(leased)
	if as.terminal {
		attr.Setpgid, attr.Setsid, attr.Setctty = false, true, true
		if h.credential != nil {
			_ = syscall.Fchown(files[0], int(h.credential.Uid), -1) // it is needed only to open the terminal again
		}
	}
	pid, err := h.fork(command, files, attr, f.tag)
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.forked(f, pid) {
		k.windDown(t) // it may have waited only for this one
		k.settle()
		return nil, err
	}
	if as.isMain {
		t.main = f
	}
	if leased && !f.exited() {
		f.untether, err = host.Tether(pid)
		if err != nil {
			k.log.Warn("a process of a leased task would outlive the keeper", "task", t.key.ID, "error", err)
		}
	}
	if f.exited() {
		k.settle()
	}
	return f, nil
}

// stopFamily signals every member once, and kills what is left at the deadline. A later call can only bring the
// deadline forward. What the members start after the signal, as they clean up, does not get it.
func (k *keeper) stopFamily(f *family, signal syscall.Signal, deadline time.Time) {
	switch {
	case closed(f.gone), f.stopping() && !deadline.Before(f.deadline):
		return
	case f.stopping():
		f.timer.Stop()
	case f.terminal:
		// An interactive shell ignores TERM.
		k.signal(f, signal, syscall.SIGHUP, syscall.SIGCONT)
	default:
		// A suspended process could not act on the signal.
		k.signal(f, signal, syscall.SIGCONT)
	}
	f.deadline = deadline
	f.timer = time.AfterFunc(time.Until(deadline), func() { k.locked(func() { k.kill(f) }) })
}

func (k *keeper) kill(f *family) {
	if closed(f.gone) || !f.killed.IsZero() {
		return
	}
	f.killed = time.Now()
	k.stopFamily(f, syscall.SIGKILL, f.killed)
	k.signal(f, syscall.SIGKILL)
	if f.isExec && !f.exited() {
		time.AfterFunc(lingerLimit, func() { k.locked(func() { k.giveUp(f) }) })
	}
}

// giveUp takes the command of an exec for dead, so that one which cannot be killed does not keep its task from ending.
func (k *keeper) giveUp(f *family) {
	if f.pid != 0 && !f.exited() {
		k.leaderExited(f, syscall.WaitStatus(syscall.SIGKILL))
		k.settle()
	}
}

// signal needs the lock, under which the leader cannot be reaped and its number used again.
func (k *keeper) signal(f *family, signals ...syscall.Signal) {
	if f.pid == 0 {
		f.owed = append(f.owed, signals...)
		return
	}
	// The members are found first, while each still has its parent.
	members := k.members(f)
	hasGroup := f.hasGroup()
	send := func(target int) {
		for _, signal := range signals {
			_ = syscall.Kill(target, signal) // it may have ended
		}
	}
	if hasGroup {
		send(-f.pid)
	}
	for _, p := range members {
		// The group is read again, for a member that has left it since it was found.
		if group, err := syscall.Getpgid(p.PID); err != nil || hasGroup && group == f.pid {
			continue
		}
		if f.escaped == nil {
			f.escaped = map[int]uint64{}
		}
		f.escaped[p.PID] = p.Start
		send(p.PID)
	}
}

// hasGroup reports whether the leader's group can still be signalled.
func (f *family) hasGroup() bool {
	if f.exited() && !f.groupEmpty {
		f.groupEmpty = syscall.Kill(-f.pid, 0) != nil
	}
	return !f.groupEmpty
}

// hasEscaped reports whether any member that was seen outside the group still runs.
func (f *family) hasEscaped() bool {
	for pid, start := range f.escaped {
		if host.Alive(pid, start) {
			return true
		}
		delete(f.escaped, pid)
	}
	return false
}

// leaderExited is to be followed by settle, which looks for the other members.
func (k *keeper) leaderExited(f *family, exit syscall.WaitStatus) {
	delete(k.leaders, f.pid)
	delete(k.strays.known, f.pid)
	f.exit, f.ending = exit, k.endingOf(f, exit)
	close(f.done)
	k.leaderless = append(k.leaderless, f)
}

// retire lets go of a family that has no member left, or only some that will not die.
func (k *keeper) retire(f *family) {
	if f.timer != nil {
		f.timer.Stop()
	}
	if f.untether != nil {
		f.untether()
	}
	delete(k.families, f.tag)
	f.task.families = slices.DeleteFunc(f.task.families, func(other *family) bool { return other == f })
	close(f.gone)
}
