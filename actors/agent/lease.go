package agent

import (
	"context"
	"maps"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
)

const (
	renewalsPerLease = 5
	// slowestRenewal is the pace until the lease's length is known, and for long leases.
	slowestRenewal = time.Second
)

// lease is the node's one lease, which all its leased tasks share. The driver enforces it. It is
// counted from when it was asked for, so however late the answer, it ends before the leader thinks.
type lease struct {
	length time.Duration
	// until is the end that the driver has been given, in that instance of it.
	until    time.Time
	instance string
	asked    map[uint64]time.Time
	timer    *kit.Pending
}

func (r *record) leased() bool { return r.revision.GetSpec().GetTemplate().GetLeased() }

// holdsLease reports whether a task that starts now would outlive the next renewal.
func (t *tasks) holdsLease(c *kit.Context) bool {
	return t.lease.instance == t.Driver.Instance() && t.lease.until.Sub(c.Now()) > t.lease.length/renewalsPerLease
}

// keepLease renews the lease from now on, for as long as a task needs it.
func (t *tasks) keepLease(c *kit.Context) {
	l := &t.lease
	if l.timer.Waiting() {
		return
	}
	if l.asked == nil {
		l.asked = make(map[uint64]time.Time)
	}
	now, request := c.Now(), c.Random()
	maps.DeleteFunc(l.asked, func(_ uint64, at time.Time) bool { return now.Sub(at) > max(l.length, time.Minute) })
	l.asked[request] = now
	c.Send(t.Link, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_Lease{Lease: &plumbing.Lease{Request: request}}})

	pause := slowestRenewal / renewalsPerLease
	if l.length > 0 {
		pause = min(l.length/renewalsPerLease, slowestRenewal)
	}
	l.timer = c.After(pause, func() {
		for _, r := range t.records.Values() {
			if r.leased() && !r.ended() && !r.dismissed {
				t.keepLease(c)
				return
			}
		}
	})
}

func (t *tasks) renew(c *kit.Context, granted *plumbing.Lease) {
	leaser, able := t.Driver.(driver.Leaser)
	askedAt, ours := t.lease.asked[granted.Request]
	if !able || !ours {
		return
	}
	delete(t.lease.asked, granted.Request)
	t.lease.length = time.Duration(granted.Nanos)
	until, instance := askedAt.Add(t.lease.length), t.Driver.Instance()
	c.Do("renew", driverTimeout, func(ctx context.Context) error { return leaser.Renew(ctx, until) }, func(err error) {
		if err != nil {
			c.Log().Warn("cannot renew the lease", "error", err)
			return
		}
		held := t.holdsLease(c)
		t.lease.until, t.lease.instance = until, instance
		if !held {
			t.advanceAll(c)
			t.flush(c)
		}
	})
}
