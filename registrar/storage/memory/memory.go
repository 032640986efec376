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

	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/internal/contract"
)

// Store is a [storage.Storage] in memory.
type Store struct {
	mu  sync.Mutex
	log log
}

// log is the store at one moment. The elements of its slices never change, so a copy of it can be
// read without the lock.
type log struct {
	head         storage.Head
	checkpointed uint64
	chunks       []storage.Part
	records      []storage.Part
}

var _ storage.Storage = (*Store)(nil)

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
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.log.head.Version != prev {
		return storage.ErrMismatch
	}
	s.log.head = next
	s.log.records = append(s.log.records, storage.Part{Version: next.Version, Data: bytes.Clone(data)})
	return nil
}

// Load implements [storage.Storage].
func (s *Store) Load(ctx context.Context, visit func(storage.Part) error) (storage.Head, error) {
	if err := ctx.Err(); err != nil {
		return storage.Head{}, err
	}
	log := s.snapshot()
	// Visitors share one buffer, so that one which keeps a part's data fails here as it would on disk.
	var buffer []byte
	for _, part := range slices.Concat(log.chunks, log.records) {
		if err := ctx.Err(); err != nil {
			return storage.Head{}, err
		}
		buffer = append(buffer[:0], part.Data...)
		part.Data = buffer
		if err := visit(part); err != nil {
			return storage.Head{}, err
		}
	}
	return log.head, nil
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
	records := s.log.records
	kept := sort.Search(len(records), func(i int) bool { return records[i].Version > version })
	s.log.checkpointed, s.log.chunks, s.log.records = version, chunks, slices.Clone(records[kept:])
}
