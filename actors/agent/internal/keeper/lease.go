package keeper

import (
	"math"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
)

// leasePoll bounds each wait for a deadline, because Go's timers stand still while the machine is suspended.
const leasePoll = 250 * time.Millisecond

// lease is the node's permission to run leased tasks. Its times are on the clock of host.Uptime. It is not in the
// state file, so a new keeper has none.
type lease struct {
	// end is zero if there is no lease, and once its expiry has been acted on.
	end time.Duration
	// holders are the live tasks that need it, and how to stop each.
	holders map[*task]stopRequest
	// overdue are the tasks that ran when it expired, and when each must be dead. A renewal does not save them.
	overdue map[*task]time.Duration
	timer   *time.Timer
}

// renew first acts on an expiry that the timer has yet to notice, since a renewal must not undo that.
func (k *keeper) renew(until time.Duration) {
	k.enforceLease()
	k.lease.end = max(until, 1)
	k.enforceLease()
}

// checkLeaseOf is called before a fork, since the lease may have expired during the wait for a fork thread. It reports
// whether the task is leased.
func (k *keeper) checkLeaseOf(t *task) bool {
	_, leased := k.lease.holders[t]
	if leased {
		k.enforceLease()
	}
	return leased
}

// setOnExpiry records whether a live task needs the lease. One that does is stopped if there is none.
func (k *keeper) setOnExpiry(t *task, onExpiry *wire.Stop) {
	if _, leased := k.lease.holders[t]; !t.active() || !leased && onExpiry == nil {
		return
	}
	k.enforceLease()
	if onExpiry == nil || !t.active() {
		delete(k.lease.holders, t)
	} else {
		k.lease.holders[t] = *stopOf(onExpiry)
		if k.lease.end == 0 {
			k.expire(t, host.Uptime())
			k.enforceLease()
		}
	}
	for _, tree := range t.trees {
		k.updateDeathSignal(tree)
	}
}

// enforceLease does what is due, and sets the timer for what is not.
func (k *keeper) enforceLease() {
	l := &k.lease
	now := host.Uptime()
	if end := l.end; end != 0 && end <= now {
		l.end = 0
		if len(l.holders) > 0 {
			k.log.Warn("the lease has run out; stopping the tasks that hold it", "tasks", len(l.holders))
		}
		for t := range l.holders {
			k.expire(t, end)
		}
	}
	wait := leasePoll
	if l.end != 0 {
		wait = min(wait, l.end-now)
	}
	for t, deadline := range l.overdue {
		if deadline > now {
			wait = min(wait, deadline-now)
			continue
		}
		delete(l.overdue, t)
		k.killTask(t, "its lease ran out")
	}
	switch {
	case l.end == 0 && len(l.overdue) == 0:
	case l.timer == nil:
		l.timer = k.after(wait, k.enforceLease)
	default:
		l.timer.Reset(wait)
	}
}

// expire stops a holder, with its grace counted from a given time. If the task is being stopped already, that request
// stands, but its grace cannot outlast this one.
func (k *keeper) expire(t *task, from time.Duration) {
	s := k.lease.holders[t]
	k.stop(t, &s)
	if !t.active() {
		return
	}
	deadline := from + min(s.grace, math.MaxInt64-from)
	if earlier, ok := k.lease.overdue[t]; !ok || deadline < earlier {
		k.lease.overdue[t] = deadline
	}
}

// updateDeathSignal has the kernel kill a tree's process group if the keeper dies, for as long as its task is leased
// or overdue. Nobody else would stop it in time.
func (k *keeper) updateDeathSignal(tree *procTree) {
	_, leased := k.lease.holders[tree.task]
	_, overdue := k.lease.overdue[tree.task]
	wanted := leased || overdue
	switch {
	case wanted && tree.cancelDeathSignal == nil && tree.pid != 0 && tree.hasGroup():
		var err error
		if tree.cancelDeathSignal, err = host.KillGroupOnDeath(tree.pid); err != nil {
			k.log.Warn("a leased task would outlive the keeper", "task", tree.task.key.ID, "error", err)
		}
	case !wanted && tree.cancelDeathSignal != nil:
		tree.cancelDeathSignal()
		tree.cancelDeathSignal = nil
	}
}
