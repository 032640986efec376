package shards

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/plumbing"
)

// commits stores all that the node's entities have changed, one commit at a time.
type commits struct {
	request request
	// pending has the entities that wait for a commit to begin, and entities those of the one that is under way.
	pending, entities []*entity
	// lastTaken is how many entities the latest commit had.
	lastTaken int
	// acquiring has the shards that have yet to raise their fences.
	acquiring []*shard
	// full is set while the store is at its quota, to what it says of that.
	full string
}

// held is an answer to a waiter, a reply to a PID, or a report to the driver, that waits for a commit.
type held struct {
	to waiter
	outcome
	local  *localReply
	report proto.Message
}

// written is an entity's part of a commit.
type written struct {
	// write is nil if the commit only checks the fence.
	write *plumbing.StateWrite
	held  []held
	// wakeAt is when the record next needs attention, its outbox aside.
	wakeAt int64
	// sends are the entries of the outbox that may be tried once it is stored.
	sends   []*plumbing.OutboxEntry
	triedAt int64
}

// waiters returns those whose answers wait for a commit.
func (w *work) waiters() (all []waiter) {
	waiting := w.held
	if w.committing != nil {
		waiting = slices.Concat(w.committing.held, waiting)
	}
	for _, next := range waiting {
		if next.to.client != nil {
			all = append(all, next.to)
		}
	}
	return all
}

// hold sends something once all that the entity has done is stored, and its shard is known not to have moved.
func (h *host) hold(e *entity, what held) {
	if !e.shard.durable() {
		h.sendHeld(e.shard, what)
		return
	}
	e.busy().held = append(e.busy().held, what)
	h.markPending(e)
}

func (h *host) sendHeld(s *shard, what held) {
	switch {
	case what.report != nil:
		h.report(s, what.report)
	case what.local != nil:
		h.System.Root.Send(what.local.to, what.local.reply)
	default:
		h.answer(s, what.to, h.inEncodingOf(what.to.call, what.outcome))
	}
}

func (h *host) markDirty(e *entity) {
	e.busy().dirty = true
	h.markPending(e)
}

func (h *host) markPending(e *entity) {
	if !e.work.pending {
		e.work.pending = true
		e.shard.uncommitted++
		h.commits.pending = append(h.commits.pending, e)
	}
}

// batch is a commit that is being put together.
type batch struct {
	sequence      uint64
	commit        plumbing.CommitState
	shards        []*shard
	parts         map[*shard]*plumbing.ShardCommit
	writes, bytes int
}

// partOf returns nil if the batch has no room for another shard.
func (b *batch) partOf(s *shard) *plumbing.ShardCommit {
	if b.parts[s] == nil && len(b.shards) < actorstate.MaxCommitShards {
		fence := &plumbing.Fence{Task: s.task, Sequence: b.sequence}
		b.parts[s] = &plumbing.ShardCommit{Key: s.key, Fence: fence, CheckOnly: true}
		b.shards = append(b.shards, s)
		b.commit.Shards = append(b.commit.Shards, b.parts[s])
	}
	return b.parts[s]
}

// share returns how many of the pending entities the next commit takes. Callers that wait for their replies fall into
// two groups: one is being stored while the other makes its next calls. If one group had nearly all of them, the store
// and the nodes would take turns to be idle. So a large commit is evened out with the one before.
func (c *commits) share() int {
	const small = 128
	return min(len(c.pending), max(small, (len(c.pending)+c.lastTaken)/2))
}

func (h *host) startCommit() {
	c := &h.commits
	if len(c.pending)+len(c.acquiring) == 0 || c.request.underWay() {
		return
	}
	b := &batch{sequence: h.lastCommit.Add(1), parts: map[*shard]*plumbing.ShardCommit{}}
	taken := 0
	for share := c.share(); taken < share && h.addEntity(b, c.pending[taken]); {
		taken++
	}
	c.lastTaken = taken
	c.pending = slices.Delete(c.pending, 0, taken)
	c.acquiring = slices.DeleteFunc(c.acquiring, func(s *shard) bool { return s.ended || s.acquired })
	for _, s := range c.acquiring {
		if part := b.partOf(s); part != nil {
			part.CheckOnly, part.ShardCount = false, proto.Uint32(s.start.Shards)
		}
	}
	if len(b.shards) > 0 {
		ask(h, &c.request, &b.commit, func(answer *plumbing.StateCommitted) error { return h.committed(b, answer) },
			h.commitFailed)
	}
}

// addEntity reports false if the batch is full.
func (h *host) addEntity(b *batch, e *entity) bool {
	if e.shard.ended {
		return true
	}
	w := e.work
	size := actorstate.WriteBytes(&plumbing.StateWrite{Identity: e.identity}) + w.size + entryBytes
	fits := b.writes < actorstate.MaxCommitWrites && b.bytes+size <= actorstate.MaxCommitBytes
	if w.dirty && !fits && b.writes > 0 {
		return false
	}
	part := b.partOf(e.shard)
	if part == nil {
		return false
	}
	next := &written{held: w.held}
	if w.dirty {
		h.encode(e, next)
		part.Writes, part.CheckOnly = append(part.Writes, next.write), false
		b.writes++
		b.bytes += actorstate.WriteBytes(next.write)
	}
	w.held, w.dirty, w.pending, w.committing = nil, false, false, next
	h.commits.entities = append(h.commits.entities, e)
	return true
}

func (h *host) encode(e *entity, next *written) {
	record := h.recordOf(e)
	h.forgetOld(record)
	next.sends = h.prepareSends(e)
	next.triedAt = record.TriedAt
	e.stored, _ = proto.Marshal(record) // only invalid UTF-8 could fail, and all names are checked
	e.work.size = len(e.stored)
	if len(e.stored) > 0 {
		next.wakeAt = wakeAt(record)
	}
	next.write = &plumbing.StateWrite{Identity: e.identity, Record: e.stored, WakeAt: next.wakeAt}
	if len(record.Outbox) > 0 {
		// Whoever has the shard next must go on sending.
		next.write.WakeAt = 1
	}
}

func (h *host) committed(b *batch, answer *plumbing.StateCommitted) error {
	if len(answer.Refusals) != len(b.shards) {
		return errMalformedAnswer
	}
	h.commits.full = answer.Full
	for i, s := range b.shards {
		switch {
		case s.ended:
		case answer.Refusals[i] != "":
			h.fail(s, answer.Refusals[i], 1)
		case !s.acquired:
			h.ready(s)
		}
	}
	for _, e := range h.takeCommitting() {
		stored := e.work.committing
		e.work.committing = nil
		for _, what := range stored.held {
			h.sendHeld(e.shard, what)
		}
		h.wakeBy(e.shard, stored.wakeAt)
		h.send(e, stored)
		e.settle()
	}
	return nil
}

// commitFailed has the entities wait for another commit, which will store all that this one would have.
func (h *host) commitFailed() {
	for _, e := range h.takeCommitting() {
		w, lost := e.work, e.work.committing
		w.committing = nil
		w.held = append(lost.held, w.held...)
		w.dirty = w.dirty || lost.write != nil
		h.markPending(e)
	}
}

// takeCommitting returns the entities of the commit that has ended, but for those whose shards have too.
func (h *host) takeCommitting() []*entity {
	entities := slices.DeleteFunc(h.commits.entities, func(e *entity) bool { return e.shard.ended })
	h.commits.entities = nil
	for _, e := range entities {
		e.shard.uncommitted--
	}
	return entities
}
