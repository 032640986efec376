package bolt

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"go.etcd.io/bbolt"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/actorstate/kvstate"
)

// stateQuota is the quota of actors' state.
const stateQuota = 1 << 30

var stateBucket = []byte("actors")

// ActorState implements [actorstate.Provider].
func (s *Store) ActorState() actorstate.Store { return s.state }

// stateKV is a [kvstate.KV] in a bucket of its own, which the first write creates.
type stateKV struct{ db *bbolt.DB }

func (stateKV) Quota() int64 { return stateQuota }

func (s stateKV) View(ctx context.Context, read func(kvstate.Snapshot) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return s.db.View(func(tx *bbolt.Tx) error { return read(stateTable{tx.Bucket(stateBucket)}) })
}

// LongView reads a copy of the file. While a transaction reads the file itself, no page that is freed can be used
// again, and a write that has to map more of it waits.
func (s stateKV) LongView(ctx context.Context, read func(kvstate.Snapshot) error) error {
	var file *os.File
	err := s.db.View(func(tx *bbolt.Tx) (err error) {
		if tx.Bucket(stateBucket) == nil {
			return nil
		}
		if file, err = os.CreateTemp(filepath.Dir(s.db.Path()), ".export-*"); err != nil {
			return err
		}
		// With no name, it leaves nothing behind after a crash.
		if err := os.Remove(file.Name()); err != nil {
			return err
		}
		_, err = tx.WriteTo(file)
		return err
	})
	if file == nil && err == nil {
		return read(stateTable{})
	}
	defer file.Close()
	var copied *bbolt.DB
	if err == nil {
		open := func(string, int, os.FileMode) (*os.File, error) { return file, nil }
		copied, err = bbolt.Open(file.Name(), 0, &bbolt.Options{ReadOnly: true, OpenFile: open})
	}
	if err != nil {
		return fmt.Errorf("copy the bbolt file, to read actors' state from the copy: %w", err)
	}
	defer copied.Close()
	return stateKV{copied}.View(ctx, read)
}

func (s stateKV) Write(ctx context.Context, root []byte, changes []kvstate.Pair) (bool, error) {
	// bbolt splits a page only when it commits, so keys in any other order would be inserted in quadratic time.
	slices.SortFunc(changes, func(a, b kvstate.Pair) int { return cmp.Compare(a.Key, b.Key) })
	err := s.db.Update(func(tx *bbolt.Tx) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		b, err := tx.CreateBucketIfNotExists(stateBucket)
		if err != nil {
			return err
		}
		if !bytes.Equal(b.Get([]byte(kvstate.RootKey)), root) {
			return errUnmet
		}
		for _, change := range changes {
			if change.Value == nil {
				err = b.Delete([]byte(change.Key))
			} else {
				err = b.Put([]byte(change.Key), change.Value)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil && !errors.Is(err, errUnmet) {
		return false, fmt.Errorf("commit to bbolt: %w", err)
	}
	return err == nil, nil
}

// stateTable is the bucket within one transaction. It is nil if the file has none.
type stateTable struct{ bucket *bbolt.Bucket }

func (t stateTable) Get(keys []string) ([][]byte, error) {
	values := make([][]byte, len(keys))
	if t.bucket != nil {
		for i, key := range keys {
			values[i] = t.bucket.Get([]byte(key))
		}
	}
	return values, nil
}

func (t stateTable) Scan(from, to string, limit int) (page []kvstate.Pair, _ error) {
	if t.bucket == nil {
		return nil, nil
	}
	cursor := t.bucket.Cursor()
	key, value := cursor.Seek([]byte(from))
	for ; key != nil && string(key) < to && len(page) < limit; key, value = cursor.Next() {
		page = append(page, kvstate.Pair{Key: string(key), Value: value})
	}
	return page, nil
}
