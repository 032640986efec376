package keeper

import (
	"math"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
)

// leaseCheck bounds each wait for a deadline, because Go's timers stand still during suspend.
const leaseCheck = 250 * time.Millisecond

// lease is the node's permission to run leased tasks. Its times are on the clock of host.Uptime. It
// is not written down, so a new keeper has none.
type lease struct {
	// end is zero if there is no lease, and once its expiry has been acted on.
	end time.Duration
	// holders are the live tasks that need it, and how to stop each.
	holders map[*task]stop
	// overdue are the tasks that outlived it, and when each must be dead. Nothing puts that off.
	overdue map[*task]time.Duration
	timer   *time.Timer
}

func newLease() lease {
	return lease{holders: map[*task]stop{}, overdue: map[*task]time.Duration{}}
}

// renew first acts on an expiry that the timer has yet to notice, which it must not undo.
func (k *keeper) renew(until time.Duration) {
	k.enforceLease()
	k.lease.end = max(until, 1)
	k.enforceLease()
}

// setOnExpiry says whether a live task needs the lease. One that does is stopped if there is none.
func (k *keeper) setOnExpiry(t *task, onExpiry *wire.Stop) {
	if _, held := k.lease.holders[t]; !t.active() || !held && onExpiry == nil {
		return
	}
	k.enforceLease()
	if onExpiry == nil || !t.active() {
		delete(k.lease.holders, t)
	} else if k.lease.holders[t] = *stopOf(onExpiry); k.lease.end == 0 {
		k.expire(t, host.Uptime())
		k.enforceLease()
	}
	k.tether(t)
}

// enforceLease does what is due, and sets the timer for what is not.
func (k *keeper) enforceLease() {
	l, now := &k.lease, host.Uptime()
	if end := l.end; end != 0 && end <= now {
		l.end = 0
		if len(l.holders) > 0 {
			k.log.Warn("the lease has run out; stopping the tasks that hold it", "tasks", len(l.holders))
		}
		for t := range l.holders {
			k.expire(t, end)
		}
	}
	wait := leaseCheck
	if l.end != 0 {
		wait = min(wait, l.end-now)
	}
	for t, deadline := range l.overdue {
		if deadline > now {
			wait = min(wait, deadline-now)
			continue
		}
		delete(l.overdue, t)
		if t.active() {
			k.killTask(t, "its lease ran out")
		}
	}
	switch {
	case l.end == 0 && len(l.overdue) == 0:
	case l.timer == nil:
		l.timer = time.AfterFunc(wait, func() { k.locked(k.enforceLease) })
	default:
		l.timer.Reset(wait)
	}
}

// expire stops a holder, with its grace counted from a given time. An earlier request to stop it
// stands, but for a longer grace.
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

// tether makes a task die with the keeper for as long as it holds the lease, or has outlived it:
// nobody else would stop it.
func (k *keeper) tether(t *task) {
	_, holds := k.lease.holders[t]
	_, overdue := k.lease.overdue[t]
	switch wanted := holds || overdue; {
	case wanted && t.untether == nil && t.pid != 0:
		var err error
		if t.untether, err = host.Tether(t.pid); err != nil {
			k.log.Warn("a leased task would outlive the keeper", "task", t.key.ID, "error", err)
		}
	case !wanted && t.untether != nil:
		t.untether()
		t.untether = nil
	}
}

// dropLease follows the end of a task.
func (k *keeper) dropLease(t *task) {
	delete(k.lease.holders, t)
	delete(k.lease.overdue, t)
	k.tether(t)
}
