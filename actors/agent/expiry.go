package agent

import (
	"context"
	"slices"
	"time"

	"github.com/tidwall/btree"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
)

// expiryRetry is the time between two looks at output that has expired, and whose tasks have yet to be let go.
const expiryRetry = 100 * time.Millisecond

// expiries holds what a server has said may be deleted. An agent that restarts forgets it, and is told again.
type expiries struct {
	// below has the bound on the IDs of tasks, by service.
	below btree.Map[uint64, uint64]
	// next is the call to the driver, or the timer, that leads to the next look.
	next *kit.Pending
	// listing is the call that finds out which output the driver has, or the timer to repeat it.
	listing *kit.Pending
}

// reportStoredOutput lets a server say what has expired while this node had no link to it.
func (t *tasks) reportStoredOutput(c *kit.Context) {
	keeper, able := t.Driver.(driver.OutputKeeper)
	if !able {
		return
	}
	// A task that no server knows any more may have written nothing yet.
	var services []uint64
	for _, r := range t.records.Scan {
		services = append(services, r.task.Service)
	}
	e := &t.expiries
	e.listing.Cancel()
	e.listing = kit.Go(c, "list output", driverTimeout, keeper.ServicesWithOutput, func(stored []uint64, err error) {
		if err != nil {
			c.Log().Warn("cannot list the output of tasks, and will try again", "error", err)
			e.listing = c.After(driverBackoff.Cap, func() { t.reportStoredOutput(c) })
			return
		}
		services = append(services, stored...)
		slices.Sort(services)
		if len(services) > 0 {
			report := &plumbing.StoredOutput{Services: slices.Compact(services)}
			c.Send(t.Link, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_StoredOutput{StoredOutput: report}})
		}
	})
}

func (t *tasks) noteExpiries(c *kit.Context, expired []*plumbing.OutputExpiry) {
	e := &t.expiries
	for _, expiry := range expired {
		known, _ := e.below.Get(expiry.Service)
		e.below.Set(expiry.Service, max(known, expiry.BelowTask))
	}
	if !e.next.Waiting() {
		t.expireOutput(c)
	}
}

// expireOutput has the driver delete expired output, a service at a time, once no task of it is left on the node.
func (t *tasks) expireOutput(c *kit.Context) {
	e := &t.expiries
	keeper, able := t.Driver.(driver.OutputKeeper)
	if !able || e.below.Len() == 0 {
		e.below.Clear()
		return
	}
	due := e.below.Copy()
	for _, r := range t.records.Scan {
		if below, _ := due.Get(r.task.Service); r.task.Id < below {
			due.Delete(r.task.Service)
		}
	}
	service, below, found := due.Min()
	if !found {
		e.next = c.After(expiryRetry, func() { t.expireOutput(c) })
		return
	}
	expire := func(ctx context.Context) error { return keeper.ExpireOutput(ctx, service, below) }
	e.next = c.Do("expire", driverTimeout, expire, func(err error) {
		if err != nil {
			c.Log().Warn("cannot delete output that has expired, and will try again", "error", err)
			e.next = c.After(driverBackoff.Cap, func() { t.expireOutput(c) })
			return
		}
		if latest, _ := e.below.Get(service); latest == below {
			e.below.Delete(service)
		}
		t.expireOutput(c)
	})
}
