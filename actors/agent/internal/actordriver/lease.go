package actordriver

import (
	"context"
	"time"
)

// Renew implements [driver.Leaser].
func (d *Driver) Renew(_ context.Context, until time.Time) error {
	// After a freeze, a renewal may get here before the timer of the lease that ran out.
	d.expire()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return nil
	}
	d.leaseEnd.Store(int64(until.Sub(d.origin)))
	if d.expiry == nil {
		d.expiry = time.AfterFunc(time.Until(until), d.expire)
	} else {
		d.expiry.Reset(time.Until(until))
	}
	return nil
}

func (d *Driver) now() time.Duration { return time.Since(d.origin) }

func (d *Driver) leaseExpired() bool { return d.now() >= time.Duration(d.leaseEnd.Load()) }

func (d *Driver) expire() {
	if end := time.Duration(d.leaseEnd.Load()); d.now() >= end {
		for _, t := range d.all() {
			t.expire(end)
		}
	}
}

// expire counts the grace from the lease's end, however late that is noticed, because the leader does.
func (t *task) expire(end time.Duration) {
	if stop := t.stopPolicy.Load().onExpiry; stop != nil {
		t.stop(*stop, end)
	}
}

// mayWork is asked before each message, since timers may be late: a process that was frozen wakes
// with its mailboxes full, and its actors may have been replaced.
func (t *task) mayWork() bool {
	if t.stopPolicy.Load().onExpiry == nil && t.deadline.Load() == never {
		return true
	}
	now := t.driver.now()
	if end := time.Duration(t.driver.leaseEnd.Load()); now >= end {
		t.expire(end)
	}
	return int64(now) < t.deadline.Load()
}
