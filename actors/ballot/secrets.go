package ballot

import (
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/seal"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/registrar/registry"
)

// Secrets returns the voter that holds a task back until its secrets exist, and the key opens them.
func Secrets(registry registrar.Client, key *seal.Key) Voter {
	return Voter{"secrets", func() kit.Actor { return &secrets{registry: registry, key: key, blocked: map[uint64]bool{}} }}
}

type secrets struct {
	registry registrar.Client
	key      *seal.Key
	feed     *registrar.Feed
	// blocked holds the services that were told to wait.
	blocked map[uint64]bool
}

func (s *secrets) Start(c *kit.Context) { s.feed = s.registry.Subscribe(c, s) }

func (s *secrets) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Changes:
		s.feed.Deliver(c, message)
	case *plumbing.Ballot:
		c.Respond(s.vote(message))
	}
}

func (s *secrets) vote(ballot *plumbing.Ballot) *plumbing.Votes {
	snapshot, votes := s.registry.Snapshot(), unanimous(len(ballot.Tasks), yes)
	for i, task := range ballot.Tasks {
		if i > 0 && task.Revision == ballot.Tasks[i-1].Revision {
			votes.Votes[i] = votes.Votes[i-1]
		} else if reason := s.hindrance(snapshot, snapshot.Revision(ballot.Service, task.Revision)); reason != "" {
			votes.Votes[i], s.blocked[ballot.Service] = wait(reason), true
		}
	}
	return votes
}

func (s *secrets) hindrance(snapshot *registry.Snapshot, revision *messages.Revision) string {
	template := revision.GetSpec().GetTemplate()
	names := template.SecretNames()
	if len(names) == 0 {
		return ""
	}
	if reason := snapshot.MissingSecrets(revision.Spec); reason != "" {
		return reason
	}
	shapes := make(map[string]*plumbing.SecretShape)
	for _, name := range names {
		value, err := s.key.Open(snapshot.SecretFor(revision, name))
		if err != nil {
			return fmt.Sprintf("the leader cannot read secret %s, as %v: give it the cluster's secrets.key, or set the secret again", name, err)
		}
		shapes[name] = plumbing.ShapeOf(value)
	}
	// The registry refuses such a value, unless it was stored without its shape.
	if err := validate.SecretVariables(template, func(name string) *plumbing.SecretShape { return shapes[name] }); err != nil {
		return err.Error()
	}
	return ""
}

func (s *secrets) Rebuild(c *kit.Context, _ *registry.Snapshot) {
	s.blocked = make(map[uint64]bool)
	c.SendAs(c.Self(), c.Parent(), &plumbing.Reconsider{All: true})
}

func (s *secrets) Update(c *kit.Context, changes *plumbing.Changes) {
	if len(s.blocked) == 0 {
		return
	}
	var freed []uint64
	if len(changes.Effects.Put.Secrets) > 0 {
		freed = slices.Sorted(maps.Keys(s.blocked))
		clear(s.blocked)
	}
	for _, service := range slices.Concat(changes.Effects.Put.Services, changes.Effects.Deleted.Services) {
		if s.blocked[service.Id] {
			delete(s.blocked, service.Id)
			freed = append(freed, service.Id)
		}
	}
	if len(freed) > 0 {
		c.SendAs(c.Self(), c.Parent(), &plumbing.Reconsider{Services: freed})
	}
}
