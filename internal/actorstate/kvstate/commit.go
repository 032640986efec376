package kvstate

import (
	"bytes"
	"context"
	"slices"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/plumbing"
)

const (
	// maxBatchBytes bounds the commits that share a transaction. One alone may be larger, by what its keys take.
	maxBatchBytes = actorstate.MaxCommitBytes
	// writeOverhead is what the keys of a write take in a transaction, apart from the identity.
	writeOverhead = 192
)

// shardCommit is a copy of a ShardCommit, in the stored format.
type shardCommit struct {
	namespace, service, shard string
	id                        string
	task, sequence            uint64
	checkOnly                 bool
	hasCount                  bool
	count                     uint32
	writes                    []entryWrite
	// bytes is the most that it adds to a transaction.
	bytes int

	// call is the Commit that it is part of, and index its place there.
	call  *call
	index int
}

// entryWrite is a StateWrite in the stored format. All but its key is zero if it deletes.
type entryWrite struct {
	key string
	header
	// record is nil unless it is large.
	entry, record []byte
}

// call is a Commit that waits. The store's mutex guards it until done is closed.
type call struct {
	pending int
	result  *plumbing.StateCommitted
	err     error
	done    chan struct{}
	// gone is set once Commit has returned.
	gone bool
}

func newShardCommit(commit *plumbing.ShardCommit) *shardCommit {
	key := commit.Key
	c := &shardCommit{
		namespace: key.Namespace, service: key.Service, shard: key.Shard, id: shardID(key),
		task: commit.Fence.GetTask(), sequence: commit.Fence.GetSequence(), checkOnly: commit.CheckOnly,
		hasCount: commit.ShardCount != nil, count: commit.GetShardCount(),
		writes: make([]entryWrite, len(commit.Writes)),
		bytes:  len(key.Namespace) + len(key.Service) + len(key.Shard) + 2*writeOverhead,
	}
	for i, write := range commit.Writes {
		c.bytes += actorstate.WriteBytes(write) + writeOverhead
		w := &c.writes[i]
		w.key = entries + c.id + write.GetIdentity()
		if len(write.GetRecord()) == 0 {
			continue
		}
		w.header = header{wakeAt: write.WakeAt, size: len(write.Record)}
		w.entry = encodeEntry(w.header, write.Record)
		if w.large() {
			w.record = bytes.Clone(write.Record)
		}
	}
	return c
}

func (c *shardCommit) serviceID() string { return c.id[:hashBytes] }

// Commit implements [actorstate.Store]. Whichever caller has the turn makes a transaction for all who wait.
func (s *Store) Commit(ctx context.Context, commit *plumbing.CommitState) (*plumbing.StateCommitted, error) {
	if err := actorstate.CheckCommit(commit); err != nil {
		return nil, err
	}
	count := len(commit.GetShards())
	if count == 0 {
		return s.commitNothing(ctx)
	}
	mine := &call{
		pending: count, result: &plumbing.StateCommitted{Refusals: make([]string, count)}, done: make(chan struct{}),
	}
	shards := make([]*shardCommit, count)
	for i, shard := range commit.Shards {
		shards[i] = newShardCommit(shard)
		shards[i].call, shards[i].index = mine, i
	}
	s.mu.Lock()
	s.queue = append(s.queue, shards...)
	s.mu.Unlock()
	defer s.withdraw(mine)

	for !mine.over() {
		turn, err := s.takeTurn(ctx, mine.done)
		if err != nil {
			return nil, err
		}
		if turn {
			if !mine.over() {
				s.commitQueued(ctx)
			}
			s.endTurn()
		}
	}
	if mine.err != nil {
		return nil, mine.err
	}
	return mine.result, nil
}

// commitNothing tells whether the store is full.
func (s *Store) commitNothing(ctx context.Context) (*plumbing.StateCommitted, error) {
	result := &plumbing.StateCommitted{}
	err := s.update(ctx, nil, func(t *txn) error {
		result.Full = t.full()
		return nil
	})
	if err != nil {
		return nil, err
	}
	return result, nil
}

func (c *call) over() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// withdraw takes what is left of a call out of the queue.
func (s *Store) withdraw(c *call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c.gone = true
	if c.pending > 0 {
		s.queue = slices.DeleteFunc(s.queue, func(queued *shardCommit) bool { return queued.call == c })
	}
}

// batchSize is how many of some commits, from the first on, can share a transaction.
func batchSize(commits []*shardCommit) int {
	size := 0
	shards := map[string]bool{}
	for i, commit := range commits {
		size += commit.bytes
		if i > 0 && size > maxBatchBytes || shards[commit.id] {
			return i
		}
		shards[commit.id] = true
	}
	return len(commits)
}

// commitQueued makes one transaction of the first commits in the queue. The caller has the turn.
func (s *Store) commitQueued(ctx context.Context) {
	s.mu.Lock()
	batch := slices.Clone(s.queue[:batchSize(s.queue)])
	s.queue = slices.Delete(s.queue, 0, len(batch))
	s.mu.Unlock()

	refusals := make([]string, len(batch))
	var full string
	err := s.transact(ctx, keysOf(batch), func(t *txn) (err error) {
		if t.root.Importing {
			return actorstate.ErrImporting
		}
		for i, commit := range batch {
			if refusals[i], err = t.commit(commit); err != nil {
				return err
			}
		}
		full = t.full()
		return nil
	})

	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil && ctx.Err() != nil {
		// Only this caller has given up. Another takes the turn, and a commit that was stored then counts as a repeat.
		batch = slices.DeleteFunc(batch, func(commit *shardCommit) bool { return commit.call.gone })
		s.queue = slices.Insert(s.queue, 0, batch...)
		return
	}
	for i, commit := range batch {
		c := commit.call
		c.result.Refusals[commit.index], c.result.Full = refusals[i], full
		if err != nil {
			c.err = err
		}
		c.pending--
		if c.pending == 0 {
			close(c.done)
		}
	}
}

// keysOf lists what a transaction has to read for some commits.
func keysOf(batch []*shardCommit) []string {
	var keys []string
	seen := map[string]bool{}
	for _, commit := range batch {
		if id := commit.serviceID(); !seen[id] {
			seen[id] = true
			keys = append(keys, services+id)
		}
		keys = append(keys, fences+commit.id)
		for _, write := range commit.writes {
			keys = append(keys, write.key)
		}
	}
	return keys
}
