package reconciler

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/scheduler/reconcile"
)

var retryBackoff = backoff.Policy{First: 2 * time.Millisecond, Cap: 5 * time.Second}

// reconciler has one pass with the registrar at a time. What happens meanwhile goes into the next.
type reconciler struct {
	config
	service uint64

	decider *reconcile.Reconciler
	// busy is a pass that waits for its permit, is being stored, or waits to be made again after a failure.
	busy, wake *kit.Pending
	failures   int
	// awaitsPermit is the pass that waits for its permit, if one does.
	awaitsPermit *plumbing.Reconcile
	first        firstTask
}

// Start also starts afresh, after a pass that was not stored.
func (r *reconciler) Start(c *kit.Context) {
	if r.awaitsPermit != nil {
		r.busy.Cancel()
		r.awaitsPermit = nil
	}
	r.decider = reconcile.New(r.service, r.history)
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
