package link

import (
	"context"
	"fmt"
	"maps"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// commit refuses the shards that are not the node's, and has the store check and apply the others.
func (e *actorsEnd) commit(c *kit.Context, call uint64, commit *plumbing.CommitState) {
	snapshot, now := e.Registry.Snapshot(), c.Now()
	// An older server would leave the state out of its backups.
	if failure := snapshot.NeedCurrentLevel("actors are to keep state"); failure != nil {
		e.send(c, call, failure)
		return
	}
	refusals := make([]string, len(commit.Shards))
	allowed := &plumbing.CommitState{}
	for i, shard := range commit.Shards {
		if e.shards.hasTask(snapshot, now, shard.Key, shard.Fence.GetTask()) {
			allowed.Shards = append(allowed.Shards, shard)
		} else {
			refusals[i] = fmt.Sprintf("task %d is not assigned to this node", shard.Fence.GetTask())
		}
	}
	if len(allowed.Shards) == 0 {
		e.send(c, call, &plumbing.StateCommitted{Refusals: refusals})
		return
	}
	store := e.ActorState
	e.useStore(c, call, outcomeUnknown, func(ctx context.Context) (proto.Message, error) {
		stored, err := store.Commit(ctx, allowed)
		if err != nil {
			return nil, err
		}
		rest := stored.Refusals
		for i := range refusals {
			if refusals[i] == "" {
				refusals[i], rest = rest[0], rest[1:]
			}
		}
		return &plumbing.StateCommitted{Refusals: refusals, Full: stored.Full}, nil
	})
}

func (e *actorsEnd) load(c *kit.Context, call uint64, load *plumbing.LoadState) {
	keys := make([]*plumbing.ShardKey, len(load.Shards))
	for i, shard := range load.Shards {
		keys[i] = shard.Key
	}
	store := e.ActorState
	e.read(c, call, keys, func(ctx context.Context) (proto.Message, error) {
		return store.Load(ctx, load)
	})
}

func (e *actorsEnd) listWakes(c *kit.Context, call uint64, list *plumbing.ListWakes) {
	store, keys := e.ActorState, []*plumbing.ShardKey{list.Key}
	e.read(c, call, keys, func(ctx context.Context) (proto.Message, error) {
		return store.Wakes(ctx, list)
	})
}

// read has the store answer a request, if that names only the node's shards.
func (e *actorsEnd) read(
	c *kit.Context, call uint64, keys []*plumbing.ShardKey, work func(context.Context) (proto.Message, error),
) {
	snapshot, now := e.Registry.Snapshot(), c.Now()
	for _, key := range keys {
		if !e.shards.has(snapshot, now, key) {
			const format = "%.100q of %.100q is not assigned to this node"
			e.send(c, call, messages.Failf(forbidden, format, key.GetShard(), key.GetService()))
			return
		}
	}
	e.useStore(c, call, unavailable, work)
}

// shardMemory is how long a list of a node's tasks is used. A shard stays the node's until it has been missing for
// twice as long. Requests that were under way as a task ended then fail no others.
const shardMemory = time.Minute

// ownShards knows which shards a node may touch: those of the actors that are its tasks, or lately were.
type ownShards struct {
	node uint64
	// The times are when each was last listed.
	tasks  map[uint64]ownTask
	shards map[shardID]time.Time
	// version and listed are those of the last listing.
	version uint64
	listed  time.Time
}

type shardID struct{ namespace, service, shard string }

type ownTask struct {
	shard shardID
	seen  time.Time
}

func idOf(key *plumbing.ShardKey) shardID {
	return shardID{key.GetNamespace(), key.GetService(), key.GetShard()}
}

func (o *ownShards) has(snapshot *registry.Snapshot, now time.Time, key *plumbing.ShardKey) bool {
	return o.check(snapshot, now, func() bool { return !o.shards[idOf(key)].IsZero() })
}

// hasTask also makes sure that the task is the shard's, or a node could raise a fence above every later task.
func (o *ownShards) hasTask(snapshot *registry.Snapshot, now time.Time, key *plumbing.ShardKey, task uint64) bool {
	return o.check(snapshot, now, func() bool {
		own, found := o.tasks[task]
		return found && own.shard == idOf(key)
	})
}

// check lists the node's tasks again if the list is old, or if it may lack what is looked for.
func (o *ownShards) check(snapshot *registry.Snapshot, now time.Time, found func() bool) bool {
	if now.Sub(o.listed) > shardMemory || o.version != snapshot.Version() && !found() {
		o.list(snapshot, now)
	}
	return found()
}

func (o *ownShards) list(snapshot *registry.Snapshot, now time.Time) {
	if o.tasks == nil {
		o.tasks, o.shards = make(map[uint64]ownTask), make(map[shardID]time.Time)
	}
	o.version, o.listed = snapshot.Version(), now
	for task := range snapshot.TasksOn(o.node) {
		own, known := o.tasks[task.Id]
		if !known {
			wanted := snapshot.Revision(task.Service, task.Revision).GetSpec().GetTemplate().GetActor()
			if wanted == nil {
				continue
			}
			service := snapshot.Service(task.Service)
			own.shard = shardID{service.Namespace, service.Name, named.ShardName(wanted.OnDemand, task.Item, task.Slot)}
		}
		own.seen = now
		o.tasks[task.Id], o.shards[own.shard] = own, now
	}
	oldest := now.Add(-2 * shardMemory)
	maps.DeleteFunc(o.shards, func(_ shardID, seen time.Time) bool { return seen.Before(oldest) })
	maps.DeleteFunc(o.tasks, func(_ uint64, own ownTask) bool { return own.seen.Before(oldest) })
}
