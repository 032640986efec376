package kvstate

import (
	"fmt"

	"github.com/troupe/troupe/internal/units"
)

// keyBytes is what a key counts against the quota besides an identity, a record or a shard's name. It is about what
// etcd's database takes for one.
const keyBytes = 128

// cost is what an actor counts against the quota.
func (h header) cost(identity string) int64 {
	if h.size == 0 {
		return 0
	}
	keys := 1
	if h.large() {
		keys++
	}
	if h.wakeAt != 0 {
		keys++
	}
	return int64(keys*(keyBytes+len(identity)) + h.size)
}

func fenceCost(shard string) int64 { return int64(keyBytes + len(shard)) }

// hardLimit is the size past which nothing may grow. The margin is for what nodes have pending when they learn that
// the store is full.
func hardLimit(quota int64) int64 { return quota + quota/4 }

func fullMessage(quota int64) string {
	return fmt.Sprintf("the state of actors has reached its quota of %s: delete some with `troupe actor rm`, "+
		"raise the quota of etcd, or move the state to PostgreSQL", units.Bytes(quota))
}
