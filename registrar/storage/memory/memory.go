// Package memory is a store that lasts as long as its process. It has no goroutines and no clocks, and nothing that it
// returns is random, so it can run inside a deterministic simulation.
package memory

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tidwall/btree"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/actorstate/kvstate"
	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/internal/layout"
)

// Nothing is staged: each record and each checkpoint is one transaction.
var (
	unlimited = layout.Budget{Pieces: math.MaxInt, Bytes: math.MaxInt}
	limits    = layout.Limits{Piece: math.MaxInt, Record: unlimited, Checkpoint: unlimited, Tail: layout.SharedTail}
)

// Store is a [storage.Shared] in memory.
type Store struct {
	log
	state actorstate.Store

	mu sync.Mutex
	// watchers is replaced, never changed in place, so that it can be walked without the lock.
	watchers []*watcher
}

type log layout.Unwatched

type watcher struct {
	notify    func()
	cancelled atomic.Bool
}

var _ storage.Shared = (*Store)(nil)

// New returns an empty store.
func New() *Store { return &Store{log: layout.New(&kv{}, limits), state: kvstate.InMemory()} }

// ActorState implements [actorstate.Provider].
func (s *Store) ActorState() actorstate.Store { return s.state }

// Append implements [storage.Storage].
func (s *Store) Append(ctx context.Context, prev uint64, next storage.Head, data []byte) error {
	if err := s.log.Append(ctx, prev, next, data); err != nil {
		return err
	}
	s.mu.Lock()
	watchers := s.watchers
	s.mu.Unlock()
	for _, w := range watchers {
		if !w.cancelled.Load() {
			w.notify()
		}
	}
	return nil
}

// Watch implements [storage.Shared]. Append itself calls notify, in the order of registration and with no lock held.
func (s *Store) Watch(notify func()) (cancel func()) {
	w := &watcher{notify: notify}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watchers = append(slices.Clip(s.watchers), w)
	return func() {
		w.cancelled.Store(true)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.watchers = slices.DeleteFunc(slices.Clone(s.watchers), func(other *watcher) bool { return other == w })
	}
}

// kv is a [layout.KV] in a copy-on-write B-tree.
type kv struct {
	mu   sync.Mutex
	keys btree.Map[string, []byte]
}

func (k *kv) Get(ctx context.Context, key string) ([]byte, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	value, _ := k.keys.Get(key)
	return value, ctx.Err()
}

func (k *kv) Commit(ctx context.Context, txn layout.Txn) (bool, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	value, _ := k.keys.Get(txn.If.Key)
	if err := ctx.Err(); err != nil || !txn.If.Holds(value) {
		return false, err
	}
	for _, key := range layout.KeysIn(snapshot{&k.keys}, txn.Deletes) {
		k.keys.Delete(key)
	}
	for _, put := range txn.Puts {
		k.keys.Set(put.Key, put.Value)
	}
	return true, nil
}

func (k *kv) View(ctx context.Context, read func(layout.Snapshot) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	k.mu.Lock()
	keys := k.keys.Copy()
	k.mu.Unlock()
	return read(snapshot{keys})
}

type snapshot struct{ keys *btree.Map[string, []byte] }

func (s snapshot) Scan(keys layout.Range, visit func(key string, value []byte) error) (err error) {
	s.keys.Ascend(keys.From, func(key string, value []byte) bool {
		if key >= keys.To {
			return false
		}
		err = visit(key, value)
		return err == nil
	})
	return err
}
