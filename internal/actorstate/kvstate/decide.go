package kvstate

import (
	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/plumbing"
)

// commit adds a shard's commit to the transaction, or says why not.
func (t *txn) commit(c *shardCommit) (refusal string, err error) {
	service, err := t.service(c.serviceID())
	if err != nil {
		return "", err
	}
	stored := &plumbing.StateShard{}
	if err := decode(t.cache.values[fences+c.id], stored); err != nil {
		return "", err
	}
	fence := stored.Fence
	sameTask := c.task == fence.GetTask()
	recount := c.hasCount && c.count != service.ShardCount
	switch {
	case c.task < t.root.FirstTask:
		return actorstate.RefusedRestored, nil
	case c.task < service.FirstTask:
		return actorstate.RefusedDeleted, nil
	case service.Deleting:
		return actorstate.RefusedDeleting, nil
	case c.task < fence.GetTask():
		return actorstate.RefusedSuperseded, nil
	case c.checkOnly, sameTask && c.sequence == fence.GetSequence():
		return "", nil
	case sameTask && c.sequence < fence.GetSequence():
		return actorstate.RefusedLate, nil
	case recount && service.Actors > 0:
		return actorstate.RefusedCount(service.ShardCount, c.count), nil
	case recount && c.task <= service.LastTask:
		return actorstate.RefusedSuperseded, nil
	case !t.hasRoomFor(c):
		return fullMessage(t.quota), nil
	}
	if recount {
		service.FirstTask = max(service.FirstTask, service.LastTask+1)
	}
	return "", t.apply(service, c)
}

// hasRoomFor is true of every commit that does not grow the store.
func (t *txn) hasRoomFor(c *shardCommit) bool {
	var growth int64
	if t.cache.values[fences+c.id] == nil {
		growth = fenceCost(c.shard)
	}
	for _, write := range c.writes {
		identity := identityOf(write.key)
		growth += write.cost(identity) - t.cache.headers[write.key].cost(identity)
	}
	return growth <= 0 || t.root.Used+growth <= hardLimit(t.quota)
}

func (t *txn) apply(service *plumbing.StateService, c *shardCommit) error {
	t.touch(c.serviceID())
	service.Namespace, service.Service = c.namespace, c.service
	service.LastTask = max(service.LastTask, c.task)
	if c.hasCount {
		service.ShardCount = c.count
	}
	if t.cache.values[fences+c.id] == nil {
		service.Fences++
		t.root.Used += fenceCost(c.shard)
	}
	for _, write := range c.writes {
		t.setEntry(service, write)
	}
	fence := &plumbing.Fence{Task: c.task, Sequence: c.sequence}
	return t.put(fences+c.id, &plumbing.StateShard{Shard: c.shard, Fence: fence})
}

// full is the field of that name in a StateCommitted.
func (t *txn) full() string {
	if t.root.Used < t.quota {
		return ""
	}
	return fullMessage(t.quota)
}
