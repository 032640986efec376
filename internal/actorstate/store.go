// Package actorstate says what a store of actors' state does. That state is kept apart from the registry.
//
// A store holds one record for each actor, which it does not read, and one fence for each shard. Only a server uses
// it, on behalf of nodes.
package actorstate

import (
	"context"

	"github.com/troupe/troupe/internal/plumbing"
)

const (
	// MaxRecordBytes bounds an actor's record: its state, reminders and outbox, and the requests that it remembers.
	MaxRecordBytes = 768 << 10
	// A commit has at most MaxCommitWrites writes. Their identities and records come to at most MaxCommitBytes.
	MaxCommitWrites, MaxCommitBytes = 2048, 1 << 20
	// MaxCommitShards bounds the shards of a commit, and MaxLoads the identities of a load.
	MaxCommitShards, MaxLoads = 512, 2048
	// MaxLoadBytes is the size of records at which a load stops.
	MaxLoadBytes = 4 << 20
)

// Store is safe for concurrent use, also by several servers. It neither keeps nor changes what it is given.
type Store interface {
	// Commit applies each shard's commit whose fence is higher than the stored one, and stores that fence with it. One
	// that is check_only passes unless the stored fence is of a later task. One that has a shard_count is refused if
	// the service has records from another count. Commit returns once all that is durable. After an error, any of the
	// shards' commits may be stored, even later.
	Commit(ctx context.Context, commit *plumbing.CommitState) (*plumbing.StateCommitted, error)
	// Load reflects every Commit that returned before it began.
	Load(ctx context.Context, load *plumbing.LoadState) (*plumbing.StateLoaded, error)
	// Wakes reflects those too.
	Wakes(ctx context.Context, list *plumbing.ListWakes) (*plumbing.WakeList, error)
}
