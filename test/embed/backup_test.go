package embed

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/actorstate/kvstate"
	"github.com/troupe/troupe/internal/actorstate/statetest"
	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/memory"
	"github.com/troupe/troupe/supervisor"
)

const backedUpActors = 1024

// backUpState returns a backup of a server whose store has state, and what that store lists.
func backUpState(t *testing.T) (h *host, file []byte, listed string) {
	state := kvstate.InMemory()
	h = newHost(t, newSystem(), supervisor.ServerConfig{ActorState: state})
	statetest.Fill(t, state, backedUpActors, backedUpActors)
	var out bytes.Buffer
	h.check(h.server.WriteBackup(h.ctx, &out))
	return h, out.Bytes(), h.storedState(state)
}

func (h *host) storedState(state actorstate.Store) string {
	services, err := state.Services(h.ctx)
	h.check(err)
	return fmt.Sprint(services)
}

func (h *host) failsWith(err error, text string) {
	h.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		h.Fatalf("got %v, want an error with %q", err, text)
	}
}

func TestABackupMovesActorsStateToAnotherStore(t *testing.T) {
	t.Parallel()
	h, file, listed := backUpState(t)
	inTheMiddle := bytes.NewReader(append([]byte("xyz"), file...))
	_, err := inTheMiddle.Seek(3, io.SeekStart)
	h.check(err)
	for _, in := range []io.Reader{inTheMiddle, bytes.NewBuffer(file)} {
		backup, err := supervisor.ReadBackup(in)
		h.check(err)
		h.same(backup.Actors, backedUpActors)

		store := h.openBolt()
		h.check(backup.Restore(h.ctx, store))
		h.same(h.storedState(store.ActorState()), listed)
		// The task that wrote it may have gone on after the backup.
		late := statetest.Next(statetest.Shard("bank", 0), 1, 1<<20, statetest.Put("alice", "later"))
		committed, err := store.ActorState().Commit(h.ctx, statetest.Request(late))
		h.check(err)
		h.same(committed.Refusals[0], actorstate.RefusedRestored)

		registry, apart := memory.New(), kvstate.InMemory()
		h.check(backup.RestoreTo(h.ctx, registry, apart))
		h.same(h.storedState(apart), listed)
		h.same(h.storedState(registry.ActorState()), "[]")
	}
}

func TestARestoreThatCannotStoreTheStateLeavesNoRegistry(t *testing.T) {
	t.Parallel()
	h, file, _ := backUpState(t)
	changing := bytes.Clone(file)
	backup, err := supervisor.ReadBackup(bytes.NewReader(changing))
	h.check(err)
	store := memory.New()
	h.failsWith(backup.Restore(h.ctx, struct{ storage.Storage }{store}), "cannot keep")
	h.failsWith(backup.RestoreTo(h.ctx, store, kvstate.New(kvstate.NewMemoryKV(1000))), "does not fit in its quota")
	changing[len(changing)-100] ^= 1
	h.failsWith(backup.Restore(h.ctx, store), "damaged")
	head, err := store.Head(h.ctx)
	h.check(err)
	h.same(head.Version, uint64(0))

	changing[len(changing)-100] ^= 1
	h.check(backup.Restore(h.ctx, store))
	h.failsWith(backup.RestoreTo(h.ctx, memory.New(), store.ActorState()), "has actors' state already")
	other := kvstate.InMemory()
	h.failsWith(backup.RestoreTo(h.ctx, store, other), "holds a cluster already")
	h.same(h.storedState(other), "[]")
}

func TestABackupThatIsCutInItsStateIsRefused(t *testing.T) {
	t.Parallel()
	h, file, _ := backUpState(t)
	for _, cut := range []int{1, 32, 36, len(file) / 2} {
		_, err := supervisor.ReadBackup(bytes.NewBuffer(file[:len(file)-cut]))
		h.failsWith(err, "damaged")
	}
}

func TestABackupWithoutStateHasTheFirstFormat(t *testing.T) {
	t.Parallel()
	h := newHost(t, newSystem(), supervisor.ServerConfig{})
	var file strings.Builder
	h.check(h.server.WriteBackup(h.ctx, &file))
	line, _, _ := strings.Cut(file.String(), "\n")
	h.same(line, "troupe backup, format 1")
}
