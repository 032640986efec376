// Package bolt is a store in one bbolt file, which one process holds at a time.
//
// An append of any size is one synced transaction. A checkpoint is staged in small ones, so that
// appends carry on beside it. Freed pages are used again: the file never shrinks, but it levels off
// at about two checkpoints and the records between them.
//
// # Format 1
//
// The file has one bucket, "troupe", with the keys that [layout] describes.
package bolt

import (
	"context"
	"fmt"
	"math"

	"go.etcd.io/bbolt"

	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/internal/layout"
)

var limits = layout.Limits{
	// bbolt rewrites a whole leaf to change any key in it, and puts at least two keys in a leaf. Two
	// pieces of this size fill eight pages, and keep a large record from slowing the appends after it.
	Piece:      16_000,
	Record:     layout.Budget{Pieces: math.MaxInt, Bytes: math.MaxInt},
	Checkpoint: layout.Budget{Pieces: 1024, Bytes: 512 << 10},
}

// Store is a [storage.Storage] in a file. Once that is over 1 GiB, a write that grows it may wait for the loads in
// progress.
type Store struct {
	log
	db *bbolt.DB
}

type log storage.Storage

// Open opens the file at path, or creates it in a directory that exists. It fails at once if the
// file is in use, and with [storage.ErrUnreadable] if it is damaged or of a newer format.
func Open(path string) (*Store, error) {
	db, err := openFile(path)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	log, err := layout.Open(context.Background(), kv{db}, limits)
	if err != nil {
		_ = db.Close()
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	return &Store{db: db, log: log}, nil
}

// Close waits for the transactions in progress and releases the file. Later calls on the store fail.
func (s *Store) Close() error { return s.db.Close() }
