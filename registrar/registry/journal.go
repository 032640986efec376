package registry

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

func (w *Writer) editJournal(edit *plumbing.EditJournal) {
	if edit.GetIdentity() != nil {
		old := w.live.Identity()
		next := cmp.Or(proto.CloneOf(old), &plumbing.AgentIdentity{})
		proto.Merge(next, edit.Identity)
		if len(edit.Identity.Servers) > 0 {
			next.Servers = edit.Identity.Servers
		}
		next.Version = max(next.Version, old.GetVersion())
		if !proto.Equal(old, next) {
			identityTable.Put(w.tx, next)
		}
	}

	var released []*messages.Task
	for _, entry := range edit.GetPut() {
		// A result that comes after its entry was deleted has been stored by a server already.
		old := w.live.JournalEntry(entry.Task.GetId())
		if (old.GetResult() == nil || entry.Restarts > old.Restarts) && (old != nil || entry.Result == nil) {
			journalTable.Put(w.tx, entry)
			w.journalVolumes(entry.Task)
			released = append(released, old.GetTask())
		}
	}
	for _, task := range edit.GetDelete() {
		old := w.live.JournalEntry(task)
		journalTable.Delete(w.tx, old)
		w.journalVolumes(old.GetTask())
		released = append(released, old.GetTask())
	}

	for _, revision := range edit.GetRevisions() {
		// After a restore, a number can come again with another spec.
		stored := w.live.Revision(revision.Service, revision.Number)
		if w.live.revisionInUse(revision) && !proto.Equal(revision, stored) {
			revisionTable.Put(w.tx, revision)
		}
	}
	for _, task := range released {
		revision := w.live.Revision(task.GetService(), task.GetRevision())
		if revision != nil && !w.live.revisionInUse(revision) {
			revisionTable.Delete(w.tx, revision)
		}
	}
}

func (w *Writer) editEntries(edit *plumbing.EditEntries) {
	for _, entry := range edit.GetPut() {
		if !proto.Equal(entry, w.live.Entry(entry.GetKey())) {
			entryTable.Put(w.tx, entry)
		}
	}
	for _, key := range edit.GetDelete() {
		entryTable.Delete(w.tx, w.live.Entry(key))
	}
}
