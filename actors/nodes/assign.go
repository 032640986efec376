package nodes

import (
	"slices"
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

func (n *nodes) sendAll(c *kit.Context, s *session, snapshot *registry.Snapshot) {
	all := &plumbing.Assignments{To: snapshot.Version()}
	for task := range snapshot.TasksOn(s.node) {
		include(all, snapshot, task, snapshot.Revision(task.Service, task.Revision))
	}
	n.send(c, s, all)
}

func (n *nodes) send(c *kit.Context, s *session, assignments *plumbing.Assignments) {
	n.enclose(assignments)
	n.encoded.inline(assignments)
	s.version, s.unsent = assignments.To, nil
	c.Send(s.link, &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Assignments{Assignments: assignments}})
}

func (s *session) direct(c *kit.Context, directory *plumbing.Directory) {
	c.Send(s.link, &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Directory{Directory: directory}})
}

// sendChanges adds what a commit did to the next frame of each node that it concerns.
func (n *nodes) sendChanges(c *kit.Context, snapshot *registry.Snapshot, changes *plumbing.Changes) {
	now := c.Now()
	frameFor := func(task *messages.Task) *plumbing.Assignments {
		s := n.byNode[task.Node]
		if s == nil || s.version >= changes.To {
			return nil
		}
		if s.unsent == nil {
			s.unsent, n.outbox.line = &plumbing.Assignments{From: s.version}, append(n.outbox.line, s)
		}
		s.unsent.To, n.outbox.added = changes.To, now
		return s.unsent
	}

	var revision *messages.Revision
	for _, task := range changes.Effects.Put.Tasks {
		// That it runs is the node's own news. One that was reinstated is in the list that follows the Welcome.
		if task.Node == 0 || task.State == messages.TaskState_TASK_STATE_RUNNING && task.Staying() && !task.Refreshed {
			continue
		}
		if frame := frameFor(task); frame != nil {
			if revision.GetService() != task.Service || revision.GetNumber() != task.Revision {
				revision = snapshot.Revision(task.Service, task.Revision)
			}
			include(frame, snapshot, task, revision)
		}
	}
	for _, task := range changes.Effects.Deleted.Tasks {
		if frame := frameFor(task); frame != nil {
			frame.Pruned = append(frame.Pruned, task.Ref())
		}
	}
	n.flush(c)
}

func (n *nodes) flush(c *kit.Context) {
	box, now := &n.outbox, c.Now()
	for ; len(box.line) > 0; box.line = box.line[1:] {
		if s := box.line[0]; s.unsent != nil && n.byNode[s.node] == s {
			if !box.allows(now) {
				break
			}
			n.send(c, s, s.unsent)
		}
	}
	if len(box.line) > 0 && !box.timer.Waiting() {
		box.timer = c.After(min(turnPause, time.Duration(len(box.line))*busyTime), func() { n.flush(c) })
	}
}

func include(frame *plumbing.Assignments, snapshot *registry.Snapshot, task *messages.Task, revision *messages.Revision) {
	if task.Ended() {
		frame.Ended = append(frame.Ended, task.Ref())
		return
	}
	// The snapshot may be ahead of the task. If its revision has gone, so has the task as it is here,
	// and a later commit says what became of it.
	if revision == nil {
		return
	}
	if revision.Spec.Gang {
		task = task.Edit()
		task.GangPlacement = snapshot.GangPlacement(task.Service)
	}
	if volumes := snapshot.VolumesMountedBy(task, revision.Spec); len(volumes) > 0 {
		task = task.Edit()
		task.Volumes = volumes
	}
	frame.Tasks = append(frame.Tasks, task)
	if last := len(frame.Revisions) - 1; last < 0 || frame.Revisions[last] != revision && !slices.Contains(frame.Revisions, revision) {
		frame.Revisions = append(frame.Revisions, revision)
	}
}
