// Package memory is a store that lasts as long as its process. It has no goroutines, clocks or
// randomness, so it can run inside a deterministic simulation.
package memory

import (
	"bytes"
	"context"
	"iter"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/internal/contract"
)

// Store is a [storage.Shared] in memory.
type Store struct {
	mu  sync.Mutex
	log log
	// watchers is replaced, never changed in place, so that it can be walked without the lock.
	watchers []*watcher
}

type watcher struct {
	notify    func()
	cancelled atomic.Bool
}

// log is the store at one moment. The elements of its slices never change, so a copy of it can be
// read without the lock.
type log struct {
	head         storage.Head
	checkpointed uint64
	chunks       []storage.Part
	// records follow the version base, and may begin before the checkpoint.
	base    uint64
	records []storage.Part
}

// upTo counts the records up to and including a version.
func (l log) upTo(version uint64) int {
	return sort.Search(len(l.records), func(i int) bool { return l.records[i].Version > version })
}

// before returns the version that the record at an index follows.
func (l log) before(index int) uint64 {
	if index == 0 {
		return l.base
	}
	return l.records[index-1].Version
}

var _ storage.Shared = (*Store)(nil)

// New returns an empty store.
func New() *Store { return &Store{} }

func (s *Store) snapshot() log {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log
}

// Head implements [storage.Storage].
func (s *Store) Head(ctx context.Context) (storage.Head, error) {
	if err := ctx.Err(); err != nil {
		return storage.Head{}, err
	}
	return s.snapshot().head, nil
}

// Append implements [storage.Storage].
func (s *Store) Append(ctx context.Context, prev uint64, next storage.Head, data []byte) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := contract.Rises(prev, next); err != nil {
		return err
	}
	watchers, err := s.swap(prev, next, data)
	for _, w := range watchers {
		if !w.cancelled.Load() {
			w.notify()
		}
	}
	return err
}

// swap stores a record, and returns those to tell.
func (s *Store) swap(prev uint64, next storage.Head, data []byte) ([]*watcher, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.log.head.Version != prev {
		return nil, storage.ErrMismatch
	}
	s.log.head = next
	s.log.records = append(s.log.records, storage.Part{Version: next.Version, Data: bytes.Clone(data)})
	return s.watchers, nil
}

// Watch implements [storage.Shared]. Append itself calls notify, in the order of registration and
// with no lock held.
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

// Load implements [storage.Storage].
func (s *Store) Load(ctx context.Context, visit func(storage.Part) error) (storage.Head, error) {
	if err := ctx.Err(); err != nil {
		return storage.Head{}, err
	}
	log := s.snapshot()
	return log.walk(ctx, slices.Concat(log.chunks, log.records[log.upTo(log.checkpointed):]), visit)
}

// Since implements [storage.Shared].
func (s *Store) Since(ctx context.Context, after uint64, visit func(storage.Part) error) (storage.Head, error) {
	if err := ctx.Err(); err != nil {
		return storage.Head{}, err
	}
	log := s.snapshot()
	first := log.upTo(after)
	if log.before(first) != after {
		return storage.Head{}, storage.ErrCompacted
	}
	return log.walk(ctx, log.records[first:], visit)
}

func (l log) walk(ctx context.Context, parts []storage.Part, visit func(storage.Part) error) (storage.Head, error) {
	// Visitors share one buffer, so that one which keeps a part's data fails here as it would on disk.
	var buffer []byte
	for _, part := range parts {
		if err := ctx.Err(); err != nil {
			return storage.Head{}, err
		}
		buffer = append(buffer[:0], part.Data...)
		part.Data = buffer
		if err := visit(part); err != nil {
			return storage.Head{}, err
		}
	}
	return l.head, nil
}

// Checkpoint implements [storage.Storage].
func (s *Store) Checkpoint(ctx context.Context, version uint64, chunks iter.Seq2[[]byte, error]) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	log := s.snapshot()
	if version <= log.checkpointed {
		return nil
	}
	if err := contract.Reached(version, log.head); err != nil {
		return err
	}
	var staged []storage.Part
	for chunk, err := range chunks {
		if err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		staged = append(staged, storage.Part{Version: version, Checkpoint: true, Data: bytes.Clone(chunk)})
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	s.publish(version, staged)
	return nil
}

func (s *Store) publish(version uint64, chunks []storage.Part) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if version <= s.log.checkpointed {
		return
	}
	kept := s.log.upTo(contract.Freed(s.log.checkpointed, version, contract.Tail))
	s.log.base, s.log.records = s.log.before(kept), slices.Clone(s.log.records[kept:])
	s.log.checkpointed, s.log.chunks = version, chunks
}
