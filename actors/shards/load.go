package shards

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// loads reads the records of new entities, in batches.
type loads struct {
	request request
	// pending has the entities that wait for a load to begin, and entities those of the one that is under way.
	pending, entities []*entity
}

func (h *host) load(e *entity) { h.loads.pending = append(h.loads.pending, e) }

// loadAll is for the entities that were called before their shard had its fence.
func (h *host) loadAll(s *shard) {
	for _, e := range s.byUse.Members() {
		h.load(e)
	}
}

func (h *host) startLoad() {
	l := &h.loads
	if len(l.pending) == 0 || l.request.underWay() {
		return
	}
	var shards []*shard
	byShard := map[*shard][]*entity{}
	taken := 0
	for ; taken < min(len(l.pending), actorstate.MaxLoads) && len(shards) < actorstate.MaxCommitShards; taken++ {
		e := l.pending[taken]
		if e.shard.ended {
			continue
		}
		if byShard[e.shard] == nil {
			shards = append(shards, e.shard)
		}
		byShard[e.shard] = append(byShard[e.shard], e)
	}
	l.pending = slices.Delete(l.pending, 0, taken)
	question := &plumbing.LoadState{}
	for _, s := range shards {
		part := &plumbing.ShardLoad{Key: s.key}
		for _, e := range byShard[s] {
			part.Identities = append(part.Identities, e.identity)
		}
		question.Shards = append(question.Shards, part)
		l.entities = append(l.entities, byShard[s]...)
	}
	if len(shards) == 0 {
		h.startLoad()
		return
	}
	ask(h, &l.request, question, h.loadedAll, h.loadAgain)
}

// loadAgain has the entities that a load has not given wait for the next.
func (h *host) loadAgain() {
	h.loads.pending = append(h.loads.entities, h.loads.pending...)
	h.loads.entities = nil
}

func (h *host) loadedAll(answer *plumbing.StateLoaded) error {
	l := &h.loads
	if len(answer.Records) == 0 || len(answer.Records) > len(l.entities) {
		return errMalformedAnswer
	}
	entities := l.entities[:len(answer.Records)]
	l.entities = l.entities[len(entities):]
	h.loadAgain()
	for i, e := range entities {
		if !e.shard.ended {
			h.loaded(e, answer.Records[i])
		}
	}
	return nil
}

func (h *host) loaded(e *entity, stored []byte) {
	s, w := e.shard, e.busy()
	early := w.early
	w.early = nil
	s.running -= len(early)
	record := &plumbing.ActorRecord{}
	if err := proto.Unmarshal(stored, record); err != nil {
		h.unreadable(e, early, err)
		return
	}
	e.loaded, e.stored = true, stored
	w.record, w.size = record, len(stored)
	if !s.onDemand() {
		h.activate(e)
	}
	h.wake(e)
	for _, waiting := range early {
		h.admit(e, waiting)
	}
	e.settle()
}

// unreadable leaves a record as it is. No actor starts on it.
func (h *host) unreadable(e *entity, early []waiter, cause error) {
	s := e.shard
	text := fmt.Sprintf("the stored record of the actor %q is damaged: %v", s.nameOf(e.identity), cause)
	failure := messages.Failf(messages.FailureCode_FAILURE_CODE_UNREADABLE, "%s", clean(text))
	for _, w := range early {
		h.answer(s, w, outcome{failure: failure})
	}
	h.print(s, failure.Message)
	if s.onDemand() {
		h.drop(e)
	} else {
		h.fail(s, failure.Message, 1)
	}
}
