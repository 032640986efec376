package bolt

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"go.etcd.io/bbolt"

	"github.com/troupe/troupe/registrar/storage/internal/layout"
)

var bucket = []byte("troupe")

// errUnmet rolls back a transaction whose condition does not hold, which spares it the sync.
var errUnmet = errors.New("the condition does not hold")

// kv is a [layout.KV] in one bucket, which the first commit creates.
type kv struct{ db *bbolt.DB }

func (k kv) Get(ctx context.Context, key string) (value []byte, err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	err = k.db.View(func(tx *bbolt.Tx) error {
		if b := tx.Bucket(bucket); b != nil {
			value = bytes.Clone(b.Get([]byte(key)))
		}
		return nil
	})
	return value, err
}

func (k kv) View(ctx context.Context, read func(layout.Snapshot) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return k.db.View(func(tx *bbolt.Tx) error { return read(table{tx.Bucket(bucket)}) })
}

func (k kv) Commit(ctx context.Context, txn layout.Txn) (bool, error) {
	err := k.db.Update(func(tx *bbolt.Tx) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		b, err := tx.CreateBucketIfNotExists(bucket)
		if err != nil {
			return err
		}
		return table{b}.apply(txn)
	})
	if err != nil && !errors.Is(err, errUnmet) {
		return false, fmt.Errorf("commit to bbolt: %w", err)
	}
	return err == nil, nil
}

// table is the bucket within one transaction.
type table struct{ *bbolt.Bucket }

func (t table) Scan(keys layout.Range, visit func(key string, value []byte) error) error {
	cursor := t.Cursor()
	key, value := cursor.Seek([]byte(keys.From))
	for ; key != nil && string(key) < keys.To; key, value = cursor.Next() {
		if err := visit(string(key), value); err != nil {
			return err
		}
	}
	return nil
}

func (t table) apply(txn layout.Txn) error {
	if !txn.If.Holds(t.Get([]byte(txn.If.Key))) {
		return errUnmet
	}
	// Keys are added in order, so a page that splits will not be added to.
	t.FillPercent = 1
	for _, key := range layout.KeysIn(t, txn.Deletes) {
		if err := t.Delete([]byte(key)); err != nil {
			return err
		}
	}
	for _, put := range txn.Puts {
		if err := t.Put([]byte(put.Key), put.Value); err != nil {
			return err
		}
	}
	return nil
}
