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

// writeDelay returns how long results and deletions may wait for a write that starts a task. The driver holds a result
// meanwhile, and a server has usually stored it by then, so most are never written at all.
func (t *tasks) writeDelay() time.Duration {
	if len(t.lanes) > 0 {
		// The next tasks of a lane come in answer to its next report.
		return 2 * reportDelay
	}
	return 25 * time.Millisecond
}

// journalWrites gathers what is to be written to the journal, and what the driver is to drop after that.
type journalWrites struct {
	// The tasks in waiting can go no further until they are written. Those in updated can.
	waiting, updated, deleted []*record
	prune                     []*messages.TaskRef

	timer   *kit.Pending
	overdue bool
	// busy counts the writes and the calls to the driver that are under way.
	busy int
}

func (w *journalWrites) pending() bool {
	return len(w.waiting)+len(w.updated)+len(w.deleted)+len(w.prune) > 0
}

// put holds a task back until the journal has it as it is now.
func (w *journalWrites) put(r *record) {
	r.phase = writing
	w.waiting = append(w.waiting, r)
}

func (w *journalWrites) delete(r *record) {
	r.phase = deleting
	w.deleted = append(w.deleted, r)
}

// journalStart has a task journaled as one that the driver's present instance may start.
func (t *tasks) journalStart(r *record) {
	r.driverInstance = t.Driver.Instance()
	if t.unwanted.usage != nil {
		t.unwanted.usage.add(r)
	}
	t.writes.put(r)
}

func (t *tasks) writeJournal(c *kit.Context) {
	w := &t.writes
	if !w.pending() {
		return
	}
	if len(w.waiting) == 0 && !w.overdue && t.interrupt == nil {
		if !w.timer.Waiting() {
			w.timer = c.After(t.writeDelay(), func() {
				w.overdue = true
				t.flush(c)
			})
		}
		return
	}

	w.timer.Cancel()
	batch := *w
	*w = journalWrites{busy: w.busy + 1}
	// With the version, no older assignment can bring back a task that has been deleted.
	edit := &plumbing.EditJournal{Identity: &plumbing.AgentIdentity{Version: t.version}}
	for _, r := range slices.Concat(batch.waiting, batch.updated) {
		if r.phase != deleting {
			r.addTo(edit)
			r.journaledRevision = r.task.Revision
			r.journaledVolumes = len(r.task.Volumes)
		}
	}
	for _, r := range batch.deleted {
		edit.Delete = append(edit.Delete, r.task.Id)
	}
	t.editJournal(c, edit, func() {
		w.busy--
		for _, r := range batch.waiting {
			r.phase = journaled
			t.advance(c, r)
		}
		t.forget(c, batch.deleted, batch.prune)
		t.flush(c)
	})
}

func (r *record) addTo(edit *plumbing.EditJournal) {
	entry := &plumbing.JournalEntry{Task: r.task, Instance: r.driverInstance, Restarts: r.restarts}
	if r.ended() {
		entry.Result = r.status
	}
	edit.Put = append(edit.Put, entry)
	if r.revision != nil && !slices.Contains(edit.Revisions, r.revision) {
		edit.Revisions = append(edit.Revisions, r.revision)
	}
}

// editJournal calls done once the edit is stored. If it cannot be, the actor fails.
func (t *tasks) editJournal(c *kit.Context, edit *plumbing.EditJournal, done func()) *kit.Pending {
	operation := &plumbing.Operation{Kind: &plumbing.Operation_EditJournal{EditJournal: edit}}
	return t.Journal.Submit(c, operation, func(outcome *plumbing.Outcome) {
		if outcome.Failure != nil {
			c.Fail(fmt.Errorf("write the journal: %w", outcome.Failure))
		}
		done()
	})
}

// forget lets the driver drop tasks, which it may only once they have left the journal. The other way round, a crash
// in between would make a task that has run look like one that has yet to start.
func (t *tasks) forget(c *kit.Context, deleted []*record, prune []*messages.TaskRef) {
	var keepOutput []*messages.TaskRef
	for _, r := range deleted {
		ref := r.task.Ref()
		t.records.Delete(ref.Id)
		if r.pruned {
			prune = append(prune, ref)
		} else {
			keepOutput = append(keepOutput, ref)
			t.outputKept.Set(ref.Id, ref)
		}
	}
	t.drop(c, "forget", keepOutput, t.Driver.Forget)
	t.drop(c, "prune", prune, t.Driver.Prune)
}

// dropFunc is a driver's Forget or Prune.
type dropFunc func(context.Context, []*messages.TaskRef) error

func (t *tasks) drop(c *kit.Context, label string, refs []*messages.TaskRef, call dropFunc) {
	if len(refs) == 0 {
		return
	}
	t.writes.busy++
	c.Do(label, driverTimeout, func(ctx context.Context) error { return call(ctx, refs) }, func(err error) {
		t.writes.busy--
		if err != nil {
			c.Log().Warn("cannot "+label+" ended tasks, and will try again", "error", err)
			c.After(driverBackoff.Cap, func() { t.drop(c, label, refs, call) })
		}
		t.flush(c)
	})
}
