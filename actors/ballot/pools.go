package ballot

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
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
	// waiting holds, for each exhausted pool, the services that were told to wait for it.
	waiting map[string]map[uint64]bool
}

func (p *pools) Start(c *kit.Context) { p.feed = p.registry.Follow(c, p) }

func (p *pools) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *messages.Changes:
		p.feed.Deliver(c, message)
	case *messages.Ballot:
		c.Respond(p.vote(message))
	case *messages.Release:
		for _, task := range message.Tasks {
			p.granter.Release(task)
		}
		p.wake(c)
	}
}

func (p *pools) vote(ballot *messages.Ballot) *messages.Votes {
	snapshot := p.registry.Snapshot()
	claims := snapshot.Spec(snapshot.Service(ballot.Service)).GetTemplate().GetClaims()
	votes := unanimous(len(ballot.Tasks), yes)
	if len(claims) == 0 {
		return votes
	}

	var notYet *messages.Vote
	for i, task := range ballot.Tasks {
		// A task that has gone since the ballot was sent would never give its grants back.
		if task = snapshot.Task(task.Service, task.Slot, task.Id); task == nil || !task.Placeable() {
			votes.Votes[i] = wait("it is no longer waiting")
			continue
		}
		grants, exhausted := p.granter.Grant(snapshot, task.Id, claims)
		if exhausted == "" {
			votes.Votes[i] = &messages.Vote{Verdict: messages.Verdict_VERDICT_YES, Grants: grants}
			continue
		}
		if notYet == nil {
			notYet = wait(scheduler.WhyExhausted(snapshot, exhausted))
			if p.waiting[exhausted] == nil {
				p.waiting[exhausted] = make(map[uint64]bool)
			}
			p.waiting[exhausted][ballot.Service] = true
		}
		votes.Votes[i] = notYet
	}
	return votes
}

// Rebuild forgets the provisional grants. One that is still on its way may now be given out again,
// and then the registry stores whichever comes first and sends the other task back.
func (p *pools) Rebuild(c *kit.Context, _ *registry.Snapshot) {
	p.granter, p.waiting = scheduler.NewGranter(), make(map[string]map[uint64]bool)
	c.SendAs(c.Self(), c.Parent(), &messages.Reconsider{All: true})
}

func (p *pools) Update(c *kit.Context, changes *messages.Changes) {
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
	for _, service := range effects.Deleted.Services {
		for _, waiting := range p.waiting {
			delete(waiting, service.Id)
		}
	}
	// A pool that changed may be exhausted still, but the reason has other numbers now.
	for _, providers := range [][]*messages.Provider{effects.Put.Providers, effects.Deleted.Providers} {
		if slices.ContainsFunc(providers, func(provider *messages.Provider) bool { return provider.GetNode() == nil }) {
			p.reconsider(c, func(string) bool { return true })
		}
	}
	p.wake(c)
}

func (p *pools) wake(c *kit.Context) {
	snapshot := p.registry.Snapshot()
	p.reconsider(c, func(pool string) bool { return p.granter.HasRoom(snapshot, pool) })
}

func (p *pools) reconsider(c *kit.Context, worthwhile func(pool string) bool) {
	var services []uint64
	for pool, waiting := range p.waiting {
		if worthwhile(pool) {
			services = slices.AppendSeq(services, maps.Keys(waiting))
			delete(p.waiting, pool)
		}
	}
	if len(services) > 0 {
		slices.Sort(services)
		c.SendAs(c.Self(), c.Parent(), &messages.Reconsider{Services: slices.Compact(services)})
	}
}
