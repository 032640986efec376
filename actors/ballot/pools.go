package ballot

import (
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
