package ballot

import (
	"iter"
	"slices"

	"github.com/tidwall/btree"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// docket holds one service's undecided tasks. It exists only while there are some.
type docket struct {
	service uint64
	// turn is when a task of the service last passed.
	turn    uint64
	entries btree.Map[uint64, *entry]
	// waiting counts the entries that have a wait.
	waiting int
	// due is set if an entry may be ready for a vote.
	due   bool
	round *round
	pause *kit.Pending
	// parked is set while no node has room for the service.
	parked bool
}

type entry struct {
	task *messages.Task
	// wait is the vote that holds the task back, and voter is who cast it.
	wait  *plumbing.Vote
	voter int
	// retry asks for another vote, while wait goes on giving the reason.
	retry bool
	// shelved is set while no node has room for this task.
	shelved bool
}

func (d *docket) add(task *messages.Task) *entry {
	e := &entry{task: task}
	if old, replaced := d.entries.Set(task.Id, e); replaced && old.wait != nil {
		d.waiting--
	}
	d.due = true
	return e
}

func (d *docket) remove(task uint64) {
	if e, found := d.entries.Delete(task); found && e.wait != nil {
		d.waiting--
	}
}

// hold sets the wait of an entry that is in the docket, or with nil ends it.
func (d *docket) hold(e *entry, wait *plumbing.Vote) {
	if e.wait != nil {
		d.waiting--
	}
	e.wait = wait
	if wait != nil {
		d.waiting++
	}
}

func (d *docket) all() iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		d.entries.Scan(func(_ uint64, e *entry) bool { return yield(e) })
	}
}

// wake readies the tasks that a voter holds back, and any that it is about to.
func (d *docket) wake(voter int) {
	for e := range d.all() {
		if e.wait != nil && e.voter == voter {
			d.hold(e, nil)
			d.due = true
		}
	}
	if d.round != nil {
		d.round.overtaken[voter] = true
	}
}

// retry readies the tasks that wait for a voter that gave no answer. Unlike wake it leaves them their
// reason, since the next round may take as long to fail.
func (d *docket) retry(voter int) {
	for e := range d.all() {
		if e.wait != nil && e.voter == voter {
			e.retry, d.due = true, true
		}
	}
	if d.round != nil {
		d.round.overtaken[voter] = true
	}
}

func (d *docket) resume() {
	for e := range d.all() {
		e.shelved = false
	}
	d.parked, d.due = false, true
}

func (d *docket) abandon() {
	d.pause.Cancel()
	if d.round != nil {
		for _, question := range d.round.questions {
			question.Cancel()
		}
		d.round = nil
	}
}

func (d *docket) explain(explanation *plumbing.Explanation, voters []Voter) {
	explanation.HeldBack = make(map[uint64]string)
	for e := range d.all() {
		if e.wait == nil {
			continue
		}
		stage, reason := voters[e.voter].Name, e.wait.Reason
		explanation.HeldBack[e.task.Id] = reason
		at := slices.IndexFunc(explanation.Waits, func(w *messages.Wait) bool { return w.Stage == stage && w.Reason == reason })
		if at < 0 {
			at = len(explanation.Waits)
			explanation.Waits = append(explanation.Waits, &messages.Wait{Stage: stage, Reason: reason})
		}
		explanation.Waits[at].Count++
	}
}
