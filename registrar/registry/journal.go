package registry

import (
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

func (w *Writer) editJournal(edit *plumbing.EditJournal) {
	if edit.GetIdentity() != nil {
		old, next := w.live.Identity(), &plumbing.AgentIdentity{}
		proto.Merge(next, old)
		proto.Merge(next, edit.Identity)
		if len(edit.Identity.Servers) > 0 {
			next.Servers = edit.Identity.Servers
		}
		next.Version = max(next.Version, old.GetVersion())
		if !proto.Equal(old, next) {
			w.identities.put(next)
		}
	}

	var released []*messages.Task
	for _, run := range edit.GetPut() {
		// A result that comes after its run was deleted has been stored by a server already.
		old := w.live.Run(run.Task.GetId())
		if (old.GetResult() == nil || run.Restarts > old.Restarts) && (old != nil || run.Result == nil) {
			w.runs.put(run)
			w.journalVolumes(run.Task)
			released = append(released, old.GetTask())
		}
	}
	for _, task := range edit.GetDelete() {
		old := w.live.Run(task)
		w.runs.delete(old)
		w.journalVolumes(old.GetTask())
		released = append(released, old.GetTask())
	}

	for _, revision := range edit.GetRevisions() {
		// After a restore, a number can come again with another spec.
		if w.live.inUse(revision) && !proto.Equal(revision, w.live.Revision(revision.Service, revision.Number)) {
			w.revisions.put(revision)
		}
	}
	for _, task := range released {
		if revision := w.live.Revision(task.GetService(), task.GetRevision()); revision != nil && !w.live.inUse(revision) {
			w.revisions.delete(revision)
		}
	}
}

func (w *Writer) editEntries(edit *plumbing.EditEntries) {
	for _, entry := range edit.GetPut() {
		if !proto.Equal(entry, w.live.Entry(entry.GetKey())) {
			w.entries.put(entry)
		}
	}
	for _, key := range edit.GetDelete() {
		w.entries.delete(w.live.Entry(key))
	}
}
