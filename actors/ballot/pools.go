package ballot

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler"
)

// pools grants each task a value from every pool that it claims.
type pools struct {
	registry registrar.Client
	feed     *registrar.Feed
	granter  *scheduler.Granter
	// waiting holds, for each pool, the services that were told to wait for it, and for how many values.
	waiting map[string]map[uint64]uint64
	// queues holds, for a pool, the first gang that waits for it.
	queues map[string]*queue
}

func (p *pools) Start(c *kit.Context) { p.feed = p.registry.Subscribe(c, p) }

func (p *pools) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Changes:
		p.feed.Deliver(c, message)
	case *plumbing.Ballot:
		c.Respond(p.vote(message))
	case *plumbing.Release:
		for _, task := range message.Tasks {
			p.granter.Release(task)
			p.overtakerGone(task)
		}
		p.wake(c)
	}
}

func (p *pools) vote(ballot *plumbing.Ballot) *plumbing.Votes {
	snapshot := p.registry.Snapshot()
	service, votes := snapshot.ServiceView(ballot.Service), unanimous(len(ballot.Tasks), yes)
	if service == nil || len(service.Spec.Template.Claims) == 0 && service.All.Unplaced == service.Current.Unplaced {
		return votes
	}
	if service.Spec.Gang && len(ballot.Tasks) > 0 {
		service = service.ForTask(ballot.Tasks[0])
		// Granting some and taking them back would only wake the gang again.
		for _, task := range ballot.Tasks {
			p.granter.Release(task.Id)
		}
		if pool, need := p.granter.Shortage(snapshot, service); pool != "" {
			p.enqueue(snapshot, pool, service)
			return unanimous(len(ballot.Tasks), p.await(pool, service.Id, need, scheduler.WhyExhausted(snapshot, pool, need)))
		}
	}
	if pool, gang := p.keptFrom(snapshot, service); gang != nil {
		reason := fmt.Sprintf("pool %s is kept for %s, a gang that needs %d of its values at once and has waited longer", pool, gang.Name, gang.Slots)
		return unanimous(len(ballot.Tasks), p.await(pool, service.Id, 1, reason))
	}

	var notYet *plumbing.Vote
	for i, task := range ballot.Tasks {
		// A task that has gone since the ballot was sent would never give its grants back.
		task = snapshot.Task(task.Service, task.Slot, task.Id)
		if task == nil || !task.Placeable() {
			votes.Votes[i] = wait("it is no longer waiting")
			continue
		}
		grants, exhausted := p.granter.Grant(snapshot, task.Id, service.ForTask(task).Claims(task))
		if exhausted == "" {
			votes.Votes[i] = &plumbing.Vote{Verdict: plumbing.Verdict_VERDICT_YES, Grants: grants}
			p.overtake(snapshot, service, task.Id)
			continue
		}
		if notYet == nil {
			notYet = p.await(exhausted, service.Id, 1, scheduler.WhyExhausted(snapshot, exhausted, 1))
		}
		votes.Votes[i] = notYet
	}
	return votes
}

func (p *pools) await(pool string, service, need uint64, reason string) *plumbing.Vote {
	if p.waiting[pool] == nil {
		p.waiting[pool] = make(map[uint64]uint64)
	}
	p.waiting[pool][service] = need
	return wait(reason)
}

// Rebuild forgets the provisional grants. One that is still on its way may now be given out again,
// and then the registry stores whichever comes first and sends the other task back.
func (p *pools) Rebuild(c *kit.Context, _ *registry.Snapshot) {
	p.granter, p.waiting, p.queues = scheduler.NewGranter(), make(map[string]map[uint64]uint64), make(map[string]*queue)
	c.SendAs(c.Self(), c.Parent(), &plumbing.Reconsider{All: true})
}

func (p *pools) Update(c *kit.Context, changes *plumbing.Changes) {
	effects := changes.Effects
	if p.granter.Holders() > 0 {
		for _, tasks := range [][]*messages.Task{effects.Put.Tasks, effects.Deleted.Tasks} {
			for _, task := range tasks {
				if task.State != messages.TaskState_TASK_STATE_NEW {
					p.granter.Release(task.Id)
				}
			}
		}
	}
	p.followQueues(effects)
	// A gang that has changed may need fewer values, or none.
	if len(effects.Put.Services) > 0 {
		p.reconsider(c, func(_ string, service, need uint64) bool {
			return need > 1 && slices.ContainsFunc(effects.Put.Services, func(s *plumbing.Service) bool { return s.Id == service })
		})
	}
	for _, service := range effects.Deleted.Services {
		for _, waiting := range p.waiting {
			delete(waiting, service.Id)
		}
	}
	// A pool that changed may be exhausted still, but the reason has other numbers now.
	for _, providers := range [][]*plumbing.Provider{effects.Put.Providers, effects.Deleted.Providers} {
		if slices.ContainsFunc(providers, func(provider *plumbing.Provider) bool { return provider.GetNode() == nil }) {
			p.reconsider(c, func(string, uint64, uint64) bool { return true })
		}
	}
	p.wake(c)
}

func (p *pools) wake(c *kit.Context) {
	snapshot := p.registry.Snapshot()
	p.reconsider(c, func(pool string, service, need uint64) bool {
		if p.granter.Free(snapshot, pool) < need {
			return false
		}
		return p.keeper(snapshot, pool, snapshot.Service(service)) == nil
	})
}

func (p *pools) reconsider(c *kit.Context, worthwhile func(pool string, service, need uint64) bool) {
	var services []uint64
	for pool, waiting := range p.waiting {
		for service, need := range waiting {
			if worthwhile(pool, service, need) {
				services = append(services, service)
				delete(waiting, service)
			}
		}
		if len(waiting) == 0 {
			delete(p.waiting, pool)
		}
	}
	if len(services) > 0 {
		slices.Sort(services)
		c.SendAs(c.Self(), c.Parent(), &plumbing.Reconsider{Services: slices.Compact(services)})
	}
}
