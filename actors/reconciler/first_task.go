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
	// askInterval is the time between two questions to the nodes actor, and askTimeout how long an answer may take.
	askInterval = 100 * time.Millisecond
	askTimeout  = time.Second
)

// firstTask follows an update's first task from the moment at which it has been healthy for long enough.
type firstTask struct {
	// id and healthySince say which task, and which period of its health, this is about.
	id           uint64
	healthySince int64
	due          time.Time
	// heard is set once its node has been heard from after due.
	heard  bool
	asking *kit.Pending
}

func (f *firstTask) is(task *messages.Task) bool {
	return task.GetId() == f.id && task.Handover.GetRunningSince() == f.healthySince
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
	if !r.first.is(task) {
		r.first.asking.Cancel()
		r.first = firstTask{id: task.Id, healthySince: task.Handover.GetRunningSince(), due: c.Now()}
		r.askLastHeard(c, task)
	}
	if !r.first.heard {
		changes.TakeOver = slices.Delete(changes.TakeOver, at, at+1)
	}
}

func (r *reconciler) currentFirstTask() *messages.Task {
	if service := r.registry.Snapshot().ServiceView(r.service); service != nil {
		return service.FirstTask()
	}
	return nil
}

// askLastHeard asks until the node has been heard from, or the task is no longer the update's first.
func (r *reconciler) askLastHeard(c *kit.Context, task *messages.Task) {
	askAgain := func() {
		if r.first.is(r.currentFirstTask()) {
			r.askLastHeard(c, task)
			return
		}
		r.first = firstTask{}
		r.pass(c, task.Slot)
	}
	waited := c.Now().Sub(r.first.due)
	question := &plumbing.LastHeard{Node: task.Node}
	r.first.asking = kit.Ask(c, r.nodes, question, askTimeout, func(answer *plumbing.LastHeard, err error) {
		if err != nil || answer.NanosAgo == nil || time.Duration(*answer.NanosAgo) > waited {
			r.first.asking = c.After(askInterval, askAgain)
			return
		}
		r.first.heard = true
		r.pass(c, task.Slot)
	})
}
