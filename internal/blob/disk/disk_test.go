package disk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/blob"
)

// fixture is a store with a clock and a disk that the test controls.
type fixture struct {
	*Store
	t       *testing.T
	dir     string
	now     time.Time
	free    int64
	damaged []blob.ID
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, dir: filepath.Join(t.TempDir(), "blobs"), now: time.Unix(1e9, 0), free: 50 << 30}
	f.reopen()
	return f
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) reopen() {
	var err error
	f.Store, err = Open(Config{
		Dir: f.dir, Now: func() time.Time { return f.now },
		Space:   func() (int64, int64, error) { return f.free, 100 << 30, nil },
		Damaged: func(id blob.ID, _ string) { f.damaged = append(f.damaged, id) },
	})
	f.must(err)
}

func makeBlobs(seed byte, count, size int) (blobs []blob.Blob) {
	random := rand.NewChaCha8([32]byte{seed})
	for range count {
		data := make([]byte, size)
		_, _ = random.Read(data) // It never fails.
		blobs = append(blobs, blob.New(data))
	}
	return blobs
}

func (f *fixture) put(blobs []blob.Blob) { f.t.Helper(); f.must(f.Put(f.t.Context(), blobs)) }

func (f *fixture) check(blobs []blob.Blob) error {
	rest := blobs
	err := f.Get(context.Background(), blob.IDs(blobs), func(got blob.Blob) error {
		if got.ID != rest[0].ID || !bytes.Equal(got.Data, rest[0].Data) {
			return fmt.Errorf("blob %d of %d came back changed", len(blobs)-len(rest), len(blobs))
		}
		rest = rest[1:]
		return nil
	})
	if err == nil && len(rest) > 0 {
		return fmt.Errorf("%d blobs did not come back", len(rest))
	}
	return err
}

func (f *fixture) expectMissing(among []blob.Blob, want ...blob.Blob) {
	f.t.Helper()
	missing, err := f.Missing(f.t.Context(), blob.IDs(among))
	if err != nil || !slices.Equal(missing, blob.IDs(want)) {
		f.t.Fatalf("%d blobs are missing (%v), want %d", len(missing), err, len(want))
	}
}

func (f *fixture) files() (count int, size int64) {
	entries, _ := os.ReadDir(f.dir)
	for _, entry := range entries {
		info, err := entry.Info()
		f.must(err)
		size += info.Size()
	}
	return len(entries), size
}

// collect marks blobs, and deletes them a little later.
func (f *fixture) collect(blobs []blob.Blob) {
	f.must(f.Mark(f.t.Context(), blob.IDs(blobs)))
	f.now = f.now.Add(time.Second)
	f.must(f.Delete(f.t.Context(), blob.IDs(blobs), f.now))
}

func (f *fixture) flip(suffix string, offset int) {
	path := packPath(f.dir, 0) + suffix
	data, err := os.ReadFile(path)
	f.must(err)
	data[offset] ^= 1
	f.must(os.WriteFile(path, data, 0o600))
}

func TestManyBlobsShareFewFilesAndOutlastARestart(t *testing.T) {
	f := newFixture(t)
	blobs := slices.Concat(makeBlobs(1, 10_000, 100), makeBlobs(2, 1, 0), makeBlobs(3, 1, blob.MaxSize))
	f.expectMissing(blobs, blobs...)
	f.put(slices.Concat(blobs, blobs[:10]))
	_, size := f.files()
	f.reopen()
	f.put(blobs)
	f.expectMissing(blobs)
	f.must(f.check(blobs))
	if count, now := f.files(); count != 2 || now != size {
		t.Errorf("there are %d files with %d bytes, want 2 with %d", count, now, size)
	}
}

func TestACrashDuringAPutLeavesOnlyWholeBlobs(t *testing.T) {
	blobs := makeBlobs(1, 3, 1000)
	for _, cut := range []struct {
		data, index int64
		whole       int
	}{{1500, recordBytes, 1}, {3000, recordBytes, 1}, {3000, 2*recordBytes + 10, 2}, {500, 0, 0}} {
		f := newFixture(t)
		f.put(blobs)
		f.must(os.Truncate(packPath(f.dir, 0)+dataSuffix, cut.data))
		f.must(os.Truncate(packPath(f.dir, 0)+indexSuffix, cut.index))
		f.reopen()
		f.expectMissing(blobs, blobs[cut.whole:]...)
		f.put(blobs)
		f.reopen()
		f.must(f.check(blobs))
	}
}

