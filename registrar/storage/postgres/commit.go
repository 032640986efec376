package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/plumbing"
)

const commitStatement = "select troupe_commit($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)"

// Commit implements the store's interface.
func (s *Store) Commit(ctx context.Context, commit *plumbing.CommitState) (*plumbing.StateCommitted, error) {
	if err := actorstate.CheckCommit(commit); err != nil {
		return nil, err
	}
	committed := &plumbing.StateCommitted{}
	if len(commit.GetShards()) == 0 {
		return committed, nil
	}
	var verdicts []string
	read := func(rows pgx.Rows) (err error) {
		verdicts, err = pgx.CollectExactlyOneRow(rows, pgx.RowTo[[]string])
		return err
	}
	if err := s.query(ctx, read, commitStatement, commitArguments(commit.Shards)...); err != nil {
		return nil, err
	}
	for i, verdict := range verdicts {
		refusal, err := refusalOf(verdict, commit.Shards[i])
		if err != nil {
			return nil, s.explain(err)
		}
		committed.Refusals = append(committed.Refusals, refusal)
	}
	return committed, nil
}

// commitArguments returns those of troupe_commit.
func commitArguments(shards []*plumbing.ShardCommit) []any {
	var (
		serviceKeys, namespaces, services, shardKeys, shardNames, identities, records [][]byte

		tasks, sequences []uint64
		checks           []bool
		counts           []*uint32
		places           []int32
		wakes            []int64
	)
	for i, shard := range shards {
		key := shard.Key
		serviceKeys = append(serviceKeys, hashKey(key.Namespace, key.Service))
		namespaces = append(namespaces, bytesOf(key.Namespace))
		services = append(services, bytesOf(key.Service))
		shardKeys = append(shardKeys, shardKey(key))
		shardNames = append(shardNames, bytesOf(key.Shard))
		tasks = append(tasks, shard.Fence.Task)
		sequences = append(sequences, shard.Fence.Sequence)
		checks = append(checks, shard.CheckOnly)
		counts = append(counts, shard.ShardCount)
		for _, write := range shard.Writes {
			record := write.GetRecord()
			if len(record) == 0 {
				record = nil // Null deletes it.
			}
			places = append(places, int32(i+1))
			identities = append(identities, bytesOf(write.GetIdentity()))
			records = append(records, record)
			wakes = append(wakes, write.GetWakeAt())
		}
	}
	return []any{
		serviceKeys, namespaces, services, shardKeys, shardNames, tasks, sequences, checks, counts,
		places, identities, records, wakes,
	}
}

// refusals has what troupe_fence returns, but for another shard count.
var refusals = map[string]string{
	"apply":      "",
	"pass":       "",
	"restored":   actorstate.RefusedRestored,
	"deleted":    actorstate.RefusedDeleted,
	"superseded": actorstate.RefusedSuperseded,
	"late":       actorstate.RefusedLate,
}

func refusalOf(verdict string, shard *plumbing.ShardCommit) (string, error) {
	if refusal, known := refusals[verdict]; known {
		return refusal, nil
	}
	var stored uint32
	if _, err := fmt.Sscanf(verdict, "count %d", &stored); err != nil {
		return "", fmt.Errorf("it has answered a commit with %q", verdict)
	}
	return actorstate.RefusedCount(stored, shard.GetShardCount()), nil
}

// Delete implements the store's interface, in one transaction.
func (s *Store) Delete(ctx context.Context, namespace, service string, lastTask uint64) error {
	key := hashKey(namespace, service)
	return s.inTransaction(ctx, false, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "select troupe_lock($1, true)", key); err != nil {
			return err
		}
		var inUse bool
		const findLater = "select exists (select from troupe_shards where service = $1 and task > $2)"
		if err := tx.QueryRow(ctx, findLater, key, lastTask).Scan(&inUse); err != nil {
			return err
		}
		if inUse {
			return actorstate.ErrInUse
		}
		_, err := tx.Exec(ctx, `
			with shards as (delete from troupe_shards where service = $1 returning key),
			actors as (delete from troupe_actors where shard in (select key from shards))
			insert into troupe_services as old (key, namespace, name, first_task) values ($1, $2, $3, $4::numeric + 1)
			on conflict (key) do update
			set shard_count = 0, first_task = greatest(old.first_task, excluded.first_task)`,
			key, bytesOf(namespace), bytesOf(service), lastTask)
		return err
	})
}
