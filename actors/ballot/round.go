package ballot

import (
	"fmt"
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	voteTimeout = 2 * time.Second
	// retryPause follows a round that a voter did not answer.
	retryPause = 100 * time.Millisecond
)

// round is one ballot on a batch of a service's tasks. Its slices are by voter.
type round struct {
	// gang is set if the tasks pass together or not at all.
	gang      bool
	entries   []*entry
	questions []*kit.Pending
	votes     []*plumbing.Votes
	// overtaken marks voters who asked to reconsider before the round was counted.
	overtaken []bool
	missing   int
}

// open starts a round if one is due, and forgets a docket that has nothing left.
func (b *ballot) open(c *kit.Context, d *docket) {
	if d.round != nil {
		return
	}
	if d.entries.Len() == 0 {
		d.abandon()
		delete(b.dockets, d.service)
		return
	}
	if !d.due || d.parked || d.pause.Waiting() {
		return
	}
	d.due = false
	snapshot := b.registry.Snapshot()
	service := snapshot.Service(d.service)
	gang := snapshot.Spec(service).GetGang()
	if gang && uint64(d.entries.Len()) != service.Slots {
		return
	}
	r := &round{gang: gang, votes: make([]*plumbing.Votes, len(b.pids)), overtaken: make([]bool, len(b.pids)), missing: len(b.pids)}
	question := &plumbing.Ballot{Service: d.service}
	for e := range d.all() {
		if (e.wait == nil || e.retry) && !e.shelved || gang {
			r.entries, question.Tasks = append(r.entries, e), append(question.Tasks, e.task)
		}
	}
	if len(r.entries) == 0 {
		return
	}

	d.round = r
	for voter, pid := range b.pids {
		r.questions = append(r.questions, kit.Ask(c, pid, question, voteTimeout, func(votes *plumbing.Votes, err error) {
			if err == nil && len(votes.Votes) != len(r.entries) {
				err = fmt.Errorf("%d votes for %d tasks", len(votes.Votes), len(r.entries))
			}
			if err != nil {
				votes = b.absent(c, d, voter, err)
			}
			r.votes[voter] = votes
			r.missing--
			if r.missing == 0 {
				b.count(c, d)
			}
		}))
	}
}

// absent casts a wait for a voter that gave no answer, and has it asked again.
func (b *ballot) absent(c *kit.Context, d *docket, voter int, err error) *plumbing.Votes {
	name := b.voters[voter].Name
	c.Log().Warn("a voter did not answer", "voter", name, "error", err)
	c.Send(b.pids[voter], releaseOf(d.round.entries))
	c.After(retryPause, func() {
		if d := b.dockets[d.service]; d != nil {
			d.retry(voter)
			b.open(c, d)
		}
	})
	return unanimous(len(d.round.entries), wait("voter "+name+" is not answering"))
}

func releaseOf(entries []*entry) *plumbing.Release {
	release := &plumbing.Release{}
	for _, e := range entries {
		release.Tasks = append(release.Tasks, e.task.Id)
	}
	return release
}

func (b *ballot) count(c *kit.Context, d *docket) {
	r := d.round
	d.round = nil
	pending, rejected := &plumbing.Pending{Service: d.service}, &plumbing.Report{}
	var giveBack []*entry

	blamed, intact := r.weakestLink(d)
	for i, e := range r.entries {
		grants, objector := r.tally(i)
		current, _ := d.entries.Get(e.task.Id)
		if objector < 0 && blamed >= 0 {
			_, objector = r.tally(blamed)
			i = blamed
		}
		if objector < 0 && current == e && intact {
			d.remove(e.task.Id)
			pending.Candidates = append(pending.Candidates, &plumbing.Candidate{Task: e.task, Grants: grants})
			continue
		}
		if len(grants) > 0 {
			giveBack = append(giveBack, e)
		}
		if current != e || objector < 0 {
			continue
		}
		d.hold(e, r.votes[objector].Votes[i])
		e.voter, e.retry = objector, false
		switch {
		case e.wait.Verdict == plumbing.Verdict_VERDICT_NO:
			rejected.Statuses = append(rejected.Statuses, &messages.TaskStatus{
				Task: e.task.Ref(), State: messages.TaskState_TASK_STATE_FAILED, Reason: e.wait.Reason,
			})
		case r.overtaken[objector]:
			d.hold(e, nil)
			d.due = true
		}
	}

	if len(giveBack) > 0 {
		release := releaseOf(giveBack)
		for _, pid := range b.pids {
			c.Send(pid, release)
		}
	}
	if len(pending.Candidates) > 0 {
		d.turn = b.nextTurn()
	}
	c.Send(b.broker, pending)
	if len(rejected.Statuses) > 0 {
		b.reject(c, rejected)
	}
	b.open(c, d)
}

// weakestLink returns a task that holds its whole gang back, or -1. Intact is false if a member has
// changed since the round began.
func (r *round) weakestLink(d *docket) (blamed int, intact bool) {
	blamed, intact = -1, true
	if !r.gang {
		return blamed, intact
	}
	for i, e := range r.entries {
		if _, objector := r.tally(i); objector >= 0 && blamed < 0 {
			blamed = i
		}
		if current, _ := d.entries.Get(e.task.Id); current != e {
			intact = false
		}
	}
	return blamed, intact
}

// tally gathers one task's grants, and finds who objects: the first to say no, or else the first to
// say anything but yes, or else -1.
func (r *round) tally(task int) (grants []*messages.Grant, objector int) {
	objector = -1
	refused := false
	for voter, votes := range r.votes {
		switch vote := votes.Votes[task]; {
		case vote.GetVerdict() == plumbing.Verdict_VERDICT_YES:
			grants = append(grants, vote.Grants...)
		case vote.GetVerdict() == plumbing.Verdict_VERDICT_NO && !refused:
			objector, refused = voter, true
		case objector < 0:
			objector = voter
		}
	}
	return grants, objector
}

func (b *ballot) reject(c *kit.Context, report *plumbing.Report) {
	b.registry.Submit(c, &plumbing.Operation{Kind: &plumbing.Operation_Report{Report: report}}, func(outcome *plumbing.Outcome) {
		if outcome.Failure != nil {
			c.After(retryPause, func() { b.reject(c, report) })
		}
	})
}

var yes = &plumbing.Vote{Verdict: plumbing.Verdict_VERDICT_YES}

func wait(reason string) *plumbing.Vote {
	return &plumbing.Vote{Verdict: plumbing.Verdict_VERDICT_WAIT, Reason: reason}
}

func unanimous(tasks int, vote *plumbing.Vote) *plumbing.Votes {
	votes := &plumbing.Votes{Votes: make([]*plumbing.Vote, tasks)}
	for i := range votes.Votes {
		votes.Votes[i] = vote
	}
	return votes
}
