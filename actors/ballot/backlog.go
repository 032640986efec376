package ballot

import (
	"slices"

	"github.com/tidwall/btree"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// backlog holds the tasks of one service that have yet to pass. It exists only while there are some.
type backlog struct {
	service uint64
	// lastServed orders backlogs by when they were made, or when a task of theirs last passed.
	lastServed uint64
	entries    btree.Map[uint64, *entry]
	// due is set if an entry may be ready for a poll, and poll is the one that is open.
	due   bool
	poll  *poll
	pause *kit.Pending
	// parked is set while no node has room for any task of the service.
	parked bool
}

// entry is a task in a backlog. A task that changes gets a new entry, so votes on the old one do not count.
type entry struct {
	task *messages.Task
	// wait is the vote that holds the task back, and voter is the index of who cast it.
	wait  *plumbing.Vote
	voter int
	// retry asks for another poll, while wait goes on giving the reason.
	retry bool
	// parked is set while no node has room for this task.
	parked bool
}

// update adds a task that is placeable, and removes one that is not.
func (l *backlog) update(task *messages.Task) {
	if task.Placeable() {
		l.add(&entry{task: task})
	} else {
		l.entries.Delete(task.Id)
	}
}

func (l *backlog) add(e *entry) {
	l.entries.Set(e.task.Id, e)
	l.due = true
}

func (l *backlog) contains(e *entry) bool {
	current, _ := l.entries.Get(e.task.Id)
	return current == e
}

// wake makes the tasks that a voter holds back due for a poll, and any that it holds back in the open poll. They keep
// their reason if the voter gave no answer, since the next poll may take as long to fail.
func (l *backlog) wake(voter int, keepReason bool) {
	for _, e := range l.entries.Scan {
		if e.wait != nil && e.voter == voter {
			l.due = true
			e.retry = true
			if !keepReason {
				e.wait = nil
			}
		}
	}
	if l.poll != nil {
		l.poll.stale[voter] = true
	}
}

func (l *backlog) resume() {
	for _, e := range l.entries.Scan {
		e.parked = false
	}
	l.parked = false
	l.due = true
}

func (l *backlog) cancel() {
	l.pause.Cancel()
	if l.poll != nil {
		for _, request := range l.poll.requests {
			request.Cancel()
		}
		l.poll = nil
	}
}

func (l *backlog) explain(explanation *plumbing.Explanation, voters []voterSpec) {
	explanation.HeldBack = make(map[uint64]string)
	for id, e := range l.entries.Scan {
		if e.wait == nil {
			continue
		}
		stage, reason := voters[e.voter].name, e.wait.Reason
		explanation.HeldBack[id] = reason
		same := func(w *messages.Wait) bool { return w.Stage == stage && w.Reason == reason }
		if at := slices.IndexFunc(explanation.Waits, same); at >= 0 {
			explanation.Waits[at].Count++
		} else {
			explanation.Waits = append(explanation.Waits, &messages.Wait{Stage: stage, Reason: reason, Count: 1})
		}
	}
}
