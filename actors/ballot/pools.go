package ballot

import (
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/explain"
	"github.com/troupe/troupe/scheduler/place"
)

// pools grants each task a value from every pool that it claims.
type pools struct {
	granter *place.Granter
	// waiting has, for each service, how many values it needs of each pool that it waits for.
	waiting waitList[map[string]uint64]
	// reserved is by pool.
	reserved map[string]*reservation
}

// reset forgets the provisional grants. One that is still on its way may now be given out again. The registry then
// stores whichever comes first, and the other task is sent back.
func (p *pools) reset(*kit.Context, *registry.Snapshot) {
	p.granter = place.NewGranter()
	p.waiting = waitList[map[string]uint64]{}
	p.reserved = make(map[string]*reservation)
}

func (p *pools) vote(snapshot *registry.Snapshot, ballot *plumbing.Ballot) *plumbing.Votes {
	service, votes := snapshot.ServiceView(ballot.Service), unanimous(ballot, yes)
	if service == nil || len(service.Spec.Template.Claims) == 0 && service.All.Unplaced == service.Current.Unplaced {
		return votes
	}
	if service.Spec.Gang && len(ballot.Tasks) > 0 {
		// A gang is checked as a whole. Granting some of its tasks and taking that back would only wake it again.
		service = service.ForTask(ballot.Tasks[0])
		for _, task := range ballot.Tasks {
			p.granter.Release(task.Id)
		}
		if pool, need := p.granter.Shortage(service); pool != "" {
			p.reserve(snapshot, pool, service)
			return unanimous(ballot, p.await(pool, service.Id, need, explain.PoolExhausted(snapshot, pool, need)))
		}
	}
	for _, pool := range service.Spec.Template.Claims {
		if gang := p.reservedAgainst(snapshot, pool, service.Id); gang != nil {
			return unanimous(ballot, p.await(pool, service.Id, 1, explain.PoolReserved(pool, gang)))
		}
	}

	var notYet *plumbing.Vote
	for i, task := range ballot.Tasks {
		task = snapshot.Task(task.Service, task.Slot, task.Id)
		if task == nil || !task.Placeable() {
			votes.Votes[i] = taskGone
			continue
		}
		grants, exhausted := p.granter.Grant(snapshot, task.Id, service.ForTask(task).Claims(task))
		if exhausted == "" {
			votes.Votes[i] = &plumbing.Vote{Verdict: plumbing.Verdict_VERDICT_YES, Grants: grants}
			p.noteGrant(snapshot, service, task.Id)
			continue
		}
		if notYet == nil {
			notYet = p.await(exhausted, service.Id, 1, explain.PoolExhausted(snapshot, exhausted, 1))
		}
		votes.Votes[i] = notYet
	}
	return votes
}

func (p *pools) await(pool string, service, need uint64, reason string) *plumbing.Vote {
	if p.waiting[service] == nil {
		p.waiting[service] = make(map[string]uint64)
	}
	p.waiting[service][pool] = need
	return wait(reason)
}

func (p *pools) release(c *kit.Context, snapshot *registry.Snapshot, tasks []uint64) {
	for _, task := range tasks {
		p.granter.Release(task)
		p.forgetOvertaker(task)
	}
	p.wake(c, snapshot, nil)
}

func (p *pools) update(c *kit.Context, snapshot *registry.Snapshot, effects *plumbing.Effects) {
	if p.granter.Holders() > 0 {
		for _, task := range slices.Concat(effects.Put.Tasks, effects.Deleted.Tasks) {
			if task.State != messages.TaskState_TASK_STATE_NEW {
				p.granter.Release(task.Id)
			}
		}
	}
	p.updateReservations(snapshot, effects)
	for _, service := range effects.Deleted.Services {
		delete(p.waiting, service.Id)
	}
	// A pool that changed may be exhausted still, but the reason has other numbers now.
	isPool := func(provider *plumbing.Provider) bool { return provider.GetNode() == nil }
	if slices.ContainsFunc(effects.Put.Providers, isPool) || slices.ContainsFunc(effects.Deleted.Providers, isPool) {
		p.waiting.wake(c, p.waiting.services())
	} else if len(p.waiting) > 0 {
		p.wake(c, snapshot, p.waiting.changedIn(effects))
	}
}

// wake wakes the services for which a pool has enough. It also wakes a gang that has changed, since that may need
// fewer values now, or none.
func (p *pools) wake(c *kit.Context, snapshot *registry.Snapshot, changed []uint64) {
	p.waiting.wakeIf(c, func(id uint64, needs map[string]uint64) bool {
		for pool, need := range needs {
			available := p.granter.Free(snapshot, pool) >= need && p.reservedAgainst(snapshot, pool, id) == nil
			if available || need > 1 && slices.Contains(changed, id) {
				return true
			}
		}
		return false
	})
}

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
