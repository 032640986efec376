package postgres

import (
	"bytes"
	"context"
	"fmt"
	"iter"

	"github.com/jackc/pgx/v5"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/plumbing"
)

// exportStatement gives the names of a shard only with its first record.
const exportStatement = `
	select a.shard, a.identity, a.record, a.wake_at, named.namespace, named.service, named.shard, named.shard_count
	from (select *, shard is distinct from lag(shard) over (order by shard, identity) as first from troupe_actors) a
	left join lateral (
		select v.namespace, v.name as service, s.name as shard, v.shard_count
		from troupe_shards s join troupe_services v on v.key = s.service where a.first and s.key = a.shard offset 0
	) named on true
	order by a.shard, a.identity`

// Export implements the store's interface.
func (s *Store) Export(ctx context.Context, visit func(*plumbing.StateChunk) error) error {
	chunks := chunker{visit: visit}
	err := s.inTransaction(ctx, false, func(tx pgx.Tx) error {
		// When a visit fails, this ends the statement without reading the rest of its rows.
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		rows, _ := tx.Query(ctx, exportStatement) // The rows have its error too.
		defer rows.Close()
		for rows.Next() {
			if err := chunks.addRow(rows); err != nil {
				cancel()
				return err
			}
		}
		return rows.Err()
	})
	switch {
	case chunks.failure != nil:
		return chunks.failure
	case err != nil:
		return err
	}
	return chunks.flush()
}

// chunker gathers the rows of an export into chunks.
type chunker struct {
	visit func(*plumbing.StateChunk) error
	// failure is what visit has returned.
	failure error

	shard      []byte
	key        *plumbing.ShardKey
	shardCount uint32
	records    []*plumbing.StateWrite
	bytes      int
}

func (c *chunker) addRow(rows pgx.Rows) error {
	var shard, identity, namespace, service, name []byte
	var count *uint32
	record := &plumbing.StateWrite{}
	err := rows.Scan(&shard, &identity, &record.Record, &record.WakeAt, &namespace, &service, &name, &count)
	if err != nil {
		return err
	}
	record.Identity = string(identity)
	size := actorstate.WriteBytes(record)
	newShard := !bytes.Equal(shard, c.shard)
	if newShard || len(c.records) == actorstate.MaxCommitWrites || c.bytes+size > actorstate.MaxCommitBytes {
		if err := c.flush(); err != nil {
			return err
		}
	}
	if newShard && count == nil {
		return fmt.Errorf("the record of %q belongs to no shard", identity)
	} else if newShard {
		c.shard, c.shardCount = shard, *count
		c.key = &plumbing.ShardKey{Namespace: string(namespace), Service: string(service), Shard: string(name)}
	}
	c.records = append(c.records, record)
	c.bytes += size
	return nil
}

func (c *chunker) flush() error {
	if len(c.records) > 0 {
		key := proto.CloneOf(c.key)
		c.failure = c.visit(&plumbing.StateChunk{Key: key, ShardCount: c.shardCount, Records: c.records})
	}
	c.records, c.bytes = nil, 0
	return c.failure
}

// Import implements the store's interface.
func (s *Store) Import(ctx context.Context, lastTask uint64, chunks iter.Seq2[*plumbing.StateChunk, error]) error {
	begin := func(tx pgx.Tx) error { return beginImport(ctx, tx) }
	if err := s.inTransaction(ctx, true, begin); err != nil {
		return err
	}
	return s.inTransaction(ctx, true, func(tx pgx.Tx) error {
		var importing bool
		if err := tx.QueryRow(ctx, "select importing from troupe_store for update").Scan(&importing); err != nil {
			return err
		}
		if !importing {
			// Another import has ended since the first transaction.
			return actorstate.ErrNotEmpty
		}
		var sequence uint64
		for chunk, err := range chunks {
			sequence++
			if err == nil {
				err = importChunk(ctx, tx, chunk, sequence)
			}
			if err != nil {
				return err
			}
		}
		_, err := tx.Exec(ctx, "update troupe_store set importing = false, first_task = $1::numeric + 1", lastTask)
		return err
	})
}

// beginImport waits for the commits that are under way, and then has the store refuse all requests.
func beginImport(ctx context.Context, tx pgx.Tx) error {
	if _, err := tx.Exec(ctx, "lock table troupe_store"); err != nil {
		return err
	}
	var used bool
	if err := tx.QueryRow(ctx, "select exists (select from troupe_actors)").Scan(&used); err != nil {
		return err
	}
	if used {
		return actorstate.ErrNotEmpty
	}
	_, err := tx.Exec(ctx, `delete from troupe_shards; delete from troupe_services;
		update troupe_store set importing = true, first_task = 0`)
	return err
}

// importChunk stores a chunk as a commit of the task 0, which is before any real one.
func importChunk(ctx context.Context, tx pgx.Tx, chunk *plumbing.StateChunk, sequence uint64) error {
	if err := actorstate.CheckChunk(chunk); err != nil {
		return err
	}
	commit := &plumbing.ShardCommit{
		Key: chunk.Key, Fence: &plumbing.Fence{Sequence: sequence},
		ShardCount: &chunk.ShardCount, Writes: chunk.Records,
	}
	var verdicts []string
	err := tx.QueryRow(ctx, commitStatement, commitArguments([]*plumbing.ShardCommit{commit})...).Scan(&verdicts)
	if err == nil && verdicts[0] != "apply" {
		return fmt.Errorf("the state of %s has more than one number of shards", chunk.Key.Service)
	}
	return err
}
