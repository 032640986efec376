package ballot

import (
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

// forever is the deadline of a call to a host's voter. One that ignores its context is waited for, so that it is never
// called twice at once.
const forever = 1000 * time.Hour

// customVoter is the actor that passes ballots to a host's voter, and keeps track of its grants and its state.
type customVoter struct {
	host     voter.Voter
	registry registrar.Client
	// section is the part of the registry that has the voter's state.
	section registrar.Client
	feed    *registrar.Feed

	approvals approvals
	// queue has one ballot of a service at most. They go to the host's voter in order, and call is the one that has.
	queue []request
	call  *call
	// waiting has a timer for each service that is to be asked about again after a while.
	waiting waitList[*kit.Pending]
}

type request struct {
	*plumbing.Ballot
	sender *actor.PID
}

// approvals holds each task that has a yes and no node yet, or has a grant and has not ended.
type approvals struct {
	byTask btree.Map[uint64, approval]
	// holders counts them by grant.
	holders btree.Map[string, int]
}

type approval struct {
	grant string
	// stored is set once the grant is in the registry, and so is no longer provisional.
	stored bool
}

func (a *approvals) set(task uint64, given approval) {
	a.remove(task)
	a.byTask.Set(task, given)
	a.count(given.grant, 1)
}

// remove reports whether a grant has come back.
func (a *approvals) remove(task uint64) (freed bool) {
	given, _ := a.byTask.Delete(task)
	a.count(given.grant, -1)
	return given.grant != ""
}

func (a *approvals) count(grant string, change int) {
	if held, _ := a.holders.Get(grant); grant != "" && held+change > 0 {
		a.holders.Set(grant, held+change)
	} else {
		a.holders.Delete(grant)
	}
}

func (v *customVoter) Start(c *kit.Context) {
	parent, name := v.registry.PID, plumbing.VoterSection(v.host.Name)
	v.section.PID = c.Spawn("registrar", func() kit.Actor { return registrar.Nested(parent, name) })
	v.waiting = waitList[*kit.Pending]{}
	v.feed = v.registry.Subscribe(c, v)
}

func (v *customVoter) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Changes:
		v.feed.Deliver(c, message)
	case *plumbing.Ballot:
		v.queue = slices.DeleteFunc(v.queue, func(r request) bool { return r.Service == message.Service })
		v.queue = append(v.queue, request{message, c.Sender()})
		v.callNext(c)
	case *plumbing.Release:
		freed := false
		for _, task := range message.Tasks {
			if given, _ := v.approvals.byTask.Get(task); !given.stored {
				freed = v.approvals.remove(task) || freed
			}
		}
		if freed {
			v.wakeAll(c)
		}
	}
}

func (v *customVoter) Rebuild(c *kit.Context, snapshot *registry.Snapshot) {
	v.approvals = approvals{}
	for service := range snapshot.Services() {
		for task := range snapshot.Tasks(service.Id, 0) {
			v.track(task)
		}
	}
	v.wakeAll(c)
	c.SendAs(c.Self(), c.Parent(), &plumbing.Reconsider{All: true})
}

func (v *customVoter) Update(c *kit.Context, changes *plumbing.Changes) {
	effects, section := changes.Effects, plumbing.VoterSection(v.host.Name)
	concernsAll := slices.ContainsFunc(effects.Sections, func(s *plumbing.SectionEffects) bool {
		return s.Name == section && !v.call.wrote(s.Effects)
	})
	for _, task := range effects.Put.Tasks {
		concernsAll = v.track(task) || concernsAll
	}
	for _, task := range effects.Deleted.Tasks {
		concernsAll = v.approvals.remove(task.Id) || concernsAll
	}
	if concernsAll {
		v.wakeAll(c)
	}
	for _, service := range slices.Concat(effects.Put.Services, effects.Deleted.Services) {
		v.wake(c, service.Id)
	}
}

// track brings the approvals up to date with a stored task, and reports whether a grant has come back.
func (v *customVoter) track(task *messages.Task) (freed bool) {
	at := slices.IndexFunc(task.Grants, func(grant *messages.Grant) bool { return grant.Voter == v.host.Name })
	switch {
	case task.Live() && at >= 0:
		v.approvals.set(task.Id, approval{grant: task.Grants[at].Value, stored: true})
	case task.Ended() || task.Node != 0:
		return v.approvals.remove(task.Id)
	}
	return false
}

func (v *customVoter) wakeAll(c *kit.Context) {
	if v.call != nil {
		v.call.stale = true
	}
	v.wake(c, v.waiting.services()...)
}

func (v *customVoter) wake(c *kit.Context, services ...uint64) {
	if v.call != nil && slices.Contains(services, v.call.Service) {
		v.call.stale = true
	}
	for _, service := range services {
		v.waiting[service].Cancel()
	}
	v.waiting.wake(c, services)
}

// callNext passes the next ballot to the host's voter, stores what that changed of its state, and then answers.
func (v *customVoter) callNext(c *kit.Context) {
	if v.call != nil || len(v.queue) == 0 {
		return
	}
	next := v.newCall(c, v.queue[0])
	v.call = next
	v.queue = v.queue[1:]
	kit.Go(c, "vote", forever, next.run, func(result callResult, err error) {
		if err != nil {
			c.Fail(err)
		}
		if result.edit == nil {
			v.answer(c, result)
			return
		}
		next.storing = true
		operation := &plumbing.Operation{Kind: &plumbing.Operation_EditEntries{EditEntries: result.edit}}
		v.section.Submit(c, operation, func(outcome *plumbing.Outcome) {
			if outcome.Failure != nil {
				result = next.failed("cannot store its state: " + outcome.Failure.Message)
			} else {
				// The other services may not have seen the new state. This one's tasks have.
				others := slices.DeleteFunc(v.waiting.services(), func(id uint64) bool { return id == next.Service })
				v.wake(c, others...)
			}
			v.answer(c, result)
		})
	})
}

func (v *customVoter) answer(c *kit.Context, result callResult) {
	done, snapshot := v.call, v.registry.Snapshot()
	v.call = nil
	votes := unanimous(done.Ballot, yes)
	waits, retry := false, time.Duration(0)
	for i, vote := range result.votes {
		task := snapshot.Task(done.Service, done.Tasks[i].Slot, done.Tasks[i].Id)
		switch {
		case vote.No != "":
			votes.Votes[i] = &plumbing.Vote{Verdict: plumbing.Verdict_VERDICT_NO, Reason: vote.No}
		case vote.Wait != "":
			votes.Votes[i] = wait(vote.Wait)
			waits = true
			if vote.Retry > 0 && (retry == 0 || vote.Retry < retry) {
				retry = vote.Retry
			}
		case task == nil || !task.Placeable():
			// The tasks after it may have been refused the grant that it was given.
			votes.Votes[i] = taskGone
			done.stale = true
		default:
			v.approvals.set(task.Id, approval{grant: vote.Grant})
			if vote.Grant != "" {
				grants := []*messages.Grant{{Voter: v.host.Name, Value: vote.Grant}}
				votes.Votes[i] = &plumbing.Vote{Verdict: plumbing.Verdict_VERDICT_YES, Grants: grants}
			}
		}
	}
	c.Send(done.sender, votes)
	if waits {
		// An earlier timer is kept, since it is for other tasks of the service.
		timer := v.waiting[done.Service]
		if retry > 0 && !timer.Waiting() {
			timer = c.After(retry, func() { v.wake(c, done.Service) })
		}
		v.waiting[done.Service] = timer
	}
	if done.stale {
		v.wake(c, done.Service)
	}
	v.callNext(c)
}
