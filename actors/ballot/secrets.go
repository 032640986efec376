package ballot

import (
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/seal"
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

func (s *secrets) Start(c *kit.Context) { s.feed = s.registry.Follow(c, s) }

func (s *secrets) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *messages.Changes:
		s.feed.Deliver(c, message)
	case *messages.Ballot:
		vote := yes
		if reason := s.hindrance(message.Service); reason != "" {
			vote, s.blocked[message.Service] = wait(reason), true
		}
		c.Respond(unanimous(len(message.Tasks), vote))
	}
}

func (s *secrets) hindrance(service uint64) string {
	snapshot := s.registry.Snapshot()
	spec := snapshot.Spec(snapshot.Service(service))
	if reason := snapshot.MissingSecrets(spec); reason != "" {
		return reason
	}
	for _, name := range spec.GetTemplate().SecretNames() {
		if _, err := s.key.Open(snapshot.Secret(spec.Namespace, name)); err != nil {
			return fmt.Sprintf("the leader cannot read secret %s, as %v: give it the cluster's secrets.key, or set the secret again", name, err)
		}
	}
	return ""
}

func (s *secrets) Rebuild(c *kit.Context, _ *registry.Snapshot) {
	s.blocked = make(map[uint64]bool)
	c.SendAs(c.Self(), c.Parent(), &messages.Reconsider{All: true})
}

func (s *secrets) Update(c *kit.Context, changes *messages.Changes) {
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
		c.SendAs(c.Self(), c.Parent(), &messages.Reconsider{Services: freed})
	}
}
