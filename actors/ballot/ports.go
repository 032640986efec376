package ballot

import (
	"maps"
	"slices"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler"
)

// ports grants services their published ports, and holds their tasks back until they have them.
//
// A port is the service's and not a task's, so it is stored with the service, whether or not that has
// tasks to vote on. Of two services that wait for one port, the older gets it.
type ports struct {
	registry registrar.Client
	feed     *registrar.Feed
	// wanting holds the services whose ports may not be as their specs say, and whether a change is
	// with the registrar.
	wanting btree.Map[uint64, bool]
	// blocked holds the services that were told to wait, and why.
	blocked map[uint64]string
	pause   *kit.Pending
}

func (p *ports) Start(c *kit.Context) { p.feed = p.registry.Subscribe(c, p) }

func (p *ports) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Changes:
		p.feed.Deliver(c, message)
	case *plumbing.Ballot:
		c.Respond(p.vote(message))
	}
}

func (p *ports) vote(ballot *plumbing.Ballot) *plumbing.Votes {
	votes := unanimous(len(ballot.Tasks), yes)
	snapshot := p.registry.Snapshot()
	reason, firstOnly := scheduler.AwaitsPorts(snapshot, snapshot.Service(ballot.Service))
	if reason == "" {
		return votes
	}
	p.blocked[ballot.Service] = reason
	notYet := wait(reason)
	service := snapshot.ServiceView(ballot.Service)
	for i, task := range ballot.Tasks {
		if (!firstOnly || !task.Replacement) && !service.ContinuesEarlierIteration(task) {
			votes.Votes[i] = notYet
		}
	}
	return votes
}

func (p *ports) Rebuild(c *kit.Context, snapshot *registry.Snapshot) {
	p.blocked = make(map[uint64]string)
	for service := range snapshot.Services() {
		p.note(snapshot, service)
	}
	p.grant(c)
	c.SendAs(c.Self(), c.Parent(), &plumbing.Reconsider{All: true})
}

func (p *ports) Update(c *kit.Context, changes *plumbing.Changes) {
	snapshot, concerned := p.registry.Snapshot(), false
	for _, service := range changes.Effects.Put.Services {
		_, storing := p.wanting.Get(service.Id)
		concerned = p.note(snapshot, service) || concerned || storing || p.blocked[service.Id] != ""
	}
	for _, service := range changes.Effects.Deleted.Services {
		delete(p.blocked, service.Id)
	}
	if concerned {
		p.grant(c)
	}
}

// note reports whether a service has anything to do with published ports.
func (p *ports) note(snapshot *registry.Snapshot, service *plumbing.Service) bool {
	if len(service.Published) == 0 && !snapshot.Spec(service).GetTemplate().Publishes() {
		return false
	}
	if _, known := p.wanting.Get(service.Id); !known {
		p.wanting.Set(service.Id, false)
	}
	return true
}

// grant proposes what can be granted, and wakes the services whose reason to wait has changed.
func (p *ports) grant(c *kit.Context) {
	snapshot := p.registry.Snapshot()
	ids, storing := p.wanting.KeyValues()
	for i, id := range ids {
		if storing[i] {
			continue
		}
		switch change, obstacle := scheduler.Publish(snapshot, snapshot.Service(id)); {
		case change != nil:
			p.store(c, change)
		case obstacle == "":
			p.wanting.Delete(id)
		}
	}

	woken := &plumbing.Reconsider{}
	for _, id := range slices.Sorted(maps.Keys(p.blocked)) {
		if reason, _ := scheduler.AwaitsPorts(snapshot, snapshot.Service(id)); reason != p.blocked[id] {
			delete(p.blocked, id)
			woken.Services = append(woken.Services, id)
		}
	}
	if len(woken.Services) > 0 {
		c.SendAs(c.Self(), c.Parent(), woken)
	}
}

// store looks again afterwards, once for all the outcomes of a batch: a port may have been freed, or
// have gone to another service first.
func (p *ports) store(c *kit.Context, change *plumbing.Publish) {
	p.wanting.Set(change.Service, true)
	p.registry.Submit(c, &plumbing.Operation{Kind: &plumbing.Operation_Publish{Publish: change}}, func(*plumbing.Outcome) {
		p.wanting.Set(change.Service, false)
		if !p.pause.Waiting() {
			p.pause = c.After(refusalPause, func() { p.grant(c) })
		}
	})
}
