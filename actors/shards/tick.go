package shards

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/stacks"
	"github.com/troupe/troupe/internal/units"
)

// The host counts ticks and not time, so that a pause of its process makes no actor seem idle or hung.
const (
	tickInterval = time.Second

	defaultIdleAfter, defaultHungAfter = 5 * time.Minute, time.Minute
	// probeTicks is how often the actors of slots are checked while nobody calls them.
	probeTicks = 5
	// maxPassivations bounds the work of one tick.
	maxPassivations = 50_000
)

func (h *host) tickLater() {
	if !h.ticker.Waiting() {
		h.ticker = h.after(tickInterval, h.tick)
	}
}

// hasPassed reports whether at least some time has passed since a tick.
func (h *host) hasPassed(duration time.Duration, tick uint64) bool {
	return time.Duration(h.ticks-tick)*tickInterval >= duration+tickInterval
}

func (h *host) tick() {
	h.ticks++
	h.stacks = sync.OnceValue(stacks.Take)
	defer func() { h.stacks = nil }()
	h.checkDeliveries()
	for _, r := range []*request{&h.commits.request, &h.loads.request} {
		if r.answer.Waiting() && h.ticks-r.since > 1 {
			h.tellOfStore(r)
		}
	}
	budget := maxPassivations
	hasEntities := len(h.open) > 0
	for _, s := range h.allShards() {
		s.dropSpares()
		if s.onDemand() {
			budget -= h.passivate(s, budget)
		} else if own := s.entities[""]; own != nil && s.kind != nil && !s.start.Job && h.ticks%probeTicks == 0 {
			h.probe(own)
		}
		hasEntities = hasEntities || len(s.entities) > 0
	}
	if hasEntities {
		h.tickLater()
	}
}

// checkDeliveries gives up on replies that nobody waits for any more, and on actors that are hung.
func (h *host) checkDeliveries() {
	late := slices.DeleteFunc(slices.Collect(maps.Values(h.open)), func(d *delivery) bool { return !h.isLate(d) })
	slices.SortFunc(late, func(a, b *delivery) int { return cmp.Compare(a.number, b.number) })
	for _, d := range late {
		e := d.entity
		switch {
		case h.open[d.number] != d:
		case d.handled:
			h.finish(d, replyLost("the actor has not replied in time"))
		default:
			h.abandon(e, d)
		}
		e.settle()
	}
}

func (h *host) isLate(d *delivery) bool {
	e := d.entity
	if d.handled {
		return d.deadline().Before(h.now)
	}
	// The driver looks after a plain task.
	mayHang := e.shard.kind != nil && !e.shard.start.Job && e.activation != nil
	return mayHang && e.work.queue.Front().Value == d && h.hasPassed(hungAfter(e.shard), e.usedAt)
}

func hungAfter(s *shard) time.Duration { return cmp.Or(s.kind.HungAfter, defaultHungAfter) }

// probe finds out whether the actor of a slot is hung, even if nobody calls it.
func (h *host) probe(e *entity) {
	switch {
	case e.activation == nil:
	case len(e.busy().barriers) == 0:
		if e.work.queue.Front() == nil {
			h.touch(e)
		}
		h.afterTurn(e, func() {})
	case h.hasPassed(hungAfter(e.shard), e.usedAt):
		h.abandon(e, nil)
	}
}

// abandon gives up on an actor that does not return. Its goroutine stays, and can store nothing more.
func (h *host) abandon(e *entity, culprit *delivery) {
	s := e.shard
	// It is not a failure to try again after: the message would most likely hang another goroutine.
	failure := named.Invalid("the actor was hung: it spent more than %s on one message", units.Duration(hungAfter(s)))
	const format = "the actor %q is abandoned, after more than %s on one message\n\n%s"
	h.print(s, fmt.Sprintf(format, s.nameOf(e.identity), units.Duration(hungAfter(s)), h.stacks().Of(e.activation)))
	h.giveUp(e, culprit, failure)
}

// passivate drops the entities that have been idle for long enough, and returns how many it has looked at.
func (h *host) passivate(s *shard, limit int) (count int) {
	idleAfter := cmp.Or(s.kind.IdleAfter, defaultIdleAfter)
	for link := s.byUse.Front(); link != nil && count < limit && h.hasPassed(idleAfter, link.Value.usedAt); count++ {
		e := link.Value
		link = link.Next()
		awaitsFuture := e.activation != nil && e.activation.continuations.Load() > 0
		if e.work == nil && e.loaded && !awaitsFuture {
			h.drop(e)
		} else if e.work == nil || e.work.queue.Front() == nil {
			h.touch(e)
		}
	}
	return count
}

func (h *host) drop(e *entity) {
	h.deactivate(e)
	e.shard.byUse.Remove(&e.inUse)
	delete(e.shard.entities, e.identity)
}
