package keeper

import (
	"errors"
	"slices"
	"syscall"

	"github.com/troupe/troupe/actors/agent/process/internal/host"
	"github.com/troupe/troupe/actors/agent/process/internal/wire"
)

var errNotRunning = errors.New("the task is not running")

// aide is a process of a task that a goroutine waits for: a hook, a sidecar, the main process of a
// task that has those, or the command of an exec. It leads a group, which is killed when it exits.
type aide struct {
	task *task
	pid  int
	// done is closed once exit is set.
	done chan struct{}
	exit syscall.WaitStatus
	// reaped holds the children that died, unclaimed, while it was starting.
	reaped   map[int]syscall.WaitStatus
	untether func()
}

func (a *aide) exited() bool { return closed(a.done) }

func closed(event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	default:
		return false
	}
}

// startAide waits for a forker, and is called without the lock.
func (k *keeper) startAide(t *task, command *wire.Command, files wire.Stdio, terminal bool) (*aide, error) {
	if len(command.GetArgv()) == 0 {
		return nil, errNoCommand
	}
	a, result := &aide{task: t, done: make(chan struct{})}, make(chan error)
	k.locked(func() {
		k.errands = append(k.errands, func() { result <- k.forkAide(a, command, files, terminal) })
		k.queued.Signal()
	})
	if err := <-result; err != nil {
		return nil, cannotStart(command.Argv, err)
	}
	return a, nil
}

func (k *keeper) forkAide(a *aide, command *wire.Command, files wire.Stdio, terminal bool) error {
	var (
		t      = a.task
		h      *habitat
		leased bool
	)
	k.locked(func() {
		if _, leased = k.lease.holders[t]; leased {
			k.enforceLease()
		}
		if t.habitat != nil && t.active() && !t.ensemble.wasKilled() {
			h, a.reaped, k.unborn[a] = t.habitat, map[int]syscall.WaitStatus{}, struct{}{}
		}
	})
	if h == nil {
		return errNotRunning
	}
	attr := host.NewGroup(leased)
	if terminal {
		attr.Setpgid, attr.Setsid, attr.Setctty = false, true, true
		if h.credential != nil {
			_ = syscall.Fchown(files[0], int(h.credential.Uid), -1) // it is needed only to open the terminal again
		}
	}
	pid, err := h.fork(command, files, attr)
	k.locked(func() {
		delete(k.unborn, a)
		exit, early := a.reaped[pid]
		if a.pid, a.reaped = pid, nil; err != nil {
			return
		}
		k.aides[pid], t.aides = a, append(t.aides, a)
		switch {
		case early:
			k.aideExited(a, exit)
		case !t.active():
			a.signal(syscall.SIGKILL)
		case leased:
			var problem error
			if a.untether, problem = host.Tether(pid); problem != nil {
				k.log.Warn("a process of a leased task would outlive the keeper", "task", t.key.ID, "error", problem)
			}
		}
	})
	return err
}

// signal needs the lock, under which the aide cannot be reaped and its number used again.
func (a *aide) signal(signal syscall.Signal) {
	if !a.exited() {
		signalGroup(a.pid, signal)
	}
}

func (k *keeper) aideExited(a *aide, exit syscall.WaitStatus) {
	_ = syscall.Kill(-a.pid, syscall.SIGKILL) // usually there is nobody left
	if a.untether != nil {
		a.untether()
	}
	delete(k.aides, a.pid)
	a.task.aides = slices.DeleteFunc(a.task.aides, func(other *aide) bool { return other == a })
	a.exit = exit
	close(a.done)
}
