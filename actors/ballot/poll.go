package ballot

import (
	"fmt"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	voteTimeout = 2 * time.Second
	// retryPause is the wait before a voter or the registrar that did not answer is asked again.
	retryPause = 100 * time.Millisecond
	// nobody is the index of no voter.
	nobody = -1
)

// poll is one Ballot, on a batch of a service's tasks, that has been sent to every voter.
type poll struct {
	// gang is set if the tasks pass together or not at all.
	gang    bool
	entries []*entry
	// These are by voter. A voter's waits are stale if it sent Reconsider before the poll was counted.
	requests []*kit.Pending
	votes    []*plumbing.Votes
	stale    []bool
}

// pollIfDue opens a poll if a backlog has tasks that are ready for one. It deletes a backlog that is empty.
func (b *ballot) pollIfDue(c *kit.Context, l *backlog) {
	if l.poll != nil {
		return
	}
	if l.entries.Len() == 0 {
		l.cancel()
		delete(b.backlogs, l.service)
		return
	}
	if !l.due || l.parked || l.pause.Waiting() {
		return
	}
	l.due = false
	snapshot := b.registry.Snapshot()
	service := snapshot.Service(l.service)
	gang := snapshot.Spec(service).GetGang()
	if gang && uint64(l.entries.Len()) != service.Slots {
		return
	}
	p := &poll{gang: gang, votes: make([]*plumbing.Votes, len(b.pids)), stale: make([]bool, len(b.pids))}
	question := &plumbing.Ballot{Service: l.service}
	for _, e := range l.entries.Scan {
		if (e.wait == nil || e.retry) && !e.parked || gang {
			p.entries = append(p.entries, e)
			question.Tasks = append(question.Tasks, e.task)
		}
	}
	if len(p.entries) == 0 {
		return
	}
	l.poll = p
	for voter := range b.pids {
		p.requests = append(p.requests, b.ask(c, l, voter, question))
	}
}

// ask gets one voter's votes, and counts the poll if they are the last.
func (b *ballot) ask(c *kit.Context, l *backlog, voter int, question *plumbing.Ballot) *kit.Pending {
	return kit.Ask(c, b.pids[voter], question, voteTimeout, func(votes *plumbing.Votes, err error) {
		if err == nil && len(votes.Votes) != len(question.Tasks) {
			err = fmt.Errorf("%d votes for %d tasks", len(votes.Votes), len(question.Tasks))
		}
		if err != nil {
			name := b.voters[voter].name
			c.Log().Warn("a voter did not answer", "voter", name, "error", err)
			releaseGrants(c, question.Tasks, b.pids[voter])
			votes = unanimous(question, wait("voter "+name+" is not answering"))
			c.After(retryPause, func() {
				if l := b.backlogs[question.Service]; l != nil {
					l.wake(voter, true)
					b.pollIfDue(c, l)
				}
			})
		}
		l.poll.votes[voter] = votes
		if !slices.Contains(l.poll.votes, nil) {
			b.count(c, l)
		}
	})
}

// count ends a poll: each task passes to the broker, waits or fails.
func (b *ballot) count(c *kit.Context, l *backlog) {
	p := l.poll
	l.poll = nil
	passed, rejected := &plumbing.Pending{Service: l.service}, &plumbing.Report{}
	var released []*messages.Task

	gangObjector, gangVote := p.gangObjection()
	gangChanged := p.gang && slices.ContainsFunc(p.entries, func(e *entry) bool { return !l.contains(e) })
	for i, e := range p.entries {
		grants, objector, vote := p.tally(i)
		if objector == nobody {
			objector, vote = gangObjector, gangVote
		}
		current := l.contains(e)
		if objector == nobody && current && !gangChanged {
			l.entries.Delete(e.task.Id)
			passed.Candidates = append(passed.Candidates, &plumbing.Candidate{Task: e.task, Grants: grants})
			continue
		}
		if len(grants) > 0 {
			released = append(released, e.task)
		}
		if objector == nobody || !current {
			continue
		}
		e.wait, e.voter = vote, objector
		e.retry = false
		if vote.Verdict == plumbing.Verdict_VERDICT_NO {
			rejected.Statuses = append(rejected.Statuses, &messages.TaskStatus{
				Task: e.task.Ref(), State: messages.TaskState_TASK_STATE_FAILED, Reason: vote.Reason,
			})
		} else if p.stale[objector] {
			e.wait = nil
			l.due = true
		}
	}

	releaseGrants(c, released, b.pids...)
	if len(passed.Candidates) > 0 {
		b.sequence++
		l.lastServed = b.sequence
	}
	c.Send(b.broker, passed)
	if len(rejected.Statuses) > 0 {
		b.reject(c, &plumbing.Operation{Kind: &plumbing.Operation_Report{Report: rejected}})
	}
	b.pollIfDue(c, l)
}

// gangObjection returns the first objection to any task of a gang, which holds back all of them.
func (p *poll) gangObjection() (objector int, vote *plumbing.Vote) {
	for i := 0; p.gang && i < len(p.entries); i++ {
		if _, objector, vote := p.tally(i); objector != nobody {
			return objector, vote
		}
	}
	return nobody, nil
}

// tally gathers one task's grants. The objector is the first voter to say no, or else the first to say anything but
// yes, or else nobody.
func (p *poll) tally(task int) (grants []*messages.Grant, objector int, objection *plumbing.Vote) {
	const no = plumbing.Verdict_VERDICT_NO
	objector = nobody
	for voter, votes := range p.votes {
		vote := votes.Votes[task]
		if vote.GetVerdict() == plumbing.Verdict_VERDICT_YES {
			grants = append(grants, vote.Grants...)
		} else if objector == nobody || vote.GetVerdict() == no && objection.GetVerdict() != no {
			objector, objection = voter, vote
		}
	}
	return grants, objector, objection
}

func releaseGrants(c *kit.Context, tasks []*messages.Task, voters ...*actor.PID) {
	if len(tasks) == 0 {
		return
	}
	release := &plumbing.Release{}
	for _, task := range tasks {
		release.Tasks = append(release.Tasks, task.Id)
	}
	for _, voter := range voters {
		c.Send(voter, release)
	}
}

func (b *ballot) reject(c *kit.Context, report *plumbing.Operation) {
	b.registry.Submit(c, report, func(outcome *plumbing.Outcome) {
		if outcome.Failure != nil {
			c.After(retryPause, func() { b.reject(c, report) })
		}
	})
}
