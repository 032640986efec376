package ballot

import (
	"github.com/tidwall/btree"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/explain"
	"github.com/troupe/troupe/scheduler/place"
)

// ports grants services their published ports, and holds their tasks back until they have them.
//
// A port is the service's and not a task's, so it is stored with the service, whether or not that has tasks to vote
// on. Of two services that wait for one port, the older gets it.
type ports struct {
	registry registrar.Client
	// waiting has the reason that each service was given.
	waiting waitList[string]
	// unsettled holds the services whose ports may not be as their specs say. The value is true while a change to
	// them is being stored.
	unsettled btree.Map[uint64, bool]
	pause     *kit.Pending
}

func (p *ports) reset(c *kit.Context, snapshot *registry.Snapshot) {
	p.waiting = waitList[string]{}
	for service := range snapshot.Services() {
		p.track(snapshot, service)
	}
	p.grant(c)
}

func (p *ports) vote(snapshot *registry.Snapshot, ballot *plumbing.Ballot) *plumbing.Votes {
	reason, firstOnly := explain.Ports(snapshot, snapshot.Service(ballot.Service))
	if reason == "" {
		return unanimous(ballot, yes)
	}
	p.waiting[ballot.Service] = reason
	service := snapshot.ServiceView(ballot.Service)
	return waitWhere(ballot, reason, func(_ int, task *messages.Task) bool {
		return (!firstOnly || !task.Replacement) && !service.ContinuesEarlierIteration(task)
	})
}

func (p *ports) update(c *kit.Context, snapshot *registry.Snapshot, effects *plumbing.Effects) {
	concerned := false
	for _, service := range effects.Put.Services {
		tracked := p.track(snapshot, service)
		concerned = concerned || tracked || p.waiting[service.Id] != ""
	}
	for _, service := range effects.Deleted.Services {
		delete(p.waiting, service.Id)
	}
	if concerned {
		p.grant(c)
	}
}

// track marks a service as unsettled if it has published ports or asks for any. It reports whether it is unsettled.
func (p *ports) track(snapshot *registry.Snapshot, service *plumbing.Service) bool {
	_, known := p.unsettled.Get(service.Id)
	if !known && (len(service.Published) > 0 || snapshot.Spec(service).GetTemplate().Publishes()) {
		p.unsettled.Set(service.Id, false)
		return true
	}
	return known
}

// grant proposes what can be granted, and wakes the services whose reason to wait has changed.
func (p *ports) grant(c *kit.Context) {
	snapshot := p.registry.Snapshot()
	ids, storing := p.unsettled.KeyValues()
	for i, id := range ids {
		if storing[i] {
			continue
		}
		change, refused := place.PublishPorts(snapshot, snapshot.Service(id))
		if change != nil {
			p.store(c, change)
		} else if refused == nil {
			p.unsettled.Delete(id)
		}
	}
	p.waiting.wakeIf(c, func(id uint64, given string) bool {
		reason, _ := explain.Ports(snapshot, snapshot.Service(id))
		return reason != given
	})
}

// store submits a change, and grants again afterwards, once for all the outcomes of a batch. A port may have been
// freed by then, or have gone to another service first.
func (p *ports) store(c *kit.Context, change *plumbing.Publish) {
	p.unsettled.Set(change.Service, true)
	operation := &plumbing.Operation{Kind: &plumbing.Operation_Publish{Publish: change}}
	p.registry.Submit(c, operation, func(*plumbing.Outcome) {
		p.unsettled.Set(change.Service, false)
		if !p.pause.Waiting() {
			p.pause = c.After(refusalPause, func() { p.grant(c) })
		}
	})
}
