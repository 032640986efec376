package etcd

import (
	"fmt"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/actorstate/statetest"
)

// fixture has a new store of state made for each server and each restart.
func fixture(open func() actorstate.Store) statetest.Fixture {
	return statetest.Fixture{Store: open(), Other: open(), Reopen: open}
}

func TestActorState(t *testing.T) {
	m := start(t, Config{Dir: t.TempDir()}).member
	prefixes := 0
	statetest.Run(t, func(t *testing.T) statetest.Fixture {
		prefixes++
		prefix := fmt.Sprintf("/troupe-%d/", prefixes)
		return fixture(func() actorstate.Store {
			keys := newKV(m.client, m, prefix, hclog.NewNullLogger())
			t.Cleanup(func() { keys.close(errClosed) })
			return newShared(keys, m.client).ActorState()
		})
	})
}

func TestActorStateOnAnOutsideEtcd(t *testing.T) {
	config := startOutside(t)
	prefixes := 0
	statetest.Run(t, func(t *testing.T) statetest.Fixture {
		prefixes++
		config.Prefix = fmt.Sprintf("/troupe-%d/", prefixes)
		return fixture(func() actorstate.Store { return dial(t, config).ActorState() })
	})
}

func BenchmarkState(b *testing.B) {
	statetest.Benchmark(b, func(b *testing.B) actorstate.Store { return start(b, Config{Dir: b.TempDir()}).ActorState() })
}
