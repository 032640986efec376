package nodes

import (
	"cmp"
	"math"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// sendAll sends a node its complete assignments.
func (n *nodes) sendAll(c *kit.Context, s *session, snapshot *registry.Snapshot) {
	s.unsent = &plumbing.Assignments{To: snapshot.Version()}
	for task := range snapshot.TasksOn(s.node) {
		s.noteOutput(task.Service)
		addTask(s.unsent, snapshot, task, snapshot.Revision(task.Service, task.Revision))
	}
	n.sendUnsent(c, s)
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
			s.unsent = &plumbing.Assignments{From: s.version}
			n.pacer.queue = append(n.pacer.queue, s)
		}
		s.unsent.To = changes.To
		s.noteOutput(task.Service)
		n.pacer.lastChange = now
		return s.unsent
	}

	var revision *messages.Revision
	for _, task := range changes.Effects.Put.Tasks {
		if task.Node == 0 || nodeKnows(task) {
			continue
		}
		if frame := frameFor(task); frame != nil {
			if revision.GetService() != task.Service || revision.GetNumber() != task.Revision {
				revision = snapshot.Revision(task.Service, task.Revision)
			}
			addTask(frame, snapshot, task, revision)
		}
	}
	for _, task := range changes.Effects.Deleted.Tasks {
		if frame := frameFor(task); frame != nil {
			frame.Pruned = append(frame.Pruned, task.Ref())
		}
	}
	n.addExpiries(snapshot, changes.Effects)
	n.sendQueued(c)
}

// nodeKnows reports whether a change is only that a task runs, which its node has said itself. A task that was
// reinstated is in the assignments that follow the Welcome.
func nodeKnows(task *messages.Task) bool {
	seated := task.Ahead && !task.Queued
	changed := task.Refreshed || task.Recalled || seated
	return task.State == messages.TaskState_TASK_STATE_RUNNING && task.LiveAndWanted() && !changed
}

// sendQueued sends as many of the waiting frames as the pacer allows, and the rest later.
func (n *nodes) sendQueued(c *kit.Context) {
	p, now := &n.pacer, c.Now()
	for ; len(p.queue) > 0; p.queue = p.queue[1:] {
		s := p.queue[0]
		if s.unsent == nil || n.byNode[s.node] != s {
			continue
		}
		allowed := p.take(now)
		if !allowed {
			break
		}
		n.sendUnsent(c, s)
	}
	if len(p.queue) > 0 && !p.timer.Waiting() {
		p.timer = c.After(min(sendPause, time.Duration(len(p.queue))*busyInterval), func() { n.sendQueued(c) })
	}
}

func (n *nodes) sendUnsent(c *kit.Context, s *session) {
	frame := s.unsent
	s.unsent = nil
	s.version = frame.To
	n.addSecrets(frame)
	c.Send(s.link, &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Assignments{Assignments: frame}})
}

func addTask(frame *plumbing.Assignments, snapshot *registry.Snapshot, task *messages.Task, of *messages.Revision) {
	if task.Ended() {
		frame.Ended = append(frame.Ended, task.Ref())
		return
	}
	// The snapshot may be ahead of the task. If its revision has gone, so has the task as it is here, and a later
	// commit says what became of it.
	if of == nil {
		return
	}
	if of.Spec.Gang {
		task = task.ShallowCopy()
		task.GangPlacement = snapshot.GangPlacement(task.Service)
	}
	if volumes := snapshot.VolumesMountedBy(task, of.Spec); len(volumes) > 0 {
		task = task.ShallowCopy()
		task.Volumes = volumes
	}
	frame.Tasks = append(frame.Tasks, task)
	if all := frame.Revisions; len(all) == 0 || all[len(all)-1] != of && !slices.Contains(all, of) {
		frame.Revisions = append(frame.Revisions, of)
	}
}

// addSecrets adds the secrets that a frame's tasks need, each in the version of their revision. One that cannot be
// read is left out, and the agent then starts no task that needs it.
func (n *nodes) addSecrets(frame *plumbing.Assignments) {
	for _, revision := range frame.Revisions {
		for _, name := range revision.Spec.Template.SecretNames() {
			if frame.SecretFor(revision, name) != nil {
				continue
			}
			if value, err := n.key.Open(n.registry.Snapshot().SecretFor(revision, name)); err == nil {
				frame.Secrets = append(frame.Secrets, &plumbing.SecretValue{
					Namespace: revision.Spec.Namespace, Name: name, Value: value,
					Version: revision.SecretVersions[name],
				})
			}
		}
	}
	// An agent that has yet to be upgraded takes the first value of a name, so the newest goes first.
	slices.SortStableFunc(frame.Secrets, func(a, b *plumbing.SecretValue) int {
		return cmp.Compare(cmp.Or(b.Version, math.MaxUint64), cmp.Or(a.Version, math.MaxUint64))
	})
}

const (
	// These limit frames while changes keep coming, which is until none has come for quietTime.
	busyInterval, busyBurst = time.Millisecond, 50
	quietTime               = 100 * time.Millisecond
	// These limit all frames. They only keep the agents' answers from coming all at once.
	frameInterval, frameBurst = 200 * time.Microsecond, 1000
	// sendPause is the longest wait before more of the frames that are held back are sent.
	sendPause = 10 * time.Millisecond
	// maxReports holds all frames back while the store is behind with the answers to earlier ones. More of those would
	// fill the registrar's queue, and each that it refused would cost a link.
	maxReports = 4096
)

// pacer limits the rate of frames with assignments. A frame costs both ends far more than a task in it does. So while
// changes keep coming, the nodes wait in a queue, and the frame of each gathers what comes for it meanwhile.
type pacer struct {
	queue      []*session
	all, busy  *rate.Limiter
	lastChange time.Time
	timer      *kit.Pending
	// reports is the number of the nodes' reports that are not yet stored.
	reports int
}

func newPacer() pacer {
	return pacer{
		all:  rate.NewLimiter(rate.Every(frameInterval), frameBurst),
		busy: rate.NewLimiter(rate.Every(busyInterval), busyBurst),
	}
}

// take reports whether another frame may go now, and if so counts it.
func (p *pacer) take(now time.Time) bool {
	busy := now.Sub(p.lastChange) < quietTime
	if p.reports >= maxReports || p.all.TokensAt(now) < 1 || busy && p.busy.TokensAt(now) < 1 {
		return false
	}
	if busy {
		p.busy.AllowN(now, 1)
	}
	return p.all.AllowN(now, 1)
}
