package ballot

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/registrar/registry"
)

// restore is the voter that holds back tasks with volumes or claims until the nodes have said what became of
// those since the backup that was restored.
type restore struct {
	registry registrar.Client
	feed     *registrar.Feed
	// blocked holds the services that were told to wait, and restoring is how the registry stood then.
	blocked   map[uint64]bool
	restoring bool
}

func (r *restore) Start(c *kit.Context) { r.feed = r.registry.Subscribe(c, r) }

func (r *restore) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Changes:
		r.feed.Deliver(c, message)
	case *plumbing.Ballot:
		c.Respond(r.vote(message))
	}
}

func (r *restore) vote(ballot *plumbing.Ballot) *plumbing.Votes {
	snapshot := r.registry.Snapshot()
	votes := unanimous(len(ballot.Tasks), yes)
	service := snapshot.ServiceView(ballot.Service)
	if service == nil {
		return votes
	}
	for i, reason := range service.RestoreHolds(ballot.Tasks) {
		if reason != "" {
			votes.Votes[i] = wait(reason)
			r.blocked[ballot.Service] = true
			r.restoring = r.restoring || snapshot.Meta().GetRestoring()
		}
	}
	return votes
}

func (r *restore) Rebuild(c *kit.Context, _ *registry.Snapshot) {
	r.blocked, r.restoring = make(map[uint64]bool), false
	c.SendAs(c.Self(), c.Parent(), &plumbing.Reconsider{All: true})
}

func (r *restore) Update(c *kit.Context, changes *plumbing.Changes) {
	if len(r.blocked) == 0 {
		return
	}
	put, deleted := changes.Effects.Put, changes.Effects.Deleted
	ended := r.restoring && !r.registry.Snapshot().Meta().GetRestoring()
	if ended || len(put.Providers)+len(deleted.Providers)+len(put.Services)+len(deleted.Services) > 0 {
		c.SendAs(c.Self(), c.Parent(), &plumbing.Reconsider{Services: slices.Sorted(maps.Keys(r.blocked))})
		clear(r.blocked)
		r.restoring = false
	}
}
