package kvstate

import (
	"context"
	"sync"

	"github.com/troupe/troupe/internal/actorstate"
)

// Store is an [actorstate.Store] on a KV.
type Store struct {
	kv KV

	// turn has a value while somebody makes a transaction, who may then use cache.
	turn  chan struct{}
	cache cache

	mu sync.Mutex
	// queue is the shards' commits that wait for a transaction, in order of arrival.
	queue []*shardCommit
}

var _ actorstate.Store = (*Store)(nil)

// New returns the store that is in a KV. It does no I/O, and an empty KV stays empty until something is committed.
func New(kv KV) *Store { return &Store{kv: kv, turn: make(chan struct{}, 1)} }

// takeTurn waits until no other transaction is being made, and then returns true. It returns false if done is closed
// first.
func (s *Store) takeTurn(ctx context.Context, done <-chan struct{}) (bool, error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	select {
	case s.turn <- struct{}{}:
		return true, nil
	case <-done:
		return false, nil
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

func (s *Store) endTurn() { <-s.turn }

// update waits for its turn, and makes a transaction.
func (s *Store) update(ctx context.Context, keys []string, decide func(*txn) error) error {
	if _, err := s.takeTurn(ctx, nil); err != nil {
		return err
	}
	defer s.endTurn()
	return s.transact(ctx, keys, decide)
}
