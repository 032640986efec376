package registrar

import (
	"context"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/sim"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/registrar/storage"
)

// slowWorld is a world whose I/O may take time.
type slowWorld struct{ *sim.World }

func (s slowWorld) Go(_ string, work func()) { s.Schedule(func() { s.StartCoroutine(work) }) }

// slowStore takes so long over each part of a load.
type slowStore struct {
	storage.Shared
	world *sim.World
	each  time.Duration
	loads int
}

func (s *slowStore) Load(ctx context.Context, visit func(storage.Part) error) (storage.Head, error) {
	s.loads++
	pause := time.Second
	return s.Shared.Load(ctx, func(part storage.Part) error {
		s.world.Sleep(pause)
		pause = s.each
		return visit(part)
	})
}

func TestALoadGoesOnForAsLongAsItBringsSomething(t *testing.T) {
	readers := map[string]func(storage.Shared, *registry.Handle) kit.Actor{
		"registrar": func(s storage.Shared, h *registry.Handle) kit.Actor { return New(Config{Storage: s, Handle: h}) },
		"replica":   NewReplica,
	}
	for name, reader := range readers {
		for each, loaded := range map[time.Duration]bool{50 * time.Second: true, 3 * time.Minute: false} {
			t.Run(name+"/"+each.String(), func(t *testing.T) {
				r := newFixture(t)
				defer r.Close()
				for range 5 {
					r.open()
				}
				store := &slowStore{Shared: r.disk.Storage.(storage.Shared), world: r.World, each: each}
				handle := &registry.Handle{}
				kit.StartTree(r.system, slowWorld{r.World}, nil, "reader", func() kit.Actor {
					return reader(store, handle)
				})
				r.Advance(time.Hour)
				equal(t, "it has a snapshot", handle.Snapshot() != nil, loaded)
				if loaded {
					equal(t, "loads", store.loads, 1)
				}
			})
		}
	}
}
