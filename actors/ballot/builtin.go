package ballot

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/registrar/registry"
)

// rule is the logic of one of Troupe's own voters.
type rule interface {
	// reset comes first, and again after any gap in the updates. Every service is then polled again.
	reset(c *kit.Context, snapshot *registry.Snapshot)
	// vote puts the service on the rule's wait list if it holds back any task.
	vote(snapshot *registry.Snapshot, ballot *plumbing.Ballot) *plumbing.Votes
	// update wakes the services whose wait a commit may have ended. The snapshot may be ahead of that commit.
	update(c *kit.Context, snapshot *registry.Snapshot, effects *plumbing.Effects)
}

// grantingRule is a rule that grants tasks something, and takes it back if they are not placed.
type grantingRule interface {
	release(c *kit.Context, snapshot *registry.Snapshot, tasks []uint64)
}

func builtin(name string, registry registrar.Client, newRule func() rule) voterSpec {
	return voterSpec{name, func() kit.Actor { return &builtinVoter{registry: registry, rule: newRule()} }}
}

// builtinVoter is the actor that runs a rule.
type builtinVoter struct {
	registry registrar.Client
	feed     *registrar.Feed
	rule     rule
}

func (v *builtinVoter) Start(c *kit.Context) { v.feed = v.registry.Subscribe(c, v) }

func (v *builtinVoter) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Changes:
		v.feed.Deliver(c, message)
	case *plumbing.Ballot:
		c.Respond(v.rule.vote(v.registry.Snapshot(), message))
	case *plumbing.Release:
		if granting, ok := v.rule.(grantingRule); ok {
			granting.release(c, v.registry.Snapshot(), message.Tasks)
		}
	}
}

func (v *builtinVoter) Rebuild(c *kit.Context, snapshot *registry.Snapshot) {
	v.rule.reset(c, snapshot)
	c.SendAs(c.Self(), c.Parent(), &plumbing.Reconsider{All: true})
}

func (v *builtinVoter) Update(c *kit.Context, changes *plumbing.Changes) {
	v.rule.update(c, v.registry.Snapshot(), changes.Effects)
}

// waitList holds the services that a voter has told to wait, each with whatever the voter needs to end the wait.
type waitList[T any] map[uint64]T

// wake takes those of the services that are listed off the list, and has the ballot poll them again.
func (w waitList[T]) wake(c *kit.Context, services []uint64) {
	var woken []uint64
	for _, service := range services {
		if _, listed := w[service]; listed {
			delete(w, service)
			woken = append(woken, service)
		}
	}
	if len(woken) > 0 {
		c.SendAs(c.Self(), c.Parent(), &plumbing.Reconsider{Services: woken})
	}
}

// wakeIf wakes the services whose wait is over.
func (w waitList[T]) wakeIf(c *kit.Context, over func(service uint64, detail T) bool) {
	var services []uint64
	for service, detail := range w {
		if over(service, detail) {
			services = append(services, service)
		}
	}
	slices.Sort(services)
	w.wake(c, services)
}

func (w waitList[T]) services() []uint64 { return slices.Sorted(maps.Keys(w)) }

// changedIn returns the services on the list that a commit has changed or deleted.
func (w waitList[T]) changedIn(effects *plumbing.Effects) (changed []uint64) {
	for _, service := range slices.Concat(effects.Put.Services, effects.Deleted.Services) {
		if _, listed := w[service.Id]; listed {
			changed = append(changed, service.Id)
		}
	}
	return changed
}

var (
	yes = &plumbing.Vote{Verdict: plumbing.Verdict_VERDICT_YES}
	// taskGone is the vote on a task that has gone since the ballot was sent. It would never give a grant back.
	taskGone = wait("it is no longer waiting")
)

func wait(reason string) *plumbing.Vote {
	return &plumbing.Vote{Verdict: plumbing.Verdict_VERDICT_WAIT, Reason: reason}
}

func unanimous(ballot *plumbing.Ballot, vote *plumbing.Vote) *plumbing.Votes {
	return &plumbing.Votes{Votes: slices.Repeat([]*plumbing.Vote{vote}, len(ballot.Tasks))}
}

// waitWhere says wait to the tasks that are held, and yes to the others.
func waitWhere(ballot *plumbing.Ballot, reason string, held func(int, *messages.Task) bool) *plumbing.Votes {
	votes, notYet := unanimous(ballot, yes), wait(reason)
	for i, task := range ballot.Tasks {
		if held(i, task) {
			votes.Votes[i] = notYet
		}
	}
	return votes
}
