// Package blob names strings of bytes by their content, and says what a store of them does.
package blob

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"time"

	"lukechampine.com/blake3"
)

// MaxSize is the size of the largest blob. A larger file is several.
const MaxSize = 8 << 20

// IDSize is the length of an ID.
const IDSize = 32

// ID is the BLAKE3 hash of a blob. The sender, each server and each node work that out, and it takes a quarter of the
// time that SHA-256 would.
type ID [IDSize]byte

// Sum returns the ID of some data.
func Sum(data []byte) ID { return blake3.Sum256(data) }

// NewHash returns a hash whose sum is the ID of what was written to it.
func NewHash() hash.Hash { return blake3.New(IDSize, nil) }

// ParseID reads an ID from a field of a message.
func ParseID(field []byte) (ID, error) {
	if len(field) != IDSize {
		return ID{}, fmt.Errorf("the name of a blob has %d bytes, and not %d", len(field), IDSize)
	}
	return ID(field), nil
}

func (id ID) String() string { return hex.EncodeToString(id[:]) }

// Compare orders IDs as their text is ordered.
func (id ID) Compare(other ID) int { return bytes.Compare(id[:], other[:]) }

// Blob is some data with its ID.
type Blob struct {
	ID   ID
	Data []byte
}

// New returns the blob of some data.
func New(data []byte) Blob { return Blob{ID: Sum(data), Data: data} }

// Check returns an error unless the blob is within the limit on size, and has the ID of its data.
func (b Blob) Check() error {
	switch {
	case len(b.Data) > MaxSize:
		return fmt.Errorf("blob %s has %d bytes, and the limit is %d", b.ID, len(b.Data), MaxSize)
	case Sum(b.Data) != b.ID:
		return fmt.Errorf("the data of blob %s does not match its name", b.ID)
	}
	return nil
}

// The errors of a Store wrap one of these where it applies. After any other, the call is worth repeating.
var (
	// ErrGone says that no intact copy of a blob is left.
	ErrGone = errors.New("no intact copy is left")
	// ErrFull says that the store has no room.
	ErrFull = errors.New("there is no room to store files")
)

// Store holds blobs. It is safe for concurrent use, and each call may be repeated.
type Store interface {
	// Missing returns those of the blobs that must be put before anything refers to them. The others are not
	// collected for some time after, as if they had just been put.
	Missing(ctx context.Context, ids []ID) ([]ID, error)
	// Put returns once the blobs are durable. It does not keep their data.
	Put(ctx context.Context, blobs []Blob) error
	// Get calls use with each blob in order, once it has checked the data against the ID. The data is good only until
	// use returns.
	Get(ctx context.Context, ids []ID, use func(Blob) error) error
}

// Entry is what a store knows of the use of a blob.
type Entry struct {
	ID ID
	// Used is when it was last put or asked after, or at most UseInterval before that.
	Used time.Time
	// Marked is when it was marked as garbage. It is zero unless that was after its last use.
	Marked time.Time
}

// UseInterval is how often a store need record the use of a blob.
const UseInterval = time.Minute

// HoldInterval is how often a sender asks after the blobs that it has put, for as long as nothing refers to them.
const HoldInterval = 5 * time.Minute

// Backend is a Store that holds the blobs itself, and can delete them. That takes two steps. A blob that is marked can
// still be read, and Missing or Put takes the mark away.
type Backend interface {
	Store
	List(ctx context.Context, visit func(Entry)) error
	// Mark passes over blobs that are marked already.
	Mark(ctx context.Context, ids []ID) error
	// Delete deletes those of the blobs that were marked before a time, and are still.
	Delete(ctx context.Context, ids []ID, markedBefore time.Time) error
}

// Gone returns the error for a blob that a store lacks.
func Gone(id ID) error { return fmt.Errorf("blob %s: %w", id, ErrGone) }

// SlotTree is the file tree of the outputs of one slot of a job. The tree is zero if the slot has stored none.
type SlotTree struct {
	Slot uint64
	Tree ID
}

// JobOutputs returns the trees of a job's slots that have succeeded, in the order of the slots. If the
// job does not exist, the error wraps ErrGone. After any other, the call is worth repeating.
type JobOutputs func(ctx context.Context, job uint64) ([]SlotTree, error)
