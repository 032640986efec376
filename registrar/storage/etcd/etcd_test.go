package etcd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/go-hclog"
	"go.etcd.io/etcd/server/v3/storage/datadir"

	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/internal/layout"
	"github.com/troupe/troupe/registrar/storage/internal/storagetest"
)

func start(tb testing.TB, config Config) *Store {
	tb.Helper()
	s, err := Start(tb.Context(), config)
	succeed(tb, err)
	tb.Cleanup(func() { succeed(tb, s.Close()) })
	return s
}

func succeed(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func startNew(tb testing.TB) *Store { return start(tb, Config{Dir: tb.TempDir()}) }

// prefixes returns a source of empty logs that share one member, as they might an outside etcd.
func prefixes(t *testing.T) func(testing.TB) (*kv, *layout.Log) {
	m := startNew(t).member
	return func(tb testing.TB) (*kv, *layout.Log) {
		keys := newKV(m.client, m, "/"+tb.Name()+"/", hclog.NewNullLogger())
		log, err := layout.Open(tb.Context(), keys, limits)
		succeed(tb, err)
		return keys, log
	}
}

func TestConformance(t *testing.T) {
	storagetest.Run(t, func(tb testing.TB) storage.Storage { return startNew(tb) })
}

func TestShared(t *testing.T) {
	storagetest.RunShared(t, func(tb testing.TB) (writer, follower storage.Shared) {
		s := startNew(tb)
		return s, s
	})
}

func TestLayout(t *testing.T) {
	open := prefixes(t)
	storagetest.RunLayout(t, func(tb testing.TB) layout.KV {
		keys, _ := open(tb)
		return keys
	})
}

func BenchmarkAppend(b *testing.B) {
	storagetest.BenchmarkAppend(b, func(tb testing.TB) storage.Storage { return startNew(tb) })
}

func BenchmarkStart(b *testing.B) {
	kept := b.TempDir()
	succeed(b, start(b, Config{Dir: kept}).Close())
	for name, dir := range map[string]func() string{"fresh": b.TempDir, "again": func() string { return kept }} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				s := start(b, Config{Dir: dir()})
				b.StopTimer()
				succeed(b, s.Close())
				b.StartTimer()
			}
		})
	}
}

func TestRestart(t *testing.T) {
	config := Config{Dir: t.TempDir()}
	s := start(t, config)
	storagetest.RunDurable(t, s, func() storage.Storage {
		succeed(t, s.Close())
		s = start(t, config)
		return s
	})
}

func TestDatabaseLevelsOff(t *testing.T) {
	s := startNew(t)
	storagetest.LevelsOff(t, s, s.member.etcd.Server.Backend().Size)
}

func TestLoadCompactedByAnotherServerCanBeRetried(t *testing.T) {
	open := prefixes(t)
	_, reader := open(t)
	_, writer := open(t)
	const last = 2 * pageKeys
	for version := range uint64(last) {
		succeed(t, writer.Append(t.Context(), version, storage.Head{Version: version + 1}, nil))
	}
	checkpoint := func(storage.Part) error {
		return writer.Checkpoint(t.Context(), last, func(func([]byte, error) bool) {})
	}
	if _, err := reader.Load(t.Context(), checkpoint); err == nil || errors.Is(err, storage.ErrUnreadable) {
		t.Fatalf("got %v, want an error that is worth a retry", err)
	}
	if head, err := reader.Load(t.Context(), checkpoint); err != nil || head.Version != last {
		t.Fatalf("the retry returned %v, %v", head, err)
	}
}

func TestCloseDuringUse(t *testing.T) {
	s := startNew(t)
	busy, ended := make(chan struct{}), make(chan error, 1)
	go func() {
		var err error
		for version := uint64(1); err == nil && version < 10_000; version++ {
			if version == 3 {
				close(busy)
			}
			if err = s.Append(t.Context(), version-1, storage.Head{Version: version}, nil); err == nil {
				err = s.Checkpoint(t.Context(), version, func(func([]byte, error) bool) {})
			}
		}
		ended <- err
	}()
	select {
	case <-busy:
	case err := <-ended:
		t.Fatal(err)
	}
	succeed(t, s.Close())
	if err := <-ended; !errors.Is(err, errClosed) {
		t.Fatalf("got %v, want %v", err, errClosed)
	}
}

