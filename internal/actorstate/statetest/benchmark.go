package statetest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/plumbing"
)

const (
	benchmarkShards = 64
	// benchmarkBatch is half of 1,024 callers, since the others are being answered meanwhile.
	benchmarkBatch = 512
)

// Benchmark measures small records, in batches as a busy node sends them. Each operation is one record.
func Benchmark(b *testing.B, open func(*testing.B) actorstate.Store) {
	b.Run("Rewrite", func(b *testing.B) {
		store := open(b)
		b.ResetTimer()
		Fill(b, store, b.N, 1024)
	})
	b.Run("Create", func(b *testing.B) {
		store := open(b)
		b.ResetTimer()
		Fill(b, store, b.N, b.N+benchmarkBatch)
	})
	b.Run("Load", func(b *testing.B) {
		const identities = 100 * benchmarkBatch
		store := open(b)
		Fill(b, store, identities, identities)
		b.ResetTimer()
		for done := 0; done < b.N; done += benchmarkBatch {
			load := &plumbing.LoadState{}
			for shard, names := range batch(done, identities) {
				load.Shards = append(load.Shards, &plumbing.ShardLoad{Key: Shard("bank", shard), Identities: names})
			}
			if loaded, err := store.Load(b.Context(), load); err != nil || len(loaded.Records[0]) == 0 {
				b.Fatal("a record was not loaded: ", err)
			}
		}
	})
}

// Fill makes at least so many small writes to the service "bank", going round so many identities.
func Fill(tb testing.TB, store actorstate.Store, writes, identities int) {
	record := strings.Repeat("r", 100)
	for done := 0; done < writes; done += benchmarkBatch {
		request := Request()
		for shard, names := range batch(done, identities) {
			c := Next(Shard("bank", shard), 1, uint64(done+1))
			c.ShardCount = new(uint32(benchmarkShards))
			for _, name := range names {
				c.Writes = append(c.Writes, Put(name, record))
			}
			request.Shards = append(request.Shards, c)
		}
		committed, err := store.Commit(tb.Context(), request)
		if err != nil || strings.Join(committed.Refusals, "") != "" {
			tb.Fatal(committed, err)
		}
	}
}

// batch returns the next identities, by shard. Their names are in no order.
func batch(done, identities int) (shards [benchmarkShards][]string) {
	for i := range benchmarkBatch {
		n := (done + i) % identities
		shards[n%benchmarkShards] = append(shards[n%benchmarkShards], fmt.Sprintf("account-%08x", uint32(n)*0x9e3779b1))
	}
	return shards
}
