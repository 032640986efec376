// Package collect decides which blobs are garbage.
//
// A blob is put before anything refers to it, and a view of the registry is old by the time that it is used. So a blob
// goes in two steps, each after a wait. It is marked once nobody has used it for that long, and deleted once it has
// stayed marked for as long again. Any use takes the mark away, and whoever is about to refer to a blob uses it first:
// the check of an Apply does, and so does a node that stores outputs.
package collect

import (
	"slices"
	"time"

	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	// Wait is the length of each step.
	Wait = 12 * time.Hour
	// ShortWait is for a disk that is nearly full. It is still longer than an Apply can take from its check to its
	// commit, or a sender between its uses of what it has sent.
	ShortWait = 3 * blob.HoldInterval
	// lostWait is how long a task that was lost is thought able to return.
	lostWait = 7 * 24 * time.Hour
	// clockMargin allows for uses that were not recorded, and for the clocks of different servers.
	clockMargin = 2 * blob.UseInterval
)

// View is what collection needs to know of the registry.
type View struct {
	// At is a time before the registry was confirmed to be current.
	At time.Time
	// Trees are those that anything refers to, each once.
	Trees []blob.ID
	// Unreported is when the oldest task was created that may yet report outputs, or zero. A node that is cut off may
	// do that days after it has stored them.
	Unreported time.Time
}

// ViewOf reads a snapshot.
func ViewOf(snapshot *registry.Snapshot, at time.Time) View {
	view := View{At: at}
	for field := range snapshot.Trees() {
		// What is no ID names no blob.
		if id, err := blob.ParseID(field); err == nil {
			view.Trees = append(view.Trees, id)
		}
	}
	slices.SortFunc(view.Trees, blob.ID.Compare)
	view.Trees = slices.Compact(view.Trees)

	for service := range snapshot.Services() {
		if !hasOutputs(snapshot, service.Id) {
			continue
		}
		for task := range snapshot.Tasks(service.Id, 0) {
			created := time.Unix(0, task.CreatedAt)
			if mayReport(snapshot, task, at) && (view.Unreported.IsZero() || created.Before(view.Unreported)) {
				view.Unreported = created
			}
		}
	}
	return view
}

func hasOutputs(snapshot *registry.Snapshot, service uint64) bool {
	for revision := range snapshot.Revisions(service) {
		if len(revision.GetSpec().GetTemplate().GetOutputs()) > 0 {
			return true
		}
	}
	return false
}

// mayReport is also true of a task that was lost, since its node may return with it until another has taken its place.
func mayReport(snapshot *registry.Snapshot, task *messages.Task, now time.Time) bool {
	if task.State != messages.TaskState_TASK_STATE_LOST {
		return task.Live()
	}
	if snapshot.Provider(task.Node) == nil || now.Sub(time.Unix(0, task.EndedAt)) > lostWait {
		return false
	}
	last := snapshot.LastTask(task.Service, task.Slot)
	return last.GetId() == task.Id || last.GetNode() == 0
}

// Verdict is what is to become of a blob.
type Verdict int

// These are the verdicts.
const (
	Keep Verdict = iota
	Unmark
	Mark
	Delete
)

// Decide judges a blob, which is needed if any tree of the view has it. The store must delete it only if it is still
// marked, from before [View.Cutoff].
func (v View) Decide(entry blob.Entry, needed bool, wait time.Duration) Verdict {
	marked := !entry.Marked.IsZero()
	switch {
	case needed && marked:
		return Unmark
	case needed, !v.Unreported.IsZero() && !entry.Used.Before(v.Unreported.Add(-clockMargin)):
		return Keep
	case !marked && entry.Used.Before(v.Cutoff(wait)):
		return Mark
	case marked && entry.Marked.Before(v.Cutoff(wait)):
		return Delete
	}
	return Keep
}

// Cutoff returns the time before which a step of this length must have begun, to be over.
func (v View) Cutoff(wait time.Duration) time.Time { return v.At.Add(-wait) }
