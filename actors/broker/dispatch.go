package broker

import (
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/scheduler/place"
)

const (
	// maxEvaluations bounds the evaluations that are under way at once, and with them the arbiter's queue.
	maxEvaluations = 256
	// maxEvaluatingTasks is enough to keep the registrar's batches full. More would only wait further on,
	// where nothing can pass them, and make each plan costlier to count.
	maxEvaluatingTasks = 12_000
	// Behind more than longQueue entries, one with at most smallEntry tasks goes before others of its priority.
	longQueue, smallEntry = 32, 8
	// evaluationTimeout outlasts a planner's wait for the arbiter.
	evaluationTimeout = 6 * time.Second
	retryDelay        = 50 * time.Millisecond
)

type planner struct {
	pid *actor.PID
	// busyWith is the entry whose plan has not reached the arbiter yet.
	busyWith *entry
}

// dispatch hands entries to idle planners, until the next one has to wait.
func (b *broker) dispatch(c *kit.Context) {
	for b.evaluating.Len() < maxEvaluations && b.evaluatingTasks < maxEvaluatingTasks {
		e, ok := b.next()
		idle := slices.IndexFunc(b.planners, func(p *planner) bool { return p.busyWith == nil })
		if !ok || idle < 0 || b.expected.outranks(e) || b.mightOvertake(e) || b.dependsOnEvaluation(e) {
			return
		}
		b.dequeue(e)
		b.smallInARow++
		if e.candidates.Len() > smallEntry {
			b.smallInARow = 0
		}
		b.evaluate(c, b.planners[idle], e)
	}
}

// next lets small entries pass a backlog of large ones, a few at a time so that those keep moving.
func (b *broker) next() (*entry, bool) {
	first, ok := b.queue.Peek()
	small, anySmall := b.smallQueue.Peek()
	mayPass := anySmall && b.queue.Len() > longQueue && b.smallInARow < longQueue
	if mayPass && !first.woken && small.rank.Priority == first.rank.Priority {
		return small, true
	}
	return first, ok
}

// mightOvertake reports whether another planner could get an entry to the arbiter before one that outranks it.
func (b *broker) mightOvertake(e *entry) bool {
	return slices.ContainsFunc(b.planners, func(p *planner) bool {
		other := p.busyWith
		return other != nil && (other.rank.Priority > e.rank.Priority || other.woken && e.woken)
	})
}

// dependsOnEvaluation reports whether an entry has to wait for one that is being evaluated, because one of the two
// would choose otherwise if it saw the other, in a way that the arbiter does not check.
func (b *broker) dependsOnEvaluation(e *entry) (depends bool) {
	b.evaluating.Scan(func(_ uint64, other *entry) bool {
		depends = e.hasDependents || other.hasDependents || place.PreferApart(e.spec, other.spec)
		return !depends
	})
	return depends
}

func (b *broker) evaluate(c *kit.Context, p *planner, e *entry) {
	p.busyWith = e
	b.evaluating.Set(e.service, e)
	e.evaluatingTasks = e.candidates.Len()
	b.evaluatingTasks += e.evaluatingTasks
	request := &plumbing.Evaluate{Service: e.service, Candidates: e.candidates.Values()}
	if service := b.Registry.Snapshot().ServiceView(e.service); service != nil {
		request.Hints, _ = b.hints(c, service)
	}
	e.evaluation = kit.Ask(c, p.pid, request, evaluationTimeout, func(result *plumbing.Evaluated, err error) {
		b.freePlanner(e.service)
		if err != nil {
			c.Log().Debug("an evaluation failed", "service", e.service, "error", err)
			e.evaluation = c.After(retryDelay, func() { b.evaluated(c, e, &plumbing.Evaluated{}) })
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

// evaluated takes in a planner's result. The broker hears of a commit before it gets the result, so the tasks that
// were placed are no longer among the candidates.
func (b *broker) evaluated(c *kit.Context, e *entry, result *plumbing.Evaluated) {
	b.evaluating.Delete(e.service)
	b.evaluatingTasks -= e.evaluatingTasks
	if result.Placed > 0 {
		e.rank.Sequence = b.nextSequence()
		e.waitingSince = c.Now()
		e.woken = false
	}
	b.returnRefused(c, e, result.Refusals)

	snapshot := b.Registry.Snapshot()
	if result.NoRoom {
		b.parkOrEnqueue(c, snapshot, e)
	} else {
		b.enqueue(snapshot, e)
	}
	b.expected.clearIfIdle(snapshot, e.service)
	if result.Placed > 0 && b.reservation.current.GetService() == e.service {
		b.setReservation(c, snapshot, nil)
	}
	b.dispatch(c)
}

// returnRefused sends the tasks that were refused for anything but room to be voted on again. A gang goes whole.
func (b *broker) returnRefused(c *kit.Context, e *entry, refusals []*plumbing.Refusal) {
	returned := &plumbing.Return{Service: e.service}
	for _, refusal := range refusals {
		if refusal.Failure.GetCode() == messages.FailureCode_FAILURE_CODE_NO_ROOM {
			continue
		}
		if candidate, ok := e.candidates.Delete(refusal.Task); ok {
			returned.Tasks = append(returned.Tasks, candidate.Task)
		}
	}
	if len(returned.Tasks) == 0 {
		return
	}
	if e.spec.GetGang() {
		for _, candidate := range e.candidates.Values() {
			returned.Tasks = append(returned.Tasks, candidate.Task)
		}
		e.candidates.Clear()
	}
	c.Send(b.Ballot, returned)
}
