package reconciler

import (
	"slices"
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// The registry shows a task as healthy until its node has been silent for the node timeout, which can be longer than
// min_healthy. So an update's first task takes over only once its node has been heard from after that time. Otherwise
// a release that hangs its machine would go on to every other.

const (
	// silencePause is the time between two questions to the nodes actor, and silenceWait how long an answer may take.
	silencePause = 100 * time.Millisecond
	silenceWait  = time.Second
)

// firstTask follows an update's first task from the moment at which it has been healthy for long enough.
type firstTask struct {
	// id and healthySince say which task, and which spell of its health, this is about.
	id           uint64
	healthySince int64
	due          time.Time
	// heard is set once its node has been heard from after due.
	heard  bool
	asking *kit.Pending
}

// holdFirstTask takes the first task's takeover out of a pass, until its node has been heard from.
func (r *reconciler) holdFirstTask(c *kit.Context, changes *plumbing.Reconcile) {
	if len(changes.TakeOver) == 0 {
		return
	}
	task := r.currentFirstTask()
	at := slices.IndexFunc(changes.TakeOver, func(ref *messages.TaskRef) bool { return ref.Id == task.GetId() })
	if at < 0 {
		return
	}
	if !r.first.follows(task) {
		r.first.asking.Cancel()
		r.first = firstTask{id: task.Id, healthySince: task.Handover.GetRunningSince(), due: c.Now()}
		r.askSilence(c, task)
	}
	if !r.first.heard {
		changes.TakeOver = slices.Delete(changes.TakeOver, at, at+1)
	}
}

func (r *reconciler) currentFirstTask() *messages.Task {
	service := r.registry.Snapshot().ServiceView(r.service)
	if service == nil {
		return nil
	}
	return service.FirstTask()
}

func (f *firstTask) follows(task *messages.Task) bool {
	return task.GetId() == f.id && task.Handover.GetRunningSince() == f.healthySince
}

// askSilence asks until the node has been heard from, or the task is no longer the one that is tried.
func (r *reconciler) askSilence(c *kit.Context, task *messages.Task) {
	askAgain := func() {
		if r.first.follows(r.currentFirstTask()) {
			r.askSilence(c, task)
			return
		}
		r.first = firstTask{}
		r.examineAgain(c, task.Slot)
	}
	waited := c.Now().Sub(r.first.due)
	question := &plumbing.LastHeard{Node: task.Node}
	r.first.asking = kit.Ask(c, r.nodes, question, silenceWait, func(silence *plumbing.LastHeard, err error) {
		if err != nil || silence.NanosAgo == nil || time.Duration(*silence.NanosAgo) > waited {
			r.first.asking = c.After(silencePause, askAgain)
			return
		}
		r.first.heard = true
		r.examineAgain(c, task.Slot)
	})
}

func (r *reconciler) examineAgain(c *kit.Context, slot uint64) {
	r.decide.Touch([]uint64{slot})
	r.pass(c)
}