func TestADamagedBlobIsNamedAndCanBePutAgain(t *testing.T) {
	f := newFixture(t)
	blobs := makeBlobs(1, 4, 1000)
	f.put(blobs)
	f.flip(dataSuffix, 1500)
	f.flip(dataSuffix, 3999)
	if err := f.check(blobs); !errors.Is(err, blob.ErrGone) || !strings.Contains(err.Error(), blobs[1].ID.String()) {
		t.Fatalf("got %v, want the second blob named as gone", err)
	}
	f.must(f.Scrub(t.Context()))
	if want := []blob.ID{blobs[1].ID, blobs[3].ID}; !slices.Equal(f.damaged, want) {
		t.Errorf("%v were reported, want %v", f.damaged, want)
	}
	f.flip(indexSuffix, 35)
	f.reopen()
	f.expectMissing(blobs, blobs[0], blobs[1], blobs[3])
	f.put(blobs)
	f.reopen()
	f.must(f.check(blobs))
}

func TestBlobsWhoseFilesWereDeletedAreMissing(t *testing.T) {
	f := newFixture(t)
	blobs := makeBlobs(1, 3, 1000)
	f.put(blobs)
	f.must(os.RemoveAll(f.dir))
	f.expectMissing(blobs, blobs...)
	f.put(blobs)
	f.reopen()
	f.must(f.check(blobs))
}

func TestTheReserveStaysFree(t *testing.T) {
	f := newFixture(t)
	blobs := makeBlobs(1, 3, 1000)
	f.free = maxReserve + 2000
	f.put(blobs[:1])
	if err := f.Put(t.Context(), blobs); !errors.Is(err, blob.ErrFull) || !strings.Contains(err.Error(), f.dir) {
		t.Fatalf("got %v, want the directory named as full", err)
	}
	f.free = 0
	f.put(blobs[:1])
	f.expectMissing(blobs, blobs[1:]...)
	f.collect(blobs)
	if count, _ := f.files(); count != 0 || !f.Low() {
		t.Errorf("%d files are left on a disk that is low: %v", count, f.Low())
	}
}

func TestAUseSavesAMarkedBlobThroughARestart(t *testing.T) {
	f := newFixture(t)
	blobs := makeBlobs(1, 4, 1000)
	f.put(blobs)
	f.must(f.Mark(t.Context(), blob.IDs(blobs[:3])))
	f.expectMissing(blobs[:1])
	f.put(blobs[1:2])
	f.now = f.now.Add(time.Hour)
	f.must(f.Mark(t.Context(), blob.IDs(blobs[3:])))
	f.reopen()
	f.must(f.Delete(t.Context(), blob.IDs(blobs), f.now))
	f.reopen()
	f.expectMissing(blobs, blobs[2])
}

func TestCompactionFreesSpaceAndKeepsMarks(t *testing.T) {
	f := newFixture(t)
	blobs := makeBlobs(1, 100, 1000)
	f.put(blobs)
	marked := f.now
	f.must(f.Mark(t.Context(), blob.IDs(blobs[:1])))
	f.collect(blobs[10:])
	f.reopen()
	if _, size := f.files(); size != 10*(1000+recordBytes) {
		t.Errorf("ten blobs take %d bytes", size)
	}
	f.must(f.check(blobs[:10]))
	f.must(f.List(t.Context(), func(entry blob.Entry) {
		if entry.Marked.Equal(marked) != (entry.ID == blobs[0].ID) || !entry.Used.Equal(marked) {
			t.Errorf("the entry is %+v", entry)
		}
	}))
}

func TestReadsAndPutsGoOnDuringCompaction(t *testing.T) {
	f := newFixture(t)
	var workers sync.WaitGroup
	for worker := range byte(4) {
		workers.Go(func() {
			var kept []blob.Blob
			for round := range byte(20) {
				blobs := makeBlobs(worker*20+round, 4, 500)
				kept = append(kept, blobs[0])
				ctx := t.Context()
				if err := errors.Join(f.Put(ctx, blobs), f.Mark(ctx, blob.IDs(blobs[1:])), f.check(kept)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	done := make(chan struct{})
	go func() {
		workers.Wait()
		close(done)
	}()
	for last := false; !last; {
		select {
		case <-done:
			last = true
		case <-time.After(time.Millisecond):
		}
		var all []blob.ID
		f.must(f.List(t.Context(), func(entry blob.Entry) { all = append(all, entry.ID) }))
		f.must(f.Delete(t.Context(), all, f.now.Add(time.Second)))
	}
	f.reopen()
	for seed := range byte(80) {
		blobs := makeBlobs(seed, 4, 500)
		f.expectMissing(blobs, blobs[1:]...)
		f.must(f.check(blobs[:1]))
	}
	if len(f.damaged) > 0 {
		t.Errorf("%d blobs were taken for damaged", len(f.damaged))
	}
}
