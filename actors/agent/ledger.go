package agent

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// linger is how long results and deletions may wait for a write that starts a task. The driver holds
// a result meanwhile, and a server has usually stored it by then, so most are never written at all.
const linger = 25 * time.Millisecond

// ledger gathers what is to be written to the journal, and what the driver is to drop after that.
type ledger struct {
	entries, results, retired []*record
	prune                     []*messages.TaskRef

	flushing bool
	timer    *kit.Pending
	overdue  bool
	// busy counts the writes and the calls to the driver that are under way.
	busy int
}

func (l *ledger) pending() bool {
	return len(l.entries)+len(l.results)+len(l.retired)+len(l.prune) > 0
}

func (l *ledger) idle() bool { return l.busy == 0 && !l.pending() }

func (t *tasks) enter(r *record) {
	r.instance = t.Driver.Instance()
	if t.usage != nil {
		t.usage.add(r)
	}
	t.file(r)
}

// file holds a task back until the journal has it as it is now.
func (t *tasks) file(r *record) {
	r.phase = writing
	t.ledger.entries = append(t.ledger.entries, r)
}

func (t *tasks) retire(r *record) {
	r.phase = retiring
	t.ledger.retired = append(t.ledger.retired, r)
}

func (t *tasks) writeJournal(c *kit.Context) {
	l := &t.ledger
	if !l.pending() {
		return
	}
	if len(l.entries) == 0 && !l.overdue && t.interrupt == nil {
		if !l.timer.Waiting() {
			l.timer = c.After(linger, func() {
				l.overdue = true
				t.flush(c)
			})
		}
		return
	}

	edit := t.journalEdit()
	entries, retired, prune := l.entries, l.retired, l.prune
	l.timer.Cancel()
	l.entries, l.results, l.retired, l.prune, l.overdue = nil, nil, nil, nil, false
	l.busy++
	t.Journal.Submit(c, &plumbing.Operation{Kind: &plumbing.Operation_EditJournal{EditJournal: edit}}, func(outcome *plumbing.Outcome) {
		if outcome.Failure != nil {
			c.Fail(fmt.Errorf("write the journal: %w", outcome.Failure))
		}
		l.busy--
		for _, r := range entries {
			r.phase = journaled
			t.advance(c, r)
		}
		t.release(c, retired, prune)
		t.flush(c)
	})
}

// journalEdit includes the version, so that once a run is deleted no older assignment can bring it back.
func (t *tasks) journalEdit() *plumbing.EditJournal {
	edit := &plumbing.EditJournal{Identity: &plumbing.AgentIdentity{Version: t.version}}
	for _, r := range slices.Concat(t.ledger.entries, t.ledger.results) {
		if r.phase == retiring {
			continue
		}
		run := &plumbing.JournalEntry{Task: r.task, Instance: r.instance, Restarts: r.restarts}
		if r.ended() {
			run.Result = r.status
		}
		edit.Put = append(edit.Put, run)
		r.filed, r.filedVolumes = r.task.Revision, len(r.task.Volumes)
		if r.revision != nil && !slices.Contains(edit.Revisions, r.revision) {
			edit.Revisions = append(edit.Revisions, r.revision)
		}
	}
	for _, r := range t.ledger.retired {
		edit.Delete = append(edit.Delete, r.task.Id)
	}
	return edit
}

// release lets the driver drop tasks only once they have left the journal. The other way round, a
// crash in between would make a task that has run look like one that has yet to start.
func (t *tasks) release(c *kit.Context, retired []*record, prune []*messages.TaskRef) {
	var forget []*messages.TaskRef
	for _, r := range retired {
		ref := r.task.Ref()
		t.records.Delete(ref.Id)
		if r.pruned {
			prune = append(prune, ref)
		} else {
			forget = append(forget, ref)
			t.kept.Set(ref.Id, ref)
		}
	}
	t.drop(c, "forget", forget, t.Driver.Forget)
	t.drop(c, "prune", prune, t.Driver.Prune)
}

func (t *tasks) drop(c *kit.Context, label string, refs []*messages.TaskRef, call func(context.Context, []*messages.TaskRef) error) {
	if len(refs) == 0 {
		return
	}
	t.ledger.busy++
	c.Do(label, driverTimeout, func(ctx context.Context) error { return call(ctx, refs) }, func(err error) {
		t.ledger.busy--
		if err != nil {
			c.Log().Warn("cannot "+label+" ended tasks, and will try again", "error", err)
			c.After(driverBackoff.Cap, func() { t.drop(c, label, refs, call) })
		}
		t.flush(c)
	})
}
