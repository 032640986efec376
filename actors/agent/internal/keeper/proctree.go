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

// procTree is a process that the keeper started for a task, called its leader, with all its descendants. The leader is
// the task's main process, a hook, a sidecar or the command of an exec. When the leader exits, the rest are stopped,
// but see leftovers.go.
type procTree struct {
	task *task
	role
	// tag is inherited by every member: see host.WithTag.
	tag uint64
	// pid is the leader's, and the ID of its process group. It is zero until the leader has started.
	pid int
	// start is the host.Process.Start of a main process, once that has been read.
	start     uint64
	startedAt time.Time
	// The leader runs before the keeper learns its PID. earlyExits has the unknown children that were reaped
	// meanwhile, one of which may be the leader, and pendingSignals has the signals that could not be sent yet.
	earlyExits     map[int]reaped
	pendingSignals []syscall.Signal
	// cancelDeathSignal is set while the process group would be killed if the keeper died.
	cancelDeathSignal func()

	// leaderDone is closed once exit and exitTime are set, and gone once no member is left.
	leaderDone, gone chan struct{}
	exit             syscall.WaitStatus
	exitTime         exitTime
	// suspended is set once a signal was seen to suspend the leader.
	suspended bool
	// groupEmpty is set once the process group was seen empty, after which its ID may be reused.
	groupEmpty bool

	// deadline is zero until the tree is being stopped. Then killTimer kills it at that time, and sets killedAt.
	deadline, killedAt time.Time
	killTimer          *time.Timer
	// escaped maps the PID of each member that was outside the process group when it was signalled to its start.
	escaped map[int]uint64
}

// role says what a tree's leader is. The zero value is a hook or a sidecar.
type role struct{ isMain, isExec, hasTerminal bool }

func (p *procTree) exited() bool { return closed(p.leaderDone) }

func (p *procTree) stopping() bool { return !p.deadline.IsZero() }

// exitError describes how the leader ended, or is nil if it succeeded.
func (p *procTree) exitError() error {
	if code, text := describeExit(p.exit); code != 0 {
		return errors.New(text)
	}
	return nil
}

// newTree is called before the fork, so that no process can turn up with a tag that is unknown.
func (k *keeper) newTree(t *task) *procTree {
	tree := &procTree{task: t, leaderDone: make(chan struct{}), gone: make(chan struct{})}
	for tree.tag == 0 || k.trees[tree.tag] != nil {
		k.lastTag++
		tree.tag = tagPrefix(k.instance) | uint64(k.lastTag)
	}
	k.trees[tree.tag] = tree
	k.forking[tree] = struct{}{}
	t.trees = append(t.trees, tree)
	return tree
}

// leaderStarted is called after a successful fork. It catches up with what happened during the fork.
func (k *keeper) leaderStarted(tree *procTree, leader host.Process) {
	delete(k.forking, tree)
	tree.pid, tree.start = leader.PID, leader.Start
	tree.startedAt = time.Now()
	k.leaders[tree.pid] = tree
	if meter := tree.task.usage; meter != nil && tree.isMain {
		meter.Sample(tree.pid)
	}
	if exit, ok := tree.earlyExits[tree.pid]; ok {
		k.leaderExited(tree, exit)
	}
	tree.earlyExits = nil
	if len(tree.pendingSignals) > 0 {
		k.signalTree(tree, tree.pendingSignals...)
	}
	k.updateDeathSignal(tree)
}

// startTree starts a process in a task's sandbox. It waits for a fork thread, so it is called without the lock.
func (k *keeper) startTree(t *task, command *wire.Command, stdio host.Stdio, as role) (tree *procTree, err error) {
	if len(command.GetArgv()) == 0 {
		return nil, errNoCommand
	}
	finished := make(chan struct{})
	k.locked(func() {
		k.forkJobs = append(k.forkJobs, func() {
			tree, err = k.forkTree(t, command, stdio, as)
			close(finished)
		})
		k.queued.Signal()
	})
	<-finished
	if err != nil {
		return nil, cannotStart(command.Argv, err)
	}
	return tree, nil
}

func (k *keeper) forkTree(t *task, command *wire.Command, stdio host.Stdio, as role) (*procTree, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	leased := k.checkLeaseOf(t)
	if t.sandbox == nil || !t.active() || t.lifecycle.wasKilled() {
		return nil, errNotRunning
	}
	box := t.sandbox
	tree := k.newTree(t)
	tree.role = as

	k.mu.Unlock()
	attr := host.NewGroup(leased)
	if as.hasTerminal {
		attr.Setpgid, attr.Setsid, attr.Setctty = false, true, true
		if box.credential != nil {
			_ = stdio[0].Chown(int(box.credential.Uid), -1) // only a process that opens the terminal again needs it
		}
	}
	pid, err := box.fork(command, stdio, attr, tree.tag)
	leader := host.Process{PID: pid}
	if err == nil && as.isMain {
		leader.Start = host.StartOf(pid)
	}
	k.mu.Lock()

	if err != nil {
		k.removeTree(tree)
		k.endPlainIfExited(t) // it may have been waiting only for this tree
		k.checkEnding()
		return nil, err
	}
	k.leaderStarted(tree, leader)
	if as.isMain {
		t.main = tree
		k.record(t.record())
	}
	if tree.exited() {
		k.checkEnding()
	}
	return tree, nil
}

