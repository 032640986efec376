package reconciler

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/scheduler"
)

var retryBackoff = backoff.Policy{First: 2 * time.Millisecond, Cap: 5 * time.Second}

// reconciler has one pass with the registrar at a time. What happens meanwhile goes into the next.
type reconciler struct {
	registry registrar.Client
	nodes    *actor.PID
	history  scheduler.History
	service  uint64

	decide   *scheduler.Reconciler
	busy     *kit.Pending
	wake     *kit.Pending
	failures int
	// queued is the pass that waits for its turn, if one does.
	queued *plumbing.Reconcile
	first  firstTask
}

func (r *reconciler) Start(c *kit.Context) {
	if r.queued != nil {
		r.busy.Cancel()
		r.queued = nil
	}
	r.decide = scheduler.NewReconciler(r.service, r.history)
	r.pass(c)
}

func (r *reconciler) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.SlotsChanged:
		if r.queued != nil && r.queued.Generation != r.registry.Snapshot().Service(r.service).GetGeneration() {
			r.Start(c)
		}
		r.decide.Touch(message.Slots)
		r.pass(c)
	case *plumbing.Resend:
		r.Start(c)
	}
}

func (r *reconciler) pass(c *kit.Context) {
	if r.busy.Waiting() {
		return
	}
	r.wake.Cancel()
	changes, wake := r.decide.Pass(r.registry.Snapshot(), c.Now())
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
	r.queued = changes
	r.busy = kit.Ask(c, c.Parent(), &plumbing.CreatePermit{Service: r.service, Generation: changes.Generation}, turnWait, func(*plumbing.CreatePermit, error) {
		r.queued = nil
		r.submit(c, changes)
	})
}

func (r *reconciler) submit(c *kit.Context, changes *plumbing.Reconcile) {
	r.busy = r.registry.Submit(c, &plumbing.Operation{Kind: &plumbing.Operation_Reconcile{Reconcile: changes}}, func(outcome *plumbing.Outcome) {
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
