package etcd

import (
	"context"
	"flag"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/actorstate/statetest"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/registrar/storage"
)

var stateRecords = flag.Int("state-records", 4096, "how many actors TestTheRegistryGoesOnBesideMuchState stores; a multiple of 512")

// With -v it shows how long each step takes, and the registry's commits meanwhile.
func TestTheRegistryGoesOnBesideMuchState(t *testing.T) {
	s, records := start(t, Config{Dir: t.TempDir()}), *stateRecords
	state, version := s.ActorState(), uint64(0)
	step := func(name string, work func()) {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		commits := make(chan []time.Duration)
		go func() {
			var took []time.Duration
			for ; took == nil || ctx.Err() == nil; retry.Sleep(ctx, 10*time.Millisecond) {
				began := time.Now()
				if err := s.Append(t.Context(), version, storage.Head{Version: version + 1}, []byte("data")); err != nil {
					t.Error(err)
				}
				version++
				took = append(took, time.Since(began))
			}
			commits <- took
		}()
		began := time.Now()
		work()
		elapsed := time.Since(began)
		stop()
		took := slices.Sorted(slices.Values(<-commits))
		var memory runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&memory)
		size, _ := s.Size()
		t.Logf("%s: %.0f records/s; the registry's median %v, 99%% %v, longest %v; heap %d MiB, database %d MiB",
			name, float64(records)/elapsed.Seconds(), took[len(took)/2], took[len(took)*99/100], took[len(took)-1],
			memory.HeapAlloc>>20, size>>20)
	}

	step("create", func() { statetest.Fill(t, state, records, records) })
	step("export", func() {
		exported := 0
		succeed(t, state.Export(t.Context(), func(chunk *plumbing.StateChunk) error {
			exported += len(chunk.Records)
			return nil
		}))
		if exported != records {
			t.Errorf("exported %d of %d records", exported, records)
		}
	})
	step("delete", func() { succeed(t, state.Delete(t.Context(), "default", "bank", 1)) })
	if left, err := state.Services(t.Context()); err != nil || len(left) > 0 {
		t.Fatalf("left %v, with the error %v", left, err)
	}
	expectHead(t, s, version)
}
