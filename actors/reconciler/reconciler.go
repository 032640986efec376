package reconciler

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/scheduler/reconcile"
)

var retryBackoff = backoff.Policy{First: 2 * time.Millisecond, Cap: 5 * time.Second}

// reconciler has one pass with the registrar at a time. What happens meanwhile goes into the next.
type reconciler struct {
	config
	service uint64

	decider *reconcile.Reconciler
	// busy is a pass that waits for a permit, is being stored, or waits to be made again after a failure.
	busy, wake *kit.Pending
	failures   int
	// awaitsPermit is a pass that creates so many tasks that it needs a permit from the parent (see permits), and
	// has none yet.
	awaitsPermit *plumbing.Reconcile
	first        firstTask
}

// Start examines the whole service. It is also called to discard what the reconciler remembers, after a pass that
// was not stored.
func (r *reconciler) Start(c *kit.Context) {
	if r.awaitsPermit != nil {
		r.busy.Cancel()
		r.awaitsPermit = nil
	}
	r.decider = reconcile.New(r.service, r.history)
	if r.queues {
		r.decider.AllowQueues()
	}
	r.pass(c)
}

func (r *reconciler) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.SlotsChanged:
		waiting := r.awaitsPermit
		if waiting != nil && waiting.Generation != r.registry.Snapshot().Service(r.service).GetGeneration() {
			r.Start(c)
		}
		r.pass(c, message.Slots...)
	case *plumbing.Resend:
		r.Start(c)
	}
}

// pass marks slots as dirty, and makes a pass unless one is under way.
func (r *reconciler) pass(c *kit.Context, dirty ...uint64) {
	r.decider.MarkDirty(dirty...)
	if r.busy.Waiting() {
		return
	}
	r.wake.Cancel()
	changes, wake := r.decider.Pass(r.registry.Snapshot(), c.Now())
	if changes == nil {
		if !wake.IsZero() {
			r.wake = c.After(wake.Sub(c.Now()), func() { r.pass(c) })
		}
		return
	}
	r.holdFirstTask(c, changes)
	if len(changes.Create) <= largePass {
		r.submit(c, changes)
		return
	}
	r.awaitsPermit = changes
	permit := &plumbing.CreatePermit{Service: r.service, Generation: changes.Generation}
	r.busy = kit.Ask(c, c.Parent(), permit, permitWait, func(*plumbing.CreatePermit, error) {
		r.awaitsPermit = nil
		r.submit(c, changes)
	})
}

func (r *reconciler) submit(c *kit.Context, changes *plumbing.Reconcile) {
	op := &plumbing.Operation{Kind: &plumbing.Operation_Reconcile{Reconcile: changes}}
	r.busy = r.registry.Submit(c, op, func(outcome *plumbing.Outcome) {
		if outcome.Failure == nil {
			r.failures = 0
			r.pass(c)
			return
		}
		c.Log().Debug("a pass was not stored", "error", outcome.Failure)
		r.busy = c.After(retryBackoff.Delay(r.failures, c.Random()), func() { r.Start(c) })
		r.failures++
	})
}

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
