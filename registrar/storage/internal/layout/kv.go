package layout

import (
	"bytes"
	"context"
)

// KV is an ordered key-value store with conditional transactions.
type KV interface {
	// Get is a linearizable read. It returns nil for a key that is absent.
	Get(ctx context.Context, key string) ([]byte, error)
	// Commit applies a transaction durably if its condition holds, and says whether it did.
	Commit(ctx context.Context, txn Txn) (bool, error)
	// View calls read with the store as of one moment, and returns its error.
	View(ctx context.Context, read func(Snapshot) error) error
}

// Snapshot is a KV at one moment.
type Snapshot interface {
	// Scan visits a range in order, until visit fails. Scans may nest. A value is read-only, and
	// valid only during its visit.
	Scan(keys Range, visit func(key string, value []byte) error) error
}

// Range is the keys from From up to, but not including, To.
type Range struct{ From, To string }

// KeysIn lists the keys in some ranges, for a store that can delete only one key at a time, and not during a scan. Its
// scans must not fail by themselves.
func KeysIn(snapshot Snapshot, ranges []Range) (found []string) {
	for _, keys := range ranges {
		_ = snapshot.Scan(keys, func(key string, _ []byte) error {
			found = append(found, key)
			return nil
		})
	}
	return found
}

// Txn is a set of changes that are made together or not at all. No key is both put and deleted.
type Txn struct {
	If      Condition
	Puts    []Put
	Deletes []Range
	// Reclaim marks a transaction that deletes much, for a store that must be told to free the space.
	Reclaim bool
}

// Put sets a key. The KV may keep the value.
type Put struct {
	Key   string
	Value []byte
}

// Condition holds if Key's value sorts strictly between Above and Below or, when Absent is set, if
// Key has no value.
type Condition struct {
	Key          string
	Absent       bool
	Above, Below []byte
}

// Holds judges the value of the condition's key, which is nil if it has none.
func (c Condition) Holds(value []byte) bool {
	if c.Absent {
		return value == nil
	}
	return bytes.Compare(value, c.Above) > 0 && bytes.Compare(value, c.Below) < 0
}

// Limits fit the log's writes to a KV.
type Limits struct {
	// Piece is the most data under one key.
	Piece int
	// Record and Checkpoint bound the pieces that one transaction stages for each.
	Record, Checkpoint Budget
	// Tail is how many versions before a checkpoint keep their records, for followers.
	Tail uint64
}

// Budget is a number of pieces and of their bytes. A transaction always has room for one piece.
type Budget struct{ Pieces, Bytes int }
