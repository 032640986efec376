// Package storagetest tests that a store keeps the contract of [storage.Storage].
package storagetest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"testing"

	"github.com/troupe/troupe/registrar/storage"
)

const (
	// large is more than any store keeps in one piece or stages in one transaction.
	large = 2<<20 + 17
	huge  = 20 << 20
)

// Open returns a new, empty store, which lasts until the test ends.
type Open func(tb testing.TB) storage.Storage

// Run tests the contract.
func Run(t *testing.T, open Open) {
	for name, run := range map[string]func(subject){
		"an empty log":                           emptyLog,
		"records load in order":                  recordsLoadInOrder,
		"a mismatch stores nothing":              mismatchStoresNothing,
		"versions jump but must rise":            versionsJump,
		"records and chunks of any size":         anySize,
		"slices are neither kept nor changed":    slicesStayTheCallers,
		"a visitor's error ends the load":        visitorError,
		"cancelled contexts":                     cancelledContexts,
		"a checkpoint replaces what came before": checkpointReplaces,
		"the head outlives its record":           headOutlivesRecord,
		"a checkpoint within a jump":             checkpointWithinJump,
		"an empty checkpoint":                    emptyCheckpoint,
		"many small chunks":                      manySmallChunks,
		"a stale checkpoint":                     staleCheckpoint,
		"a checkpoint beyond the head":           checkpointBeyondHead,
		"a checkpoint that fails halfway":        checkpointFailsHalfway,
		"a checkpoint cancelled halfway":         checkpointCancelledHalfway,
		"a checkpoint that is overtaken":         checkpointOvertaken,
		"appends during a checkpoint":            appendsDuringCheckpoint,
		"a load is of one moment":                loadIsOfOneMoment,
		"racing writers":                         func(s subject) { racingWriters(s, 25, 100) },
		"racing writers of large records":        func(s subject) { racingWriters(s, 2, large) },
		"appends, checkpoints and loads at once": allAtOnce,
	} {
		t.Run(name, func(t *testing.T) { run(subject{t, open(t)}) })
	}
}

// RunDurable tests that everything survives reopen, which closes a store and opens its data again.
func RunDurable(t *testing.T, store storage.Storage, reopen func() storage.Storage) {
	s := subject{t, store}
	s.store = reopen()
	s.expect(storage.Head{})

	s.append(0, 1, fill(1, 10))
	s.append(1, 4, fill(4, large))
	s.store = reopen()
	s.expect(headAt(4), record(1, fill(1, 10)), record(4, fill(4, large)))
	s.refuse(1, 2)

	s.checkpoint(4, fill(5, large), fill(6, 10))
	s.store = reopen()
	s.append(4, 5, nil)
	s.checkpoint(1, fill(7, 10))
	s.expect(headAt(5), chunk(4, fill(5, large)), chunk(4, fill(6, 10)), record(5, nil))
}

// BenchmarkAppend times appends of several sizes, with untimed checkpoints that bound the log.
func BenchmarkAppend(b *testing.B, open Open) {
	for _, size := range []int{1 << 10, 100 << 10, 1 << 20, huge} {
		b.Run(fmt.Sprintf("%dKiB", size>>10), func(b *testing.B) {
			s, data, version := subject{b, open(b)}, fill(0, size), uint64(0)
			b.SetBytes(int64(size))
			b.ReportAllocs()
			for b.Loop() {
				s.append(version, version+1, data)
				version++
				if version%uint64(min(64<<20/size, 2000)) == 0 {
					b.StopTimer()
					s.checkpoint(version)
					b.StartTimer()
				}
			}
		})
	}
}

// subject is a store whose errors fail the test.
type subject struct {
	testing.TB
	store storage.Storage
}

func (s subject) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s subject) fails(what string, err, want error) {
	s.Helper()
	if !errors.Is(err, want) {
		s.Fatalf("%s returned %v, want %v", what, err, want)
	}
}

func (s subject) append(prev, version uint64, data []byte) {
	s.Helper()
	s.must(s.store.Append(s.Context(), prev, headAt(version), data))
}

func (s subject) refuse(prev, version uint64) {
	s.Helper()
	err := s.store.Append(s.Context(), prev, storage.Head{Version: version}, []byte("refused"))
	s.fails(fmt.Sprint("an append after ", prev), err, storage.ErrMismatch)
}

func (s subject) checkpoint(version uint64, chunks ...[]byte) {
	s.Helper()
	s.must(s.store.Checkpoint(s.Context(), version, chunksOf(chunks...)))
}

// load returns all that the store holds. It calls during, if there is one, in the first visit.
func (s subject) load(during func()) (head storage.Head, parts []storage.Part, err error) {
	head, err = s.store.Load(s.Context(), collect(&parts, during))
	return head, parts, err
}

func collect(parts *[]storage.Part, first func()) func(storage.Part) error {
	return func(part storage.Part) error {
		if first != nil && len(*parts) == 0 {
			first()
		}
		part.Data = bytes.Clone(part.Data)
		*parts = append(*parts, part)
		return nil
	}
}

// expect checks all that the store holds.
func (s subject) expect(want storage.Head, wantParts ...storage.Part) {
	s.Helper()
	loaded, parts, err := s.load(nil)
	s.must(err)
	head, err := s.store.Head(s.Context())
	s.must(err)
	if head != want || loaded != want {
		s.Fatalf("Head returned %v and Load %v, want %v", head, loaded, want)
	}
	s.must(compare(parts, wantParts))
}

func compare(got, want []storage.Part) error {
	if len(got) != len(want) {
		return fmt.Errorf("loaded %d parts, want %d", len(got), len(want))
	}
	for i, g := range got {
		if w := want[i]; g.Version != w.Version || g.Checkpoint != w.Checkpoint || !bytes.Equal(g.Data, w.Data) {
			return fmt.Errorf("part %d is %s, want %s", i, describe(g), describe(w))
		}
	}
	return nil
}

func describe(p storage.Part) string {
	return fmt.Sprintf("{version %d, checkpoint %t, %d bytes: %.8x}", p.Version, p.Checkpoint, len(p.Data), p.Data)
}

func headAt(version uint64) storage.Head { return storage.Head{Version: version, Batch: ^version} }

func record(version uint64, data []byte) storage.Part {
	return storage.Part{Version: version, Data: data}
}

func chunk(version uint64, data []byte) storage.Part {
	return storage.Part{Version: version, Checkpoint: true, Data: data}
}

// fill returns data that depends on the seed throughout, so that a misplaced piece shows.
func fill(seed uint64, size int) []byte {
	var key [32]byte
	binary.BigEndian.PutUint64(key[:], seed)
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(key).Read(data)
	return data
}

func chunksOf(chunks ...[]byte) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		for _, chunk := range chunks {
			if !yield(chunk, nil) {
				return
			}
		}
	}
}

// interrupted yields a large chunk, and then a small one with the result of between.
func interrupted(between func() error) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		_ = yield(fill(100, large), nil) && yield(fill(101, 10), between())
	}
}
