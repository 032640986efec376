package broker

import (
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/scheduler"
)

const (
	// maxFlying bounds the evaluations that are out at once, and with them the arbiter's queue.
	maxFlying = 256
	// maxFlyingTasks is enough to keep the registrar's batches full. More would only wait further on,
	// where nothing can pass them, and make each plan dearer to count.
	maxFlyingTasks = 12_000
	// Behind more than longQueue entries, one with at most smallEntry tasks goes before its equals.
	longQueue, smallEntry = 32, 8
	// evaluationTimeout outlasts a planner's wait for the arbiter.
	evaluationTimeout = 6 * time.Second
	retryPause        = 50 * time.Millisecond
)

type planner struct {
	pid *actor.PID
	// busyWith is the entry whose plan has not reached the arbiter yet.
	busyWith *entry
}

func (b *broker) dispatch(c *kit.Context) {
	for b.flying.Len() < maxFlying && b.flyingTasks < maxFlyingTasks {
		e, ok := b.next()
		idle := slices.IndexFunc(b.planners, func(p *planner) bool { return p.busyWith == nil })
		if !ok || idle < 0 || b.mustYield(e) {
			return
		}
		b.dequeue(e)
		e.queuedAt, b.passed = 0, b.passed+1
		if e.candidates.Len() > smallEntry {
			b.passed = 0
		}
		b.evaluate(c, b.planners[idle], e)
	}
}

// next lets small entries pass a backlog of large ones, a few at a time so that those keep moving.
func (b *broker) next() (*entry, bool) {
	first, ok := b.queue.Peek()
	if small, waits := b.small.Peek(); waits && b.queue.Len() > longQueue && b.passed < longQueue && !first.woken && small.rank.Priority == first.rank.Priority {
		return small, true
	}
	return first, ok
}

func (b *broker) dequeue(e *entry) {
	b.queue.Remove(e.rank)
	b.small.Remove(e.rank)
}

// mustYield keeps parallel planning from letting an entry reach the arbiter before one that outranks it.
func (b *broker) mustYield(e *entry) bool {
	return b.expected.outranks(e) || b.mustSee(e) || slices.ContainsFunc(b.planners, func(p *planner) bool {
		other := p.busyWith
		return other != nil && (other.rank.Priority > e.rank.Priority || other.woken && e.woken)
	})
}

// mustSee reports whether an entry has to wait for a plan in flight, because one of the two would choose
// otherwise if it saw the other, in a way that the arbiter does not check.
func (b *broker) mustSee(e *entry) (must bool) {
	b.flying.Scan(func(_ uint64, other *entry) bool {
		must = e.leads || other.leads || scheduler.Shy(e.spec, other.spec)
		return !must
	})
	return must
}

func (b *broker) evaluate(c *kit.Context, p *planner, e *entry) {
	p.busyWith = e
	b.flying.Set(e.service, e)
	request := &plumbing.Evaluate{Service: e.service, Candidates: e.candidates.Values()}
	e.flown = len(request.Candidates)
	b.flyingTasks += e.flown
	snapshot := b.Registry.Snapshot()
	if service := snapshot.ServiceView(e.service); service != nil {
		request.Hints, _ = b.guide(c, snapshot, service)
	}
	e.evaluation = kit.Ask(c, p.pid, request, evaluationTimeout, func(result *plumbing.Evaluated, err error) {
		b.freePlanner(e.service)
		if err != nil {
			c.Log().Debug("an evaluation failed", "service", e.service, "error", err)
			e.evaluation = c.After(retryPause, func() { b.evaluated(c, e, &plumbing.Evaluated{}) })
			b.dispatch(c)
			return
		}
		b.evaluated(c, e, result)
	})
}

func (b *broker) freePlanner(service uint64) {
	for _, p := range b.planners {
		if p.busyWith != nil && p.busyWith.service == service {
			p.busyWith = nil
		}
	}
}

// evaluated need not remove the tasks that were placed: their Changes have come first.
func (b *broker) evaluated(c *kit.Context, e *entry, result *plumbing.Evaluated) {
	b.flying.Delete(e.service)
	b.flyingTasks -= e.flown
	if result.Placed > 0 {
		e.rank.Turn, e.woken, e.since = b.nextTurn(), false, c.Now()
	}
	returned := &plumbing.Return{Service: e.service}
	for _, refusal := range result.Refusals {
		if refusal.Failure.GetCode() == messages.FailureCode_FAILURE_CODE_NO_ROOM {
			continue
		}
		if candidate, ok := e.candidates.Delete(refusal.Task); ok {
			returned.Tasks = append(returned.Tasks, candidate.Task)
		}
	}
	if len(returned.Tasks) > 0 && e.spec.GetGang() {
		for _, candidate := range e.candidates.Values() {
			returned.Tasks = append(returned.Tasks, candidate.Task)
		}
		e.candidates.Clear()
	}
	if len(returned.Tasks) > 0 {
		c.Send(b.Ballot, returned)
	}

	snapshot := b.Registry.Snapshot()
	if !result.NoRoom || !b.park(c, snapshot, e) {
		b.enqueue(snapshot, e)
	}
	b.expected.review(snapshot, e.service)
	if result.Placed > 0 && b.reserve.kept.GetService() == e.service {
		b.keep(c, snapshot, nil)
	}
	b.dispatch(c)
}
