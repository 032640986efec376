package embed

import (
	"bytes"
	"path/filepath"
	"testing"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/actorstate/kvstate"
	"github.com/troupe/troupe/internal/actorstate/statetest"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/bolt"
	"github.com/troupe/troupe/registrar/storage/memory"
	"github.com/troupe/troupe/supervisor"
)

// database stands in for PostgreSQL.
type database struct {
	actorstate.Store
	instance string
}

func (d database) Instance() string { return d.instance }

// tryStores starts a server, stops it again, and returns why it was not ready.
func (h *host) tryStores(store storage.Storage, state actorstate.Store) error {
	server, err := supervisor.StartServer(newSystem(), supervisor.ServerConfig{Storage: store, ActorState: state})
	if err != nil {
		return err
	}
	defer func() { h.check(server.Stop(h.ctx)) }()
	return server.Ready(h.ctx)
}

func (h *host) openBolt() *bolt.Store {
	store, err := bolt.Open(filepath.Join(h.TempDir(), "registry"))
	h.check(err)
	h.Cleanup(func() { h.check(store.Close()) })
	return store
}

func TestAServerRefusesAStoreThatLacksItsActorsState(t *testing.T) {
	t.Parallel()
	h := &host{T: t, ctx: t.Context()}
	ours, other := database{kvstate.InMemory(), "ours"}, database{kvstate.InMemory(), "other"}
	store := memory.New()
	h.check(h.tryStores(store, nil))
	h.check(h.tryStores(store, ours))
	h.failsWith(h.tryStores(store, nil), "set the ActorState that it had")
	h.failsWith(h.tryStores(store, other), "is not the store that has the state")
	h.check(h.tryStores(store, ours))

	used := memory.New()
	statetest.Fill(t, used.ActorState(), backedUpActors, backedUpActors)
	h.failsWith(h.tryStores(used, ours), "leave out the ActorState")
	h.check(h.tryStores(used, nil))

	h.failsWith(h.tryStores(h.openBolt(), memory.New().ActorState()), "a restart would empty every actor")
}

func TestARestoredServerNeedsTheStoreThatGotTheState(t *testing.T) {
	t.Parallel()
	first, second := database{kvstate.InMemory(), "first"}, database{kvstate.InMemory(), "second"}
	h := newHost(t, newSystem(), supervisor.ServerConfig{ActorState: first})
	var file bytes.Buffer
	h.check(h.server.WriteBackup(h.ctx, &file))
	backup, err := supervisor.ReadBackup(&file)
	h.check(err)

	own, moved, kept := memory.New(), memory.New(), memory.New()
	h.check(backup.Restore(h.ctx, own))
	h.check(h.tryStores(own, nil))
	h.check(backup.RestoreTo(h.ctx, moved, second))
	h.failsWith(h.tryStores(moved, first), "is not the store that has the state")
	h.check(h.tryStores(moved, second))
	h.check(backup.RestoreTo(h.ctx, kept, nil))
	h.failsWith(h.tryStores(kept, nil), "set the ActorState that it had")
	h.check(h.tryStores(kept, first))
}

func TestANewRegistryCanDeleteStateThatAnEarlierOneLeft(t *testing.T) {
	t.Parallel()
	state := database{kvstate.InMemory(), "used"}
	statetest.Fill(t, state, backedUpActors, backedUpActors)
	h := newHost(t, newSystem(), supervisor.ServerConfig{ActorState: state})
	call[*messages.RemoveActorStateResponse](h, &messages.RemoveActorStateRequest{Service: "bank"})
	h.same(h.storedState(state), "[]")
}