func TestMemberIsPrivate(t *testing.T) {
	dir := t.TempDir()
	succeed(t, os.Chmod(dir, 0o755))
	etcd := start(t, Config{Dir: dir}).member.etcd
	info, err := os.Stat(dir)
	succeed(t, err)
	if info.Mode().Perm() != 0o700 || len(etcd.Peers)+len(etcd.Clients) > 0 {
		t.Fatalf("the directory's mode is %v, and the listeners are %v and %v", info.Mode(), etcd.Peers, etcd.Clients)
	}
}

func TestBadStarts(t *testing.T) {
	if _, err := Start(t.Context(), Config{}); err == nil {
		t.Error("a member started with no directory")
	}
	config := Config{Dir: t.TempDir()}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Start(cancelled, config); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want %v", err, context.Canceled)
	}
	start(t, config)
	if _, err := Start(t.Context(), config); !errors.Is(err, errInUse) {
		t.Errorf("got %v, want %v", err, errInUse)
	}
}

func stoppedMember(t *testing.T) Config {
	config := Config{Dir: t.TempDir()}
	succeed(t, start(t, config).Close())
	return config
}

func TestNewerDirectoryIsLeftAlone(t *testing.T) {
	config := stoppedMember(t)
	succeed(t, os.WriteFile(filepath.Join(config.Dir, formatFile), []byte("2\n"), 0o600))
	list := func() map[string]string {
		files := map[string]string{}
		succeed(t, filepath.Walk(config.Dir, func(path string, info fs.FileInfo, err error) error {
			succeed(t, err)
			files[path] = fmt.Sprint(info.Size(), info.Mode(), info.ModTime())
			return nil
		}))
		return files
	}
	before := list()
	_, err := Start(t.Context(), config)
	storagetest.ExpectNewer(t, err)
	if after := list(); !maps.Equal(before, after) {
		t.Fatalf("the files changed from %v to %v", before, after)
	}
}

func TestDamagedDirectory(t *testing.T) {
	garbage := func(path string) error { return os.WriteFile(path, []byte(strings.Repeat("garbage ", 2000)), 0o600) }
	for name, damage := range map[string]func(dir string) error{
		"no database":      func(dir string) error { return os.Remove(datadir.ToBackendFileName(dir)) },
		"garbled database": func(dir string) error { return garbage(datadir.ToBackendFileName(dir)) },
		"no log":           func(dir string) error { return os.RemoveAll(datadir.ToWALDir(dir)) },
		"garbled log": func(dir string) error {
			return garbage(filepath.Join(datadir.ToWALDir(dir), "0000000000000000-0000000000000000.wal"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			config := stoppedMember(t)
			succeed(t, damage(config.Dir))
			if _, err := Start(t.Context(), config); !errors.Is(err, storage.ErrUnreadable) {
				t.Fatalf("got %v, want %v", err, storage.ErrUnreadable)
			}
		})
	}
}

func TestFirstStartCutShortBeginsAgain(t *testing.T) {
	config := Config{Dir: t.TempDir()}
	dir, err := lockDirectory(config)
	succeed(t, err)
	succeed(t, os.MkdirAll(datadir.ToSnapDir(config.Dir), 0o700))
	succeed(t, os.WriteFile(datadir.ToBackendFileName(config.Dir), []byte("half written"), 0o600))
	succeed(t, dir.release())
	succeed(t, start(t, config).Append(t.Context(), 0, storage.Head{Version: 1}, nil))
}

// age commits more entries than etcd allows to be unapplied, which changes how a member restarts.
func age(t *testing.T, s *Store) {
	var writers sync.WaitGroup
	for range 100 {
		writers.Go(func() {
			for range 55 {
				if _, err := s.member.client.Delete(t.Context(), "no such key"); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
}

func TestNormalLifeLogsOnlyAtDebug(t *testing.T) {
	var output strings.Builder
	var mu sync.Mutex
	config := Config{
		Dir: t.TempDir(), Logger: hclog.New(&hclog.LoggerOptions{Level: hclog.Trace, Output: &output, Mutex: &mu}),
	}
	for version := range uint64(2) {
		s := start(t, config)
		succeed(t, s.Append(t.Context(), version, storage.Head{Version: version + 1}, []byte("a stored secret")))
		if version == 0 {
			age(t, s)
		}
		succeed(t, s.Checkpoint(t.Context(), version+1, func(func([]byte, error) bool) {}))
		succeed(t, s.Close())
	}
	mu.Lock()
	defer mu.Unlock()
	for line := range strings.Lines(output.String()) {
		if !strings.Contains(line, "[DEBUG]") || strings.Contains(line, "a stored secret") {
			t.Errorf("logged %s", line)
		}
	}
	if !strings.Contains(output.String(), "raft: ") {
		t.Error("raft's lines did not reach the logger")
	}
}
