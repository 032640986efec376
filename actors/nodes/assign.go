package nodes

import (
	"slices"
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

func (n *nodes) sendAll(c *kit.Context, s *session, snapshot *registry.Snapshot) {
	all := &messages.Assignments{To: snapshot.Version()}
	for task := range snapshot.TasksOn(s.node) {
		include(all, snapshot, task, snapshot.Revision(task.Service, task.Revision))
	}
	n.send(c, s, all)
}

func (n *nodes) send(c *kit.Context, s *session, assignments *messages.Assignments) {
	n.enclose(assignments)
	n.encoded.inline(assignments)
	s.version, s.unsent = assignments.To, nil
	c.Send(s.link, &messages.ServerFrame{Kind: &messages.ServerFrame_Assignments{Assignments: assignments}})
}

func (s *session) direct(c *kit.Context, directory *messages.Directory) {
	c.Send(s.link, &messages.ServerFrame{Kind: &messages.ServerFrame_Directory{Directory: directory}})
}

// A frame costs both ends far more than a task in it does. So beyond framesPerSecond the nodes take turns,
// and each gathers what comes for it meanwhile. Until frameBurst is used up nothing waits.
const (
	framesPerSecond = 1000
	frameBurst      = 1000
	turnPause       = 10 * time.Millisecond
)

// outbox holds the sessions that have something unsent, in the order of their turns.
type outbox struct {
	line []*session
	// clear is when the frames sent so far would have been sent at the steady rate.
	clear time.Time
	timer *kit.Pending
}

// sendChanges adds what a commit did to the next frame of each node that it concerns.
func (n *nodes) sendChanges(c *kit.Context, snapshot *registry.Snapshot, changes *messages.Changes) {
	frameFor := func(task *messages.Task) *messages.Assignments {
		s := n.byNode[task.Node]
		if s == nil || s.version >= changes.To {
			return nil
		}
		if s.unsent == nil {
			s.unsent, n.outbox.line = &messages.Assignments{From: s.version}, append(n.outbox.line, s)
		}
		s.unsent.To = changes.To
		return s.unsent
	}

	var revision *messages.Revision
	for _, task := range changes.Effects.Put.Tasks {
		// That it runs is the node's own news.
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
	const each = time.Second / framesPerSecond
	box, now := &n.outbox, c.Now()
	if box.clear.Before(now) {
		box.clear = now
	}
	for ; len(box.line) > 0 && box.clear.Sub(now) < frameBurst*each; box.line = box.line[1:] {
		if s := box.line[0]; s.unsent != nil && n.byNode[s.node] == s {
			n.send(c, s, s.unsent)
			box.clear = box.clear.Add(each)
		}
	}
	if len(box.line) > 0 && !box.timer.Waiting() {
		box.timer = c.After(min(turnPause, time.Duration(len(box.line))*each), func() { n.flush(c) })
	}
}

func include(frame *messages.Assignments, snapshot *registry.Snapshot, task *messages.Task, revision *messages.Revision) {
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
		task.Muster = snapshot.Muster(task.Service)
	}
	if revision.Spec.Template.HasVolumes() {
		task = task.Edit()
		task.Volumes = snapshot.VolumesOf(task, revision.Spec)
	}
	frame.Tasks = append(frame.Tasks, task)
	if last := len(frame.Revisions) - 1; last < 0 || frame.Revisions[last] != revision && !slices.Contains(frame.Revisions, revision) {
		frame.Revisions = append(frame.Revisions, revision)
	}
}
