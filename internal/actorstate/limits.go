package actorstate

import (
	"unicode/utf8"

	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/plumbing"
)

const (
	// MaxRecordBytes bounds an actor's record: its state, reminders and outbox, and the requests that it remembers.
	MaxRecordBytes = 768 << 10
	// MaxCommitWrites bounds the writes of a commit.
	MaxCommitWrites = 2048
	// MaxCommitBytes bounds the sum of their [WriteBytes].
	MaxCommitBytes = 1 << 20
	// MaxCommitShards bounds the shards of a commit and of a load.
	MaxCommitShards = 512
	// MaxLoads bounds the identities of a load.
	MaxLoads = 2048
	// MaxLoadBytes is the size of records at which a load stops.
	MaxLoadBytes = 4 << 20
	// MaxWakes bounds the limit of a list of wakes.
	MaxWakes = 4096
	// MaxShardBytes bounds the name of a shard. It has room for the longest item.
	MaxShardBytes = 17 << 10
)

// WriteBytes is what a write counts towards MaxCommitBytes. The identity is in up to three keys of one transaction:
// those of the record, of its last wake and of its next.
func WriteBytes(write *plumbing.StateWrite) int {
	return len(write.GetRecord()) + 3*len(write.GetIdentity())
}

// CheckCommit returns nil if a commit is well formed and within the limits, and otherwise a *messages.Failure.
func CheckCommit(commit *plumbing.CommitState) error {
	if len(commit.GetShards()) > MaxCommitShards {
		return named.Invalid("a commit has %d shards, and the limit is %d", len(commit.Shards), MaxCommitShards)
	}
	var writes, bytes int
	for _, shard := range commit.GetShards() {
		writes += len(shard.GetWrites())
		for _, write := range shard.GetWrites() {
			bytes += WriteBytes(write)
		}
	}
	if writes > MaxCommitWrites {
		return named.Invalid("a commit has %d writes, and the limit is %d", writes, MaxCommitWrites)
	}
	if bytes > MaxCommitBytes {
		return named.Invalid("a commit has %d bytes, and the limit is %d", bytes, MaxCommitBytes)
	}
	seen := make(map[[3]string]bool, len(commit.GetShards()))
	for _, shard := range commit.GetShards() {
		if err := checkShardCommit(shard); err != nil {
			return err
		}
		key := [3]string{shard.Key.Namespace, shard.Key.Service, shard.Key.Shard}
		if seen[key] {
			return named.Invalid("a commit lists the shard %.80q twice", shard.Key.Shard)
		}
		seen[key] = true
	}
	return nil
}

func checkShardCommit(shard *plumbing.ShardCommit) error {
	if err := checkKey(shard.GetKey()); err != nil {
		return err
	}
	if shard.GetFence().GetTask() == 0 {
		return named.Invalid("the commit of the shard %.80q names no task", shard.Key.Shard)
	}
	if shard.CheckOnly && len(shard.Writes) > 0 {
		return named.Invalid("a check of the shard %.80q has writes", shard.Key.Shard)
	}
	return checkWrites(shard.Writes)
}

func checkWrites(writes []*plumbing.StateWrite) error {
	seen := make(map[string]bool, len(writes))
	for _, write := range writes {
		identity := write.GetIdentity()
		if failure := named.CheckName("an identity", identity); failure != nil {
			return failure
		}
		switch {
		case len(write.GetRecord()) > MaxRecordBytes:
			const format = "the record of %q has %d bytes, and the limit is %d"
			return named.Invalid(format, identity, len(write.Record), MaxRecordBytes)
		case write.GetWakeAt() < 0:
			return named.Invalid("%q is to be woken before 1970", identity)
		case seen[identity]:
			return named.Invalid("a commit lists the identity %q twice", identity)
		}
		seen[identity] = true
	}
	return nil
}

// CheckLoad is like [CheckCommit].
func CheckLoad(load *plumbing.LoadState) error {
	if len(load.GetShards()) > MaxCommitShards {
		return named.Invalid("a load has %d shards, and the limit is %d", len(load.Shards), MaxCommitShards)
	}
	identities := 0
	for _, shard := range load.GetShards() {
		if err := checkKey(shard.GetKey()); err != nil {
			return err
		}
		identities += len(shard.Identities)
		if identities > MaxLoads {
			return named.Invalid("a load has more than %d identities", MaxLoads)
		}
		for _, identity := range shard.Identities {
			if failure := named.CheckName("an identity", identity); failure != nil {
				return failure
			}
		}
	}
	return nil
}

// CheckWakes is like [CheckCommit].
func CheckWakes(list *plumbing.ListWakes) error {
	if err := checkKey(list.GetKey()); err != nil {
		return err
	}
	if list.Limit == 0 || list.Limit > MaxWakes {
		return named.Invalid("a list of wakes has the limit %d, which must be from 1 to %d", list.Limit, MaxWakes)
	}
	if list.After.GetAt() < 0 {
		return named.Invalid("a list of wakes begins before 1970")
	}
	if failure := named.CheckName("an identity", list.After.GetIdentity()); failure != nil {
		return failure
	}
	return nil
}

// CheckChunk is like [CheckCommit], for a chunk that is to be imported.
func CheckChunk(chunk *plumbing.StateChunk) error {
	shard := &plumbing.ShardCommit{Key: chunk.GetKey(), Fence: &plumbing.Fence{Task: 1}, Writes: chunk.GetRecords()}
	return CheckCommit(&plumbing.CommitState{Shards: []*plumbing.ShardCommit{shard}})
}

func checkKey(key *plumbing.ShardKey) error {
	if err := checkPart("namespace", key.GetNamespace(), named.MaxNameBytes); err != nil {
		return err
	}
	if err := checkPart("service", key.Service, named.MaxNameBytes); err != nil {
		return err
	}
	return checkPart("name", key.Shard, MaxShardBytes)
}

func checkPart(part, text string, limit int) error {
	if text == "" || len(text) > limit || !utf8.ValidString(text) {
		return named.Invalid("the %s of a shard must be from 1 to %d bytes of UTF-8", part, limit)
	}
	return nil
}
