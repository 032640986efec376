package kvstate

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
)

// Export implements [actorstate.Store]. It leaves out a service that is being deleted.
func (s *Store) Export(ctx context.Context, visit func(*plumbing.StateChunk) error) error {
	return s.kv.LongView(ctx, func(snapshot Snapshot) error {
		if _, err := getWithRoot(snapshot, nil); err != nil {
			return err
		}
		return eachService(snapshot, func(service *plumbing.StateService) error {
			if service.Deleting || service.Actors == 0 {
				return nil
			}
			return exportService(snapshot, service, func(chunk *plumbing.StateChunk) error {
				if err := ctx.Err(); err != nil {
					return err
				}
				return visit(chunk)
			})
		})
	})
}

func exportService(snapshot Snapshot, service *plumbing.StateService, visit func(*plumbing.StateChunk) error) error {
	id := serviceID(service.Namespace, service.Service)
	return eachPage(snapshot, under(fences+id), namePage, func(page []Pair) error {
		keys := map[string]*plumbing.ShardKey{}
		for _, fence := range page {
			shard := &plumbing.StateShard{}
			if err := decode(fence.Value, shard); err != nil {
				return err
			}
			key := &plumbing.ShardKey{Namespace: service.Namespace, Service: service.Service, Shard: shard.Shard}
			keys[shardOf(fence.Key)] = key
		}
		exportPage := func(found []Pair) error {
			for len(found) > 0 {
				key := keys[shardOf(found[0].Key)]
				if key == nil {
					return errDamaged
				}
				records, err := readChunk(snapshot, found)
				if err != nil {
					return err
				}
				found = found[len(records):]
				chunk := &plumbing.StateChunk{Key: key, ShardCount: service.ShardCount, Records: records}
				if err := visit(chunk); err != nil {
					return err
				}
			}
			return nil
		}
		for _, entries := range entrySpans(service, page) {
			if err := eachPage(snapshot, entries, entryPage, exportPage); err != nil {
				return err
			}
		}
		return nil
	})
}

// readChunk reads the records of the first few entries, which are of one shard and fit in a commit.
func readChunk(snapshot Snapshot, found []Pair) ([]*plumbing.StateWrite, error) {
	end := 1
	for end < len(found) && shardOf(found[end].Key) == shardOf(found[0].Key) {
		end++
	}
	return readRecords(snapshot, found[:end], actorstate.MaxCommitBytes, func(identity string, h header) int {
		return h.size + actorstate.WriteBytes(&plumbing.StateWrite{Identity: identity})
	})
}

// Import implements [actorstate.Store].
func (s *Store) Import(ctx context.Context, lastTask uint64, chunks iter.Seq2[*plumbing.StateChunk, error]) error {
	if err := s.beginImport(ctx); err != nil {
		return err
	}
	var pending []*shardCommit
	for chunk, err := range chunks {
		if err == nil {
			err = actorstate.CheckChunk(chunk)
		}
		if err != nil {
			return err
		}
		commit := &plumbing.ShardCommit{Key: chunk.Key, ShardCount: &chunk.ShardCount, Writes: chunk.Records}
		pending = append(pending, newShardCommit(commit))
		// Batches are short, so that finding where one ends stays cheap.
		if size := batchSize(pending); size < len(pending) || size == namePage {
			if err := s.importBatch(ctx, pending[:size]); err != nil {
				return err
			}
			pending = pending[size:]
		}
	}
	if err := s.importBatch(ctx, pending); err != nil {
		return err
	}
	return s.update(ctx, nil, func(t *txn) error {
		t.root.Importing, t.root.FirstTask, t.rootChanged = false, lastTask+1, true
		return nil
	})
}

// beginImport marks the store as importing, and deletes what it has.
func (s *Store) beginImport(ctx context.Context) error {
	var root *plumbing.StateRoot
	var stored []*plumbing.StateService
	err := s.kv.View(ctx, func(snapshot Snapshot) error {
		stored = nil
		values, err := snapshot.Get([]string{RootKey})
		if err != nil {
			return err
		}
		if root, err = decodeRoot(values[0]); err != nil {
			return err
		}
		return eachService(snapshot, func(service *plumbing.StateService) error {
			if service.Actors > 0 && !root.Importing {
				return actorstate.ErrNotEmpty
			}
			stored = append(stored, service)
			return nil
		})
	})
	if err != nil {
		return err
	}
	err = s.update(ctx, nil, func(t *txn) error {
		if t.root.Version != root.Version {
			return errors.New("the store of actors' state is in use: a backup is restored only into an empty one")
		}
		t.root.Importing, t.rootChanged = true, true
		return nil
	})
	if err != nil {
		return err
	}
	forgetTasks := func(_ *txn, service *plumbing.StateService) error {
		service.FirstTask, service.LastTask = 0, 0
		return nil
	}
	for _, service := range stored {
		if err := s.deleteService(ctx, service.Namespace, service.Service, forgetTasks); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) importBatch(ctx context.Context, batch []*shardCommit) error {
	return s.update(ctx, keysOf(batch), func(t *txn) error {
		for _, commit := range batch {
			service, err := t.service(commit.serviceID())
			if err != nil {
				return err
			}
			if !t.hasRoomFor(commit) {
				return fmt.Errorf("the state of actors does not fit in its quota of %s: "+
					"raise the quota of etcd, or restore the state to PostgreSQL", units.Bytes(t.quota))
			}
			if err := t.apply(service, commit); err != nil {
				return err
			}
		}
		return nil
	})
}
