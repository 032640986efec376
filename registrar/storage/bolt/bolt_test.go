package bolt

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/internal/layout"
	"github.com/troupe/troupe/registrar/storage/internal/storagetest"
)

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func tempPath(tb testing.TB) string { return filepath.Join(tb.TempDir(), "journal") }

func openAt(tb testing.TB, path string) *Store {
	tb.Helper()
	s, err := Open(path)
	check(tb, err)
	tb.Cleanup(func() { check(tb, s.Close()) })
	return s
}

func openNew(tb testing.TB) storage.Storage { return openAt(tb, tempPath(tb)) }

func contents(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	return data
}

func TestConformance(t *testing.T) { storagetest.Run(t, openNew) }

func BenchmarkAppend(b *testing.B) { storagetest.BenchmarkAppend(b, openNew) }

func TestLayout(t *testing.T) {
	storagetest.RunLayout(t, func(tb testing.TB) layout.KV { return kv{openAt(tb, tempPath(tb)).db} })
}

func TestReopen(t *testing.T) {
	path := tempPath(t)
	s := openAt(t, path)
	storagetest.RunDurable(t, s, func() storage.Storage {
		check(t, s.Close())
		if _, err := s.Head(t.Context()); err == nil {
			t.Error("a closed store answered")
		}
		s = openAt(t, path)
		return s
	})
}

func TestFileLevelsOff(t *testing.T) {
	path := tempPath(t)
	storagetest.LevelsOff(t, openAt(t, path), func() int64 { return int64(len(contents(t, path))) })
}

func TestAppendOfAnySizeIsOneTransaction(t *testing.T) {
	s := openAt(t, tempPath(t))
	transactions := func() (id int) {
		check(t, s.db.View(func(tx *bbolt.Tx) error { id = tx.ID(); return nil }))
		return id
	}
	before := transactions()
	check(t, s.Append(t.Context(), 0, storage.Head{Version: 1}, make([]byte, 3<<20)))
	if took := transactions() - before; took != 1 {
		t.Fatalf("the append took %d transactions", took)
	}
}

func TestFileInUse(t *testing.T) {
	path := tempPath(t)
	openAt(t, path)
	if _, err := Open(path); !errors.Is(err, errInUse) {
		t.Fatalf("got %v, want %v", err, errInUse)
	}
}

func TestMissingDirectoryIsNotDamage(t *testing.T) {
	_, err := Open(filepath.Join(tempPath(t), "journal"))
	if !errors.Is(err, fs.ErrNotExist) || errors.Is(err, storage.ErrUnreadable) {
		t.Fatalf("got %v, want %v", err, fs.ErrNotExist)
	}
}

// refusal returns the error of opening a file, which must be unreadable and stay as it is.
func refusal(t *testing.T, path string) error {
	t.Helper()
	before := contents(t, path)
	_, err := Open(path)
	if !errors.Is(err, storage.ErrUnreadable) {
		t.Errorf("got %v, want %v", err, storage.ErrUnreadable)
	}
	if !bytes.Equal(contents(t, path), before) {
		t.Error("the file was changed")
	}
	return err
}

func TestAnothersFileIsLeftAlone(t *testing.T) {
	write := func(name []byte) string {
		path := tempPath(t)
		// bbolt would add the missing free list on opening this file to write.
		db, err := bbolt.Open(path, 0o600, &bbolt.Options{NoFreelistSync: true})
		check(t, err)
		check(t, db.Update(func(tx *bbolt.Tx) error {
			b, err := tx.CreateBucket(name)
			check(t, err)
			return b.Put([]byte(layout.FormatKey), []byte("2"))
		}))
		check(t, db.Close())
		return path
	}
	storagetest.ExpectNewer(t, refusal(t, write(bucket)))
	_ = refusal(t, write([]byte("another program")))
}

func TestDamagedFile(t *testing.T) {
	path := tempPath(t)
	s := openAt(t, path)
	check(t, s.Append(t.Context(), 0, storage.Head{Version: 1}, make([]byte, 1<<20)))
	check(t, s.Close())
	whole, metaPages := contents(t, path), 2*os.Getpagesize()

	for name, data := range map[string][]byte{
		"not a database": []byte("some text"),
		"cut short":      whole[:512<<10],
		"pages zeroed":   append(whole[:metaPages:metaPages], make([]byte, len(whole)-metaPages)...),
	} {
		t.Run(name, func(t *testing.T) {
			path := tempPath(t)
			check(t, os.WriteFile(path, data, 0o600))
			_ = refusal(t, path)
		})
	}
}
