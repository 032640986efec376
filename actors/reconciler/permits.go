package reconciler

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler"
)

const (
	// A pass that creates more than largePass tasks waits for one of maxPermits.
	largePass, maxPermits = 256, 4
	// permitLife ends a permit whose pass was never stored, and permitWait a wait that was never answered.
	permitLife = time.Second
	permitWait = 2 * time.Minute
)

// permits keeps a thousand large services from queueing all their tasks at the registrar at once, where
// every placement and report would wait behind them. They are granted by priority.
type permits struct {
	handle *registry.Handle
	// granted holds the expiry of each service's permit.
	granted  map[uint64]*kit.Pending
	waiting  scheduler.Queue[permitRequest]
	arrivals uint64
}

type permitRequest struct {
	permit *plumbing.CreatePermit
	sender *actor.PID
}

func newPermits(handle *registry.Handle) permits {
	return permits{handle: handle, granted: make(map[uint64]*kit.Pending), waiting: scheduler.NewQueue[permitRequest]()}
}

func (p *permits) request(c *kit.Context, permit *plumbing.CreatePermit) {
	p.arrivals++
	rank := scheduler.Rank{Priority: p.handle.Snapshot().SpecOf(permit.Service).GetPriority(), Sequence: p.arrivals}
	p.waiting.Push(rank, permitRequest{permit, c.Sender()})
	p.grant(c)
}

func (p *permits) grant(c *kit.Context) {
	for p.waiting.Len() > 0 && len(p.granted) < maxPermits {
		next, _ := p.waiting.Pop()
		service := next.permit.Service
		// A pass for a service that has changed since has been given up, or will be refused, so it does not count.
		if p.handle.Snapshot().Service(service).GetGeneration() == next.permit.Generation {
			p.granted[service].Cancel()
			p.granted[service] = c.After(permitLife, func() { p.release(c, service) })
		}
		c.Send(next.sender, next.permit)
	}
}

func (p *permits) release(c *kit.Context, service uint64) {
	if expiry, held := p.granted[service]; held {
		expiry.Cancel()
		delete(p.granted, service)
		p.grant(c)
	}
}