// stopTree signals every member once, and kills what is left at the deadline. A later call can only bring the
// deadline forward. Processes that the members start after the signal, as they clean up, do not get it.
func (k *keeper) stopTree(tree *procTree, signal syscall.Signal, deadline time.Time) {
	switch {
	case closed(tree.gone), tree.stopping() && !deadline.Before(tree.deadline):
		return
	case tree.stopping():
		tree.killTimer.Stop()
	case tree.hasTerminal:
		// An interactive shell ignores TERM.
		k.signalTree(tree, signal, syscall.SIGHUP, syscall.SIGCONT)
	default:
		// A suspended process could not act on the signal.
		k.signalTree(tree, signal, syscall.SIGCONT)
	}
	tree.deadline = deadline
	tree.killTimer = k.after(time.Until(deadline), func() { k.killTree(tree) })
}

// stopTreeByPolicy stops a tree with the signal and the grace of its task.
func (k *keeper) stopTreeByPolicy(tree *procTree) {
	policy := tree.task.stopPolicy()
	k.stopTree(tree, policy.signal, time.Now().Add(policy.grace))
}

func (k *keeper) killTree(tree *procTree) {
	if closed(tree.gone) || !tree.killedAt.IsZero() {
		return
	}
	tree.killedAt = time.Now()
	k.stopTree(tree, syscall.SIGKILL, tree.killedAt)
	k.signalTree(tree, syscall.SIGKILL)
	if !tree.isExec || tree.exited() {
		return
	}
	// An exec that cannot be killed is taken for dead, so that it does not keep its task from ending.
	k.after(lingerLimit, func() {
		if tree.pid != 0 && !tree.exited() {
			k.leaderExited(tree, reaped{status: syscall.WaitStatus(syscall.SIGKILL)})
			k.checkEnding()
		}
	})
}

func (k *keeper) signalTree(tree *procTree, signals ...syscall.Signal) {
	if tree.pid == 0 {
		tree.pendingSignals = append(tree.pendingSignals, signals...)
		return
	}
	// The members are listed first, while each still has its parent.
	members := k.members(tree)
	hasGroup := tree.hasGroup()
	send := func(target int) {
		for _, signal := range signals {
			_ = syscall.Kill(target, signal) // it may have ended
		}
	}
	if hasGroup {
		send(-tree.pid)
	}
	for _, p := range members {
		// The group is read again, because the member may have left it since it was listed.
		if group, err := syscall.Getpgid(p.PID); err != nil || hasGroup && group == tree.pid {
			continue
		}
		if tree.escaped == nil {
			tree.escaped = map[int]uint64{}
		}
		tree.escaped[p.PID] = p.Start
		send(p.PID)
	}
}

// hasGroup reports whether the leader's process group can still be signalled.
func (p *procTree) hasGroup() bool {
	if p.exited() && !p.groupEmpty {
		p.groupEmpty = syscall.Kill(-p.pid, 0) != nil
	}
	return !p.groupEmpty
}

// hasEscaped reports whether any member that was seen outside the process group still runs.
func (p *procTree) hasEscaped() bool {
	for pid, start := range p.escaped {
		if host.Alive(pid, start) {
			return true
		}
		delete(p.escaped, pid)
	}
	return false
}

// leaderExited must be followed by checkEnding, which looks for the other members.
func (k *keeper) leaderExited(tree *procTree, exit reaped) {
	delete(k.leaders, tree.pid)
	delete(k.orphans.known, tree.pid)
	tree.exit = exit.status
	if meter := tree.task.usage; meter != nil {
		meter.AddReaped(&exit.used)
		if tree.isMain {
			meter.Stop()
		}
	}
	tree.exitTime = k.exitTimeOf(tree)
	close(tree.leaderDone)
	k.leaderless = append(k.leaderless, tree)
}

// removeTree forgets a tree that did not start, has no member left, or has only members that cannot be killed.
func (k *keeper) removeTree(tree *procTree) {
	if tree.killTimer != nil {
		tree.killTimer.Stop()
	}
	if tree.cancelDeathSignal != nil {
		tree.cancelDeathSignal()
	}
	delete(k.forking, tree)
	delete(k.trees, tree.tag)
	tree.task.trees = slices.DeleteFunc(tree.task.trees, func(other *procTree) bool { return other == tree })
	close(tree.gone)
}
