package evictor

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler"
)

// planTimeout may pass while a move is still being stored. The registry refuses to make it twice.
const planTimeout = 5 * time.Second

// rules carries out the vigil's rounds, one at a time. What happens meanwhile goes into the next.
type rules struct {
	registry registrar.Client
	arbiter  *actor.PID
	vigil    *scheduler.Vigil

	unanswered int
	refused    bool
	wake       *kit.Pending
	// pause follows a round of which something was refused.
	pause *kit.Pending
}

func (r *rules) rebuild(c *kit.Context, snapshot *registry.Snapshot) {
	r.vigil = scheduler.NewVigil(snapshot)
	r.round(c)
}

func (r *rules) update(c *kit.Context, effects *plumbing.Effects) {
	r.vigil.Note(r.registry.Snapshot(), effects, c.Now())
	r.round(c)
}

func (r *rules) round(c *kit.Context) {
	if r.unanswered > 0 || r.pause.Waiting() {
		return
	}
	r.wake.Cancel()
	ops, wake := r.vigil.Round(r.registry.Snapshot(), c.Now())
	if len(ops) == 0 && !wake.IsZero() {
		r.wake = c.After(wake.Sub(c.Now()), func() { r.round(c) })
	}
	r.unanswered, r.refused = len(ops), false
	for _, op := range ops {
		if plan := op.GetPlace(); plan != nil {
			kit.Ask(c, r.arbiter, plan, planTimeout, func(outcome *plumbing.Outcome, err error) { r.answered(c, err != nil || outcome.Failure != nil) })
		} else {
			r.registry.Submit(c, op, func(outcome *plumbing.Outcome) { r.answered(c, outcome.Failure != nil) })
		}
	}
}

func (r *rules) answered(c *kit.Context, refused bool) {
	r.unanswered, r.refused = r.unanswered-1, r.refused || refused
	if r.unanswered == 0 && r.refused {
		r.pause = c.After(retryPause, func() { r.round(c) })
	}
	r.round(c)
}
