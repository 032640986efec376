package ballot

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/ballot/voter"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/registrar/registry"
)

// forever is for a voter that ignores its context, which is never called twice at once.
const forever = 1000 * time.Hour

// Custom returns a voter that puts ballots to a host's, and keeps track of its grants and its state.
func Custom(registry registrar.Client, host voter.Voter) Voter {
	return Voter{host.Name, func() kit.Actor { return &guest{host: host, registry: registry} }}
}

type guest struct {
	host     voter.Voter
	registry registrar.Client
	section  registrar.Client
	feed     *registrar.Feed

	// consents holds each task that has a yes and no node, or a grant and has not ended.
	consents btree.Map[uint64, consent]
	holders  btree.Map[string, int]
	// line has one ballot of a service at most, and is heard in order.
	line    []question
	hearing *hearing
	// waiting holds the services that were told to wait, each with its timer if it has one.
	waiting map[uint64]*kit.Pending
}

type consent struct {
	grant  string
	stored bool
}

type question struct {
	*plumbing.Ballot
	sender *actor.PID
}

func (g *guest) Start(c *kit.Context) {
	parent, name := g.registry.PID, plumbing.VoterSection(g.host.Name)
	g.section.PID = c.Spawn("registrar", func() kit.Actor { return registrar.Nested(parent, name) })
	g.waiting = make(map[uint64]*kit.Pending)
	g.feed = g.registry.Subscribe(c, g)
}

func (g *guest) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Changes:
		g.feed.Deliver(c, message)
	case *plumbing.Ballot:
		g.line = append(slices.DeleteFunc(g.line, func(q question) bool { return q.Service == message.Service }), question{message, c.Sender()})
		g.hearNext(c)
	case *plumbing.Release:
		freed := false
		for _, task := range message.Tasks {
			if held, _ := g.consents.Get(task); !held.stored {
				freed = g.drop(task) || freed
			}
		}
		if freed {
			g.wakeAll(c)
		}
	}
}

func (g *guest) Rebuild(c *kit.Context, snapshot *registry.Snapshot) {
	g.consents.Clear()
	g.holders.Clear()
	for service := range snapshot.Services() {
		for task := range snapshot.Tasks(service.Id, 0) {
			g.note(task)
		}
	}
	g.wakeAll(c)
	c.SendAs(c.Self(), c.Parent(), &plumbing.Reconsider{All: true})
}

func (g *guest) Update(c *kit.Context, changes *plumbing.Changes) {
	effects, section := changes.Effects, plumbing.VoterSection(g.host.Name)
	news := slices.ContainsFunc(effects.Sections, func(s *plumbing.SectionEffects) bool { return s.Name == section && !g.hearing.wrote(s.Effects) })
	for _, task := range effects.Put.Tasks {
		news = g.note(task) || news
	}
	for _, task := range effects.Deleted.Tasks {
		news = g.drop(task.Id) || news
	}
	if news {
		g.wakeAll(c)
	}
	for _, service := range slices.Concat(effects.Put.Services, effects.Deleted.Services) {
		g.wake(c, service.Id)
	}
}

// note takes in a stored task, and reports whether a grant has come back.
func (g *guest) note(task *messages.Task) (freed bool) {
	at := slices.IndexFunc(task.Grants, func(grant *messages.Grant) bool { return grant.Voter == g.host.Name })
	switch {
	case task.Live() && at >= 0:
		g.hold(task.Id, consent{grant: task.Grants[at].Value, stored: true})
	case task.Ended() || task.Node != 0:
		return g.drop(task.Id)
	}
	return false
}

func (g *guest) hold(task uint64, given consent) {
	g.drop(task)
	g.consents.Set(task, given)
	tally(&g.holders, given.grant, 1)
}

func (g *guest) drop(task uint64) (freed bool) {
	given, _ := g.consents.Delete(task)
	tally(&g.holders, given.grant, -1)
	return given.grant != ""
}

func tally(holders *btree.Map[string, int], grant string, change int) {
	if grant == "" {
		return
	}
	if held, _ := holders.Get(grant); held+change > 0 {
		holders.Set(grant, held+change)
	} else {
		holders.Delete(grant)
	}
}

