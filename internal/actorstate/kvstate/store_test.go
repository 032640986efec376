package kvstate

import (
	"testing"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/actorstate/statetest"
)

func TestConformance(t *testing.T) {
	statetest.Run(t, func(*testing.T) statetest.Fixture {
		kv := NewMemoryKV(MemoryQuota)
		return statetest.Fixture{Store: New(kv), Other: New(kv), Reopen: func() actorstate.Store { return New(kv) }}
	})
}

func BenchmarkState(b *testing.B) {
	statetest.Benchmark(b, func(*testing.B) actorstate.Store { return InMemory() })
}
