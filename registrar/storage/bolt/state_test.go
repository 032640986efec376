package bolt

import (
	"testing"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/actorstate/statetest"
)

func TestActorState(t *testing.T) {
	statetest.Run(t, func(t *testing.T) statetest.Fixture {
		path := tempPath(t)
		s := openAt(t, path)
		return statetest.Fixture{Store: s.ActorState(), Reopen: func() actorstate.Store {
			check(t, s.Close())
			return openAt(t, path).ActorState()
		}}
	})
}

func BenchmarkState(b *testing.B) {
	statetest.Benchmark(b, func(b *testing.B) actorstate.Store { return openAt(b, tempPath(b)).ActorState() })
}
