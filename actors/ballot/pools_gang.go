package ballot

import (
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/place"
)

// reservation keeps a stream of single tasks from starving a gang of a pool's values, as the broker does for room on
// nodes. It applies only while the gang would have enough but for the jobs' tasks that have overtaken it. So nobody
// waits for a gang that is itself waiting for someone else.
type reservation struct {
	gang       uint64
	overtakers map[uint64]bool
}

// reserve makes a gang the first to wait for a pool, unless one of at least its priority already is.
func (p *pools) reserve(snapshot *registry.Snapshot, pool string, gang *registry.ServiceView) {
	if gang.Slots > snapshot.Pool(pool).GetPool().Size() {
		return
	}
	if r := p.reserved[pool]; r == nil || snapshot.SpecOf(r.gang).GetPriority() < gang.Spec.Priority {
		p.reserved[pool] = &reservation{gang: gang.Id, overtakers: make(map[uint64]bool)}
	}
}

// reservedAgainst returns the gang for whose sake a service gets nothing of a pool, or nil.
func (p *pools) reservedAgainst(snapshot *registry.Snapshot, pool string, service uint64) *registry.ServiceView {
	r := p.reserved[pool]
	if r == nil || r.gang == service || snapshot.Service(service) == nil {
		return nil
	}
	gang := snapshot.ServiceView(r.gang)
	if gang == nil || !place.Yields(snapshot.SpecOf(service), gang.Spec) {
		return nil
	}
	// If enough is free, the gang has been woken, and whatever holds it up now is not this pool.
	if free := p.granter.Free(snapshot, pool); free >= gang.Slots || free+uint64(len(r.overtakers)) < gang.Slots {
		return nil
	}
	return gang
}

// noteGrant counts a task that was granted values as an overtaker. If it is the gang's own, the reservation ends.
func (p *pools) noteGrant(snapshot *registry.Snapshot, service *registry.ServiceView, task uint64) {
	for _, pool := range service.Spec.Template.Claims {
		switch r := p.reserved[pool]; {
		case r == nil:
		case r.gang == service.Id:
			delete(p.reserved, pool)
		case place.Yields(service.Spec, snapshot.SpecOf(r.gang)):
			r.overtakers[task] = true
		}
	}
}

func (p *pools) forgetOvertaker(task uint64) {
	for _, r := range p.reserved {
		delete(r.overtakers, task)
	}
}

// updateReservations forgets the overtakers that have given their values back, and the gangs that wait no more.
func (p *pools) updateReservations(snapshot *registry.Snapshot, effects *plumbing.Effects) {
	if len(p.reserved) == 0 {
		return
	}
	for _, task := range effects.Put.Tasks {
		if task.Ended() {
			p.forgetOvertaker(task.Id)
		}
	}
	for _, task := range effects.Deleted.Tasks {
		p.forgetOvertaker(task.Id)
	}
	maps.DeleteFunc(p.reserved, func(pool string, r *reservation) bool {
		gang := snapshot.ServiceView(r.gang)
		return gang == nil || gang.All.Unplaced == gang.All.HeldUnplaced ||
			!slices.Contains(gang.Spec.Template.Claims, pool)
	})
}
