package ballot

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler"
)

// after holds back a slot's first task until what its service comes after is healthy or has succeeded.
type after struct {
	registry registrar.Client
	feed     *registrar.Feed
	// blocked holds the services that were told to wait.
	blocked    map[uint64]bool
	dependents scheduler.Dependents
}

func (a *after) Start(c *kit.Context) { a.feed = a.registry.Subscribe(c, a) }

func (a *after) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Changes:
		a.feed.Deliver(c, message)
	case *plumbing.Ballot:
		c.Respond(a.vote(message))
	}
}

func (a *after) vote(ballot *plumbing.Ballot) *plumbing.Votes {
	votes := unanimous(len(ballot.Tasks), yes)
	service := a.registry.Snapshot().ServiceView(ballot.Service)
	if service == nil {
		return votes
	}
	if reason, _ := service.Blocker(); reason != "" {
		a.blocked[service.Id] = true
		a.dependents.Set(service.Id, service.Spec)
		notYet := wait(reason)
		for i, task := range ballot.Tasks {
			if !task.Replacement {
				votes.Votes[i] = notYet
			}
		}
	}
	return votes
}

func (a *after) Rebuild(c *kit.Context, _ *registry.Snapshot) {
	a.blocked, a.dependents = make(map[uint64]bool), scheduler.Dependents{}
	c.SendAs(c.Self(), c.Parent(), &plumbing.Reconsider{All: true})
}

func (a *after) Update(c *kit.Context, changes *plumbing.Changes) {
	if len(a.blocked) == 0 {
		return
	}
	snapshot := a.registry.Snapshot()
	var freed []uint64
	free := func(service uint64) {
		delete(a.blocked, service)
		a.dependents.Set(service, nil)
		freed = append(freed, service)
	}
	for _, service := range slices.Concat(changes.Effects.Put.Services, changes.Effects.Deleted.Services) {
		if a.blocked[service.Id] {
			free(service.Id)
		}
	}
	for _, id := range a.dependents.Affected(snapshot, changes.Effects) {
		if service := snapshot.ServiceView(id); service == nil {
			free(id)
		} else if reason, _ := service.Blocker(); reason == "" {
			free(id)
		}
	}
	if len(freed) > 0 {
		c.SendAs(c.Self(), c.Parent(), &plumbing.Reconsider{Services: freed})
	}
}
