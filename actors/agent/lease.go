package agent

import (
	"cmp"
	"context"
	"maps"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
)

const (
	renewalsPerLease = 5
	// slowestRenewal is the longest interval between renewals. It also stands in for a length that is not known yet.
	slowestRenewal = time.Second
)

// lease is the node's one lease, which all its leased tasks share. The driver enforces it. It is counted from when it
// was requested, so however late the answer, it ends before the leader thinks.
type lease struct {
	length time.Duration
	// until is the end that the driver has been given, in that instance of it.
	until    time.Time
	instance string
	// requests has the time of each that is unanswered.
	requests map[uint64]time.Time
	timer    *kit.Pending
}

func (r *record) leased() bool { return r.template().GetLeased() }

func (r *record) needsLease() bool { return r.leased() && !r.ended() && !r.unassigned }

// holdsLease reports whether a task that starts now would outlive the next renewal.
func (t *tasks) holdsLease(c *kit.Context) bool {
	return t.lease.instance == t.Driver.Instance() && t.lease.until.Sub(c.Now()) > t.lease.length/renewalsPerLease
}

// requestLease asks the leader for the lease, and again at intervals for as long as a task needs it.
func (t *tasks) requestLease(c *kit.Context) {
	l := &t.lease
	if l.timer.Waiting() {
		return
	}
	now, request := c.Now(), &plumbing.Lease{Request: c.Random()}
	maps.DeleteFunc(l.requests, func(_ uint64, at time.Time) bool { return now.Sub(at) > max(l.length, time.Minute) })
	l.requests[request.Request] = now
	c.Send(t.Link, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_Lease{Lease: request}})
	l.timer = c.After(min(cmp.Or(l.length, slowestRenewal)/renewalsPerLease, slowestRenewal), func() {
		if t.anyRecord((*record).needsLease) {
			t.requestLease(c)
		}
	})
}

// renewLease passes a lease that the leader has granted on to the driver, and starts the tasks that waited for it.
func (t *tasks) renewLease(c *kit.Context, granted *plumbing.Lease) {
	leaser, able := t.Driver.(driver.Leaser)
	requested, ours := t.lease.requests[granted.Request]
	if !able || !ours {
		return
	}
	delete(t.lease.requests, granted.Request)
	t.lease.length = time.Duration(granted.Nanos)
	until, instance := requested.Add(t.lease.length), t.Driver.Instance()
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
