// Package actorstate says what a store of actors' state does. That state is kept apart from the registry.
//
// A store holds one record for each actor, which it does not read, and one fence for each shard. Only a server uses
// it, on behalf of nodes. Package kvstate is the store in memory, on bbolt and on etcd, and package statetest is the
// suite that every store passes.
package actorstate

import (
	"context"
	"errors"
	"iter"

	"github.com/troupe/troupe/internal/plumbing"
)

var (
	// ErrInUse means that nothing was deleted, since a later task has committed.
	ErrInUse = errors.New("a newer task is using that state")
	// ErrNotEmpty means that nothing was imported, since the store has state.
	ErrNotEmpty = errors.New("the store has actors' state already: a backup is restored only into an empty one")
	// ErrImporting is the error of a Commit or an Export after an Import that did not end.
	ErrImporting = errors.New("the store of actors' state holds a restore that did not finish: restore it again")
)

// Store is safe for concurrent use, also by several servers. It neither keeps nor changes what it is given. It fails
// a request that [CheckCommit], [CheckLoad] or [CheckWakes] refuses, with their error.
type Store interface {
	// Commit applies each shard's commit whose fence is higher than the stored one, and stores that fence with it. One
	// whose fence is the stored one is a repeat, which passes and changes nothing. One with a lower fence is refused,
	// even if it is of the same task. One that is check_only passes unless the stored fence is of a later task.
	//
	// One that has a shard_count is refused if the service has records from another count, or if a later task has
	// committed with another. When the count changes, the tasks that have committed until then are refused for good.
	//
	// Commit returns once all that is durable. After an error, any of the shards' commits may be stored, even later.
	Commit(ctx context.Context, commit *plumbing.CommitState) (*plumbing.StateCommitted, error)
	// Load reflects every Commit that returned before it began.
	Load(ctx context.Context, load *plumbing.LoadState) (*plumbing.StateLoaded, error)
	// Wakes reflects those too.
	Wakes(ctx context.Context, list *plumbing.ListWakes) (*plumbing.WakeList, error)

	// Services lists the services that have records or fences, by namespace and then by name.
	Services(ctx context.Context) ([]Service, error)
	// Delete removes the records and fences of a service, and from then on refuses its tasks up to lastTask. It
	// returns ErrInUse if a later one has committed. After any other error it must be called again, and until then the
	// service's tasks may all be refused.
	Delete(ctx context.Context, namespace, service string, lastTask uint64) error

	// Export visits every record, as of one moment, while commits go on. The chunks of a shard follow each other, and
	// are the visitor's to keep. It returns the first error of visit.
	Export(ctx context.Context, visit func(*plumbing.StateChunk) error) error
	// Import stores what another store has exported, and from then on refuses all tasks up to lastTask, since they may
	// remember what happened after the export. It returns ErrNotEmpty if the store has records. After any other error
	// nothing of it is ever served, and another Import replaces it.
	Import(ctx context.Context, lastTask uint64, chunks iter.Seq2[*plumbing.StateChunk, error]) error
}

// Service is how much state a service has.
type Service struct {
	Namespace, Name string
	// Shards is its shard count, which is 0 unless it is on demand.
	Shards uint32
	// Actors is the number of its records, and Bytes the size of those and of their identities.
	Actors, Bytes int64
}

// Provider is a storage of the registry that can also keep actors' state, as those in memory, on bbolt and on etcd do.
type Provider interface {
	// ActorState returns the same store each time. It lasts as long as the storage.
	ActorState() Store
}

// Of returns the store that belongs to a storage of the registry, or nil if that is no [Provider].
func Of(storage any) Store {
	if provider, ok := storage.(Provider); ok {
		return provider.ActorState()
	}
	return nil
}