func (g *guest) wakeAll(c *kit.Context) {
	if g.hearing != nil {
		g.hearing.overtaken = true
	}
	g.wake(c, slices.Sorted(maps.Keys(g.waiting))...)
}

func (g *guest) wake(c *kit.Context, services ...uint64) {
	woken := &plumbing.Reconsider{}
	for _, service := range services {
		if g.hearing != nil && g.hearing.Service == service {
			g.hearing.overtaken = true
		}
		if timer, waits := g.waiting[service]; waits {
			timer.Cancel()
			delete(g.waiting, service)
			woken.Services = append(woken.Services, service)
		}
	}
	if len(woken.Services) > 0 {
		c.SendAs(c.Self(), c.Parent(), woken)
	}
}

func (g *guest) hearNext(c *kit.Context) {
	if g.hearing != nil || len(g.line) == 0 {
		return
	}
	h := newHearing(g.host, g.line[0], g.registry.Snapshot(), g.consents.Copy(), g.holders.Copy(), c.Log())
	g.hearing, g.line = h, g.line[1:]
	kit.Go(c, "vote", forever, func(ctx context.Context) (*finding, error) { return h.hold(ctx), nil }, func(found *finding, err error) {
		if err != nil {
			c.Fail(err)
		}
		h.edit = found.edit
		if h.edit == nil {
			g.conclude(c, found)
			return
		}
		g.section.Submit(c, &plumbing.Operation{Kind: &plumbing.Operation_EditEntries{EditEntries: h.edit}}, func(outcome *plumbing.Outcome) {
			if outcome.Failure != nil {
				found = h.adjourn("cannot store its state: " + outcome.Failure.Message)
			} else {
				// Those who wait may not have seen it. This service's tasks have, as they came.
				g.wake(c, slices.DeleteFunc(slices.Sorted(maps.Keys(g.waiting)), func(service uint64) bool { return service == h.Service })...)
			}
			g.conclude(c, found)
		})
	})
}

func (g *guest) conclude(c *kit.Context, found *finding) {
	h, snapshot, votes := g.hearing, g.registry.Snapshot(), &plumbing.Votes{}
	g.hearing = nil
	waits, retry := false, time.Duration(0)
	for i, vote := range found.votes {
		switch task := snapshot.Task(h.Service, h.Tasks[i].Slot, h.Tasks[i].Id); {
		case vote.No != "":
			votes.Votes = append(votes.Votes, &plumbing.Vote{Verdict: plumbing.Verdict_VERDICT_NO, Reason: vote.No})
		case vote.Wait != "":
			votes.Votes, waits = append(votes.Votes, wait(vote.Wait)), true
			if vote.Retry > 0 && (retry == 0 || vote.Retry < retry) {
				retry = vote.Retry
			}
		case task == nil || !task.Placeable():
			// It would never give a grant back, and the tasks after it may have been refused that one.
			votes.Votes, h.overtaken = append(votes.Votes, wait("it is no longer waiting")), true
		default:
			g.hold(task.Id, consent{grant: vote.Grant})
			votes.Votes = append(votes.Votes, g.yes(vote.Grant))
		}
	}
	c.Send(h.sender, votes)
	if waits {
		g.await(c, h.Service, retry)
	}
	if h.overtaken {
		g.wake(c, h.Service)
	}
	g.hearNext(c)
}

func (g *guest) yes(grant string) *plumbing.Vote {
	if grant == "" {
		return yes
	}
	return &plumbing.Vote{Verdict: plumbing.Verdict_VERDICT_YES, Grants: []*messages.Grant{{Voter: g.host.Name, Value: grant}}}
}

// await keeps an earlier timer, which is for other tasks of the service.
func (g *guest) await(c *kit.Context, service uint64, retry time.Duration) {
	timer := g.waiting[service]
	if retry > 0 && !timer.Waiting() {
		timer = c.After(retry, func() { g.wake(c, service) })
	}
	g.waiting[service] = timer
}
