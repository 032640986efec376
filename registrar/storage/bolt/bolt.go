// Package bolt is a store in one bbolt file, which one process holds at a time.
//
// An append of any size is one synced transaction. A checkpoint is staged in small ones, so that
// appends carry on beside it. Freed pages are used again: the file never shrinks, but it levels off
// at about two checkpoints and the records between them.
//
// # Format 1
//
// The bucket "troupe" has the keys that [layout] describes. Once actors have stored state, the bucket "actors" has
// those that [kvstate] describes.
package bolt

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime/debug"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/actorstate/kvstate"
	"github.com/troupe/troupe/internal/atomicfile"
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
	db    *bbolt.DB
	state actorstate.Store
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
	return &Store{db: db, log: log, state: kvstate.New(stateKV{db})}, nil
}

// Close waits for the transactions in progress and releases the file. Later calls on the store fail.
func (s *Store) Close() error { return s.db.Close() }

const (
	// lockTimeout lets a process that has just been killed finish dying.
	lockTimeout = 200 * time.Millisecond
	// mapSize is only address space. Mapping ahead spares writers a remap, which waits for all readers.
	mapSize = 1 << 30
	// growth is the step by which the file grows.
	growth = 1 << 20
	// reservedBytes holds the whole of an agent's journal. With it an agent stays in its cluster when its tasks
	// fill the disk, and so can still be told to stop them and to delete their files.
	reservedBytes = 8 << 20
)

var errInUse = errors.New("the file is in use by another process; stop that one, or use another data directory")

func openFile(path string) (db *bbolt.DB, err error) {
	// bbolt meets a damaged page with a panic, or by reading outside the file.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			db, err = nil, layout.Damaged("the file is damaged (%v)", cause)
		}
	}()
	if err := inspect(path); err != nil {
		return nil, err
	}
	db, err = bbolt.Open(path, 0o600, &bbolt.Options{
		Timeout:         lockTimeout,
		InitialMmapSize: mapSize,
		NoStatistics:    true,
	})
	if err != nil {
		return nil, explain(err)
	}
	db.AllocSize = growth
	reserveBlocks(path, reservedBytes)
	if err := atomicfile.SyncDir(filepath.Dir(path)); err != nil {
		_ = db.Close()
		return nil, err
	}
	return db, nil
}

// inspect checks a file that exists. It opens it read-only, since opening it to write may change it.
func inspect(path string) error {
	info, err := os.Stat(path)
	if err != nil || info.Size() == 0 || info.IsDir() {
		return nil // There is nothing to check, and opening it to write says what is wrong.
	}
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: lockTimeout})
	if err != nil {
		return explain(err)
	}
	defer db.Close()
	// The holder of the lock may have grown the file before letting go.
	if info, err = os.Stat(path); err != nil {
		return err
	}
	return db.View(func(tx *bbolt.Tx) error {
		if tx.Size() > info.Size() {
			return layout.Damaged("the file has %d of its %d bytes", info.Size(), tx.Size())
		}
		b := tx.Bucket(bucket)
		if b == nil {
			if other, _ := tx.Cursor().First(); other != nil {
				return fmt.Errorf("%w: the file belongs to another program; use another path", storage.ErrUnreadable)
			}
			return nil
		}
		if err := layout.CheckFormat(b.Get([]byte(layout.FormatKey))); err != nil {
			return err
		}
		// Touch every page now, while a panic can still be turned into an error.
		return tx.ForEach(func(_ []byte, b *bbolt.Bucket) error {
			return b.ForEach(func(_, _ []byte) error { return nil })
		})
	})
}

// explain rewords an error of bbolt.Open. What is not the system's doing is the file's.
func explain(err error) error {
	var errno syscall.Errno
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return errInUse
	case errors.As(err, &errno):
		return errno
	default:
		return layout.Damaged("the file is damaged (%v)", err)
	}
}
