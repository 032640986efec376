package nodes

import (
	"slices"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

func (s *session) sendAll(c *kit.Context, snapshot *registry.Snapshot) {
	all := &messages.Assignments{To: snapshot.Version()}
	for task := range snapshot.TasksOn(s.node) {
		include(all, snapshot, task)
	}
	s.send(c, all)
}

func (s *session) send(c *kit.Context, assignments *messages.Assignments) {
	s.version = assignments.To
	c.Send(s.link, &messages.ServerFrame{Kind: &messages.ServerFrame_Assignments{Assignments: assignments}})
}

func (s *session) direct(c *kit.Context, directory *messages.Directory) {
	c.Send(s.link, &messages.ServerFrame{Kind: &messages.ServerFrame_Directory{Directory: directory}})
}

// sendChanges sends one frame to each node that the commit concerns.
func (n *nodes) sendChanges(c *kit.Context, snapshot *registry.Snapshot, changes *messages.Changes) {
	var order []*session
	frames := make(map[*session]*messages.Assignments)
	frameFor := func(task *messages.Task) *messages.Assignments {
		s := n.byNode[task.Node]
		if s == nil || s.version >= changes.To {
			return nil
		}
		if frames[s] == nil {
			frames[s] = &messages.Assignments{From: s.version, To: changes.To}
			order = append(order, s)
		}
		return frames[s]
	}

	for _, task := range changes.Effects.Put.Tasks {
		if frame := frameFor(task); frame != nil {
			include(frame, snapshot, task)
		}
	}
	for _, task := range changes.Effects.Deleted.Tasks {
		if frame := frameFor(task); frame != nil {
			frame.Pruned = append(frame.Pruned, task.Ref())
		}
	}
	for _, s := range order {
		s.send(c, frames[s])
	}
}

func include(frame *messages.Assignments, snapshot *registry.Snapshot, task *messages.Task) {
	if task.Ended() {
		frame.Ended = append(frame.Ended, task.Ref())
		return
	}
	// The snapshot may be ahead of the task. If its revision has gone, so has the task as it is here,
	// and a later commit says what became of it.
	revision := snapshot.Revision(task.Service, task.Revision)
	if revision == nil {
		return
	}
	if revision.Spec.Gang {
		task = task.Edit()
		task.Muster = snapshot.Muster(task.Service)
	}
	frame.Tasks = append(frame.Tasks, task)
	if last := len(frame.Revisions) - 1; last < 0 || frame.Revisions[last] != revision && !slices.Contains(frame.Revisions, revision) {
		frame.Revisions = append(frame.Revisions, revision)
	}
}
