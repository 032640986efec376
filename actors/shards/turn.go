package shards

import (
	"fmt"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const goPanicExitCode = 2

// turn is what an activation has done with one message, or in one continuation.
type turn struct {
	from *activation
	// delivery is set if the message was one. starts and stops are set for the actor's first and last turns.
	delivery               *delivery
	starts, stops, barrier bool

	// reply is to the delivery. After a failure, the turn has changed nothing.
	replied bool
	reply   *plumbing.Payload
	failure *messages.Failure
	// undone is set if it had made changes before it failed.
	undone bool
	// crash is set if the activation cannot go on.
	crash    *messages.Failure
	panicked bool

	// state is the new one if it has changed, and nil if that is empty.
	changed      bool
	state        *plumbing.Payload
	reminders    []*plumbing.Reminder
	sends        []*plumbing.OutboxEntry
	lateReplies  []lateReply
	localReplies []localReply
}

// lateReply is to the delivery of an earlier turn.
type lateReply struct {
	to *delivery
	outcome
}

// localReply is to a message that came by the actor's PID.
type localReply struct {
	to    *actor.PID
	reply any
}

func (t *turn) changes() bool { return t.changed || len(t.reminders)+len(t.sends) > 0 }

// isRead reports whether a turn leaves nothing to store. A request that has changed nothing, has its reply and has no
// ID may as well be handled again.
func (t *turn) isRead() bool {
	return !t.changes() && (t.delivery == nil || t.reply != nil && t.delivery.call.GetKey() == nil)
}

func (t *turn) matters() bool {
	hasReplies := len(t.lateReplies)+len(t.localReplies) > 0
	return t.delivery != nil || t.stops || t.barrier || t.crash != nil || t.changes() || hasReplies
}

func (h *host) applyTurn(t *turn) {
	s, e := t.from.shard, t.from.entity
	if h.shards[s.task] != s || e.activation != t.from {
		return
	}
	defer e.settle()
	h.touch(e)
	t.from.hasDelivered = t.from.hasDelivered || t.delivery != nil
	switch {
	case t.barrier:
	case t.stops:
		h.stopped(e, t)
	case t.crash != nil:
		h.crashed(e, t)
	case h.isStale(t.delivery):
		// The activation has skipped it.
		t.from.addBegun(-1)
		h.finish(t.delivery, outcome{})
	case t.failure != nil && t.delivery != nil:
		t.from.addBegun(-1)
		h.reject(t.delivery, t.failure)
		h.sendOtherReplies(e, t)
	default:
		h.acceptIfFit(e, t)
	}
	h.passBarriers(e, t)
}

func (h *host) acceptIfFit(e *entity, t *turn) {
	t.crash = h.whyNotStored(e, t)
	switch {
	case t.crash == nil:
		h.accept(e, t)
	case t.delivery == nil:
		h.crashed(e, t)
	default:
		h.replace(e, t.delivery, t.crash)
	}
}

func (h *host) accept(e *entity, t *turn) {
	if t.changes() {
		h.change(e, t)
	}
	if len(t.reminders) > 0 {
		t.from.remindersApplied++
	}
	if d := t.delivery; d != nil {
		t.from.addBegun(-1)
		h.handled(d, t)
	}
	h.sendOtherReplies(e, t)
}

func (h *host) sendOtherReplies(e *entity, t *turn) {
	for _, late := range t.lateReplies {
		h.replyLate(late.to, late.outcome)
	}
	for _, local := range t.localReplies {
		h.hold(e, held{local: &local})
	}
}

func (h *host) handled(d *delivery, t *turn) {
	e := d.entity
	if d.reminder != nil {
		h.reminderFired(d)
	}
	if e.shard.durable() && d.call != nil && !t.isRead() {
		h.remember(d, t.reply)
	}
	if !d.wantsReply || t.replied || len(d.waiters) == 0 {
		h.finish(d, outcome{reply: t.reply})
		return
	}
	d.unlist()
	d.handled = true
	e.work.unanswered.PushBack(&d.link, d)
	e.shard.unanswered++
}

// replyLate answers a delivery from outside its own turn.
func (h *host) replyLate(d *delivery, result outcome) {
	e := d.entity
	if h.open[d.number] != d || !d.wantsReply && result.failure == nil {
		return
	}
	defer e.settle()
	if result.failure != nil && (e.shard.durable() || result.failure.Code != refused) {
		result.failure = withDoubt(result.failure)
	}
	switch {
	case !d.handled:
		// The actor has no state, and its turn is not over.
		h.tell(d, result)
		return
	case e.shard.durable() && result.reply != nil:
		h.remember(d, result.reply)
	}
	h.finish(d, result)
}

// afterTurn calls run once the host has applied the turn that the entity's actor is in. It may never do so.
func (h *host) afterTurn(e *entity, run func()) { h.withTurn(e, func(*turn) { run() }) }

// withTurn is afterTurn for those who need that turn. If the actor is in none that matters, they get the next.
func (h *host) withTurn(e *entity, run func(*turn)) {
	if e.activation != nil {
		e.busy().barriers = append(e.busy().barriers, run)
		h.System.Root.Send(e.activation.pid, barrier{})
	}
}

func (h *host) passBarriers(e *entity, t *turn) {
	if e.work == nil {
		return
	}
	barriers := e.work.barriers
	e.work.barriers = nil
	for _, run := range barriers {
		run(t)
	}
}

func (h *host) crashed(e *entity, t *turn) {
	s, culprit := e.shard, t.delivery
	if first := e.busy().queue.Front(); t.starts && first != nil {
		culprit = first.Value
	}
	if !t.panicked {
		h.print(s, fmt.Sprintf("the actor %q failed: %s", s.nameOf(e.identity), t.crash.Message))
	}
	h.giveUp(e, culprit, t.crash)
}

// giveUp replaces an actor that has failed. If that is a task's own, it fails the task, whose policy then applies.
func (h *host) giveUp(e *entity, culprit *delivery, failure *messages.Failure) {
	s := e.shard
	if s.onDemand() {
		h.replace(e, culprit, failure)
		return
	}
	if culprit != nil {
		// It is not held, since the shard will commit no more.
		result := outcome{failure: failure}
		if !s.durable() {
			result.failure = withDoubt(failure)
		}
		for _, w := range culprit.waiters {
			h.answer(s, w, result)
		}
		culprit.waiters = nil
	}
	h.fail(s, failure.Message, goPanicExitCode)
}

// stopped handles an actor that has stopped itself, or been stopped by another.
func (h *host) stopped(e *entity, t *turn) {
	e.activation.hasStopped = true
	h.passBarriers(e, t)
	failure := messages.Failf(unavailable, "the actor stopped")
	if e.shard.onDemand() {
		// One that stops as it starts would otherwise be started for ever.
		var culprit *delivery
		if first := e.busy().queue.Front(); first != nil && !e.activation.hasDelivered {
			culprit = first.Value
		}
		h.replace(e, culprit, failure)
		return
	}
	h.hold(e, held{report: &messages.ActorFailed{Reason: "its actor stopped without reporting that it was done"}})
}
