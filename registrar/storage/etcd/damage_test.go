package etcd

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/etcd/server/v3/storage/datadir"

	"github.com/troupe/troupe/registrar/storage"
)

func TestDamageBeyondTheHeadersIsRefused(t *testing.T) {
	record := bytes.Repeat([]byte("a record "), 10_000)
	log := func(dir string) string {
		return filepath.Join(datadir.ToWALDir(dir), "0000000000000000-0000000000000000.wal")
	}
	// A database begins with two pages that say where the others are.
	headers := 2 * os.Getpagesize()
	for name, damage := range map[string]struct {
		file func(dir string) string
		edit func([]byte) []byte
	}{
		"database cut short": {datadir.ToBackendFileName, func(b []byte) []byte { return b[:3*headers] }},
		"pages garbled": {datadir.ToBackendFileName, func(b []byte) []byte {
			return append(b[:headers], bytes.Repeat([]byte("x"), len(b)-headers)...)
		}},
		"bit flipped in the log": {log, func(b []byte) []byte {
			b[bytes.Index(b, record)] ^= 1
			return b
		}},
	} {
		t.Run(name, func(t *testing.T) {
			config := Config{Dir: t.TempDir()}
			store := start(t, config)
			succeed(t, store.Append(t.Context(), 0, storage.Head{Version: 1}, record))
			succeed(t, store.Close())
			content, err := os.ReadFile(damage.file(config.Dir))
			succeed(t, err)
			succeed(t, os.WriteFile(damage.file(config.Dir), damage.edit(content), 0o600))
			if _, err := Start(t.Context(), config); !errors.Is(err, storage.ErrUnreadable) {
				t.Fatalf("got %v, want %v", err, storage.ErrUnreadable)
			}
		})
	}
}
