package memory

import (
	"slices"
	"testing"

	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/internal/storagetest"
)

func open(testing.TB) storage.Storage { return New() }

func TestConformance(t *testing.T) { storagetest.Run(t, open) }

func BenchmarkAppend(b *testing.B) { storagetest.BenchmarkAppend(b, open) }

func TestShared(t *testing.T) {
	storagetest.RunShared(t, func(testing.TB) (writer, follower storage.Shared) {
		s := New()
		return s, s
	})
}

func TestWatchersAreCalledInOrderAndMayUseTheStore(t *testing.T) {
	s := New()
	var calls []uint64
	var cancelLast func()
	for i := range uint64(4) {
		cancelLast = s.Watch(func() {
			head, _ := s.Head(t.Context())
			calls = append(calls, 10*head.Version+i)
			cancelLast()
		})
	}
	for range 2 { // The second is a mismatch.
		_ = s.Append(t.Context(), 0, storage.Head{Version: 1}, nil)
	}
	if want := []uint64{10, 11, 12}; !slices.Equal(calls, want) {
		t.Fatalf("the calls were %v, want %v", calls, want)
	}
}
