package ballot

import (
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler"
)

// queue keeps a stream of single tasks from starving a gang of a pool's values, as the broker does for
// room. The pool is kept for the gang only while it would have enough but for the jobs' tasks that have
// overtaken it, so the others never wait for a gang that is itself waiting for someone else.
type queue struct {
	gang       uint64
	overtakers map[uint64]bool
}

// enqueue makes a gang the first to wait for a pool, unless one of at least its priority already is.
func (p *pools) enqueue(snapshot *registry.Snapshot, pool string, gang *registry.ServiceView) {
	if gang.Slots > snapshot.Pool(pool).GetPool().Size() {
		return
	}
	if first := p.queues[pool]; first == nil || snapshot.Spec(snapshot.Service(first.gang)).GetPriority() < gang.Spec.Priority {
		p.queues[pool] = &queue{gang: gang.Id, overtakers: make(map[uint64]bool)}
	}
}

// keeper returns the gang for whose sake a service gets nothing of a pool, or nil.
func (p *pools) keeper(snapshot *registry.Snapshot, pool string, service *plumbing.Service) *registry.ServiceView {
	first := p.queues[pool]
	if first == nil || service == nil || first.gang == service.Id {
		return nil
	}
	gang := snapshot.ServiceView(first.gang)
	if gang == nil || !scheduler.Yields(snapshot.Spec(service), gang.Spec) {
		return nil
	}
	// With enough free it has been woken, and whatever holds it up now is not this pool.
	if free := p.granter.Free(snapshot, pool); free >= gang.Slots || free+uint64(len(first.overtakers)) < gang.Slots {
		return nil
	}
	return gang
}

func (p *pools) keptFrom(snapshot *registry.Snapshot, service *registry.ServiceView) (pool string, gang *registry.ServiceView) {
	for _, claim := range service.Spec.Template.Claims {
		if gang := p.keeper(snapshot, claim, service.Service); gang != nil {
			return claim, gang
		}
	}
	return "", nil
}

// overtake notes a task that has been granted values. A gang that has is no longer waiting.
func (p *pools) overtake(snapshot *registry.Snapshot, service *registry.ServiceView, task uint64) {
	for _, claim := range service.Spec.Template.Claims {
		switch first := p.queues[claim]; {
		case first == nil:
		case first.gang == service.Id:
			delete(p.queues, claim)
		case scheduler.Yields(service.Spec, snapshot.Spec(snapshot.Service(first.gang))):
			first.overtakers[task] = true
		}
	}
}

func (p *pools) overtakerGone(task uint64) {
	for _, first := range p.queues {
		delete(first.overtakers, task)
	}
}

// followQueues forgets the overtakers that have given their values back, and gangs that wait no more.
func (p *pools) followQueues(effects *plumbing.Effects) {
	if len(p.queues) == 0 {
		return
	}
	for _, task := range effects.Put.Tasks {
		if task.Ended() {
			p.overtakerGone(task.Id)
		}
	}
	for _, task := range effects.Deleted.Tasks {
		p.overtakerGone(task.Id)
	}
	snapshot := p.registry.Snapshot()
	for pool, first := range p.queues {
		if gang := snapshot.ServiceView(first.gang); gang == nil || gang.All.Unplaced == gang.All.HeldUnplaced || !slices.Contains(gang.Spec.Template.Claims, pool) {
			delete(p.queues, pool)
		}
	}
}
