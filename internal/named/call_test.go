package named

import (
	"fmt"
	"slices"
	"testing"
)

// Records are stored by shard, so these values can never change.
func TestAnIdentityKeepsItsShard(t *testing.T) {
	var got []uint64
	for _, identity := range []string{"alice", "bob", "user-1", "é"} {
		got = append(got, ShardOf(identity, 64), ShardOf(identity, 1000))
	}
	if want := []uint64{5, 85, 51, 802, 45, 710, 29, 454}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestSimilarIdentitiesSpreadEvenly(t *testing.T) {
	const each = 1000
	for _, shards := range []uint32{3, 64, 100} {
		for _, format := range []string{"%d", "user-%06d", "%x@example.com"} {
			counts := make([]int, shards)
			for i := range int(shards) * each {
				counts[ShardOf(fmt.Sprintf(format, i), shards)]++
			}
			if slices.Min(counts) < each*85/100 || slices.Max(counts) > each*115/100 {
				t.Errorf("%q over %d shards: from %d to %d each", format, shards, slices.Min(counts), slices.Max(counts))
			}
		}
	}
}
