// Package storage is what a registrar needs of a store: a log that grows by compare-and-swap, and a
// checkpoint that lets the log's beginning go. The packages beneath it implement that in memory, on
// bbolt and on etcd. The data is opaque to them.
package storage

import (
	"context"
	"errors"
	"iter"
)

var (
	// ErrMismatch means that the log's head was not the one expected, and nothing was stored.
	ErrMismatch = errors.New("the log has another head")
	// ErrUnreadable means that what is stored is damaged or of a newer format, so retrying is no use.
	ErrUnreadable = errors.New("stored data cannot be read")
	// ErrCompacted means that the records asked for have been freed: Load instead.
	ErrCompacted = errors.New("the records have been freed by a checkpoint")
)

// Head names the last record of a log. It is zero for an empty one.
type Head struct {
	// Version rises with every record, though not always by one.
	Version uint64
	// Batch is chosen by the writer, so that it can recognise its own record.
	Batch uint64
}

// Part is a record of the log or a chunk of a checkpoint.
type Part struct {
	Version    uint64
	Checkpoint bool
	Data       []byte
}

// Storage is a durable log with one checkpoint. It is safe for concurrent use, also by several
// writers, and neither keeps nor changes the slices that it is given.
type Storage interface {
	// Head is a linearizable read: it reflects every Append that returned before it began.
	Head(ctx context.Context) (Head, error)

	// Append adds a record of any size, whole or not at all, if the head's version is prev. It
	// returns nil once the record is durable, and ErrMismatch if the head is another. After any
	// other error the record may or may not be stored.
	Append(ctx context.Context, prev uint64, next Head, data []byte) error

	// Load visits the chunks of the checkpoint, if there is one, and then the records after it, in
	// order and as of one moment. It returns the head of that moment, or the first error of visit.
	// A part's data is valid only during its visit.
	Load(ctx context.Context, visit func(Part) error) (Head, error)

	// Checkpoint stores the state at a version that the log has reached, whole or not at all, and
	// then frees the records up to that version and the checkpoint before. It does nothing if the
	// stored checkpoint is as new. Appends carry on meanwhile. A chunk may be of any size.
	Checkpoint(ctx context.Context, version uint64, chunks iter.Seq2[[]byte, error]) error
}

// Shared is a Storage that several servers follow. Its checkpoints spare the last few records, so
// that a follower which is only slightly behind need not load everything again.
type Shared interface {
	Storage

	// Since is a linearizable read like Load, of just the records after a version, which is a head
	// that the caller has seen. It returns ErrCompacted if a checkpoint has freed any of them,
	// perhaps after visiting the first few, or if the log never had that head.
	Since(ctx context.Context, after uint64, visit func(Part) error) (Head, error)

	// Watch has notify called soon after any append by any writer, until cancel. One call may stand
	// for several appends, or for a gap in the store's own watching, and one that was under way may
	// follow cancel. Neither Watch, notify nor cancel blocks.
	Watch(notify func()) (cancel func())
}
