package layout

import (
	"context"
	"fmt"
	"iter"
	"sync/atomic"

	"github.com/troupe/troupe/registrar/storage"
)

// SharedTail is the [Limits.Tail] of a [storage.Shared].
const SharedTail = 256

// Log is a [storage.Storage] on a KV. All its state is in the KV, so several may share one.
type Log struct {
	kv     KV
	limits Limits
	opened atomic.Bool
}

// Unwatched is a [storage.Shared] but for its watch, which each store has in its own way. A Log is one.
type Unwatched interface {
	storage.Storage
	Since(ctx context.Context, after uint64, visit func(storage.Part) error) (storage.Head, error)
}

// New returns a log that is opened at its first use, since a KV may not answer until long after it has started.
func New(kv KV, limits Limits) *Log { return &Log{kv: kv, limits: limits} }

// Open is New for a log that is opened at once.
func Open(ctx context.Context, kv KV, limits Limits) (*Log, error) {
	l := New(kv, limits)
	return l, l.open(ctx)
}

// open starts an empty log in an empty KV, or checks the format of the log that is there.
func (l *Log) open(ctx context.Context) error {
	if l.opened.Load() {
		return nil
	}
	format, err := l.kv.Get(ctx, FormatKey)
	if err == nil && format == nil {
		empty := []Put{{FormatKey, []byte(Format)}, {HeadKey, encode(0, 0)}, {checkpointKey, encode(0, 0, 0)}}
		if _, err := l.kv.Commit(ctx, Txn{If: Condition{Key: HeadKey, Absent: true}, Puts: empty}); err != nil {
			return err
		}
		// Another writer may have come first.
		format, err = l.kv.Get(ctx, FormatKey)
	}
	if err == nil {
		err = CheckFormat(format)
	}
	if err == nil {
		l.opened.Store(true)
	}
	return err
}

// get reads one key of the open log.
func (l *Log) get(ctx context.Context, key string) ([]byte, error) {
	if err := l.open(ctx); err != nil {
		return nil, err
	}
	return l.kv.Get(ctx, key)
}

// Head implements [storage.Storage].
func (l *Log) Head(ctx context.Context) (storage.Head, error) {
	value, err := l.get(ctx, HeadKey)
	if err != nil {
		return storage.Head{}, err
	}
	return decodeHead(value)
}

// Append implements [storage.Storage].
func (l *Log) Append(ctx context.Context, prev uint64, next storage.Head, data []byte) error {
	if next.Version <= prev {
		return fmt.Errorf("cannot append version %d after version %d: versions must rise", next.Version, prev)
	}
	if err := l.open(ctx); err != nil {
		return err
	}
	a := l.attempt(recordPieces, next.Version, versionIn(HeadKey, prev, prev+1), l.limits.Record)
	if len(data) > l.limits.Piece {
		if err := a.stage(ctx, data); err != nil {
			return err
		}
		data = nil
	}
	// Whatever is staged beyond prev was meant to follow prev too, and now never will.
	superseded := Range{past(numbered(recordPieces, prev)), past(recordPieces)}
	return a.commit(ctx, Txn{
		Puts: []Put{
			{numbered(records, next.Version), append(encode(prev, a.writer, a.pieces), data...)},
			{HeadKey, encode(next.Version, next.Batch)},
		},
		Deletes: a.exceptOwn(superseded),
	})
}

// Checkpoint implements [storage.Storage].
func (l *Log) Checkpoint(ctx context.Context, version uint64, chunks iter.Seq2[[]byte, error]) error {
	previous, err := l.checkpointed(ctx)
	if err != nil || version <= previous {
		return err
	}
	head, err := l.Head(ctx)
	if err != nil {
		return err
	}
	if version > head.Version {
		return fmt.Errorf("cannot checkpoint version %d: the log has only reached version %d", version, head.Version)
	}
	a := l.attempt(chunkPieces, version, versionIn(checkpointKey, 0, version), l.limits.Checkpoint)
	for chunk, err := range chunks {
		if err == nil {
			err = a.stage(ctx, chunk)
		}
		if a.lost {
			return nil
		}
		if err != nil {
			a.discard(ctx)
			return err
		}
	}
	// The tail is spared, but nothing that the checkpoint before covered, which bounds the tail in bytes too.
	freed := max(previous, version-min(l.limits.Tail, version))
	// Nothing is discarded from here on: a commit that fails may still take effect.
	err = a.commit(ctx, Txn{
		Puts: []Put{{checkpointKey, encode(version, a.writer, a.pieces)}},
		Deletes: append(a.exceptOwn(through(chunkPieces, version)),
			through(records, freed), through(recordPieces, freed)),
		Reclaim: true,
	})
	if a.lost {
		return nil
	}
	return err
}

// checkpointed returns the version of the stored checkpoint.
func (l *Log) checkpointed(ctx context.Context) (uint64, error) {
	value, err := l.get(ctx, checkpointKey)
	if err != nil {
		return 0, err
	}
	stored, err := decodeCheckpoint(value)
	return stored.version, err
}

// through is an area's keys up to and including those of a version.
func through(area string, version uint64) Range {
	return Range{area, past(numbered(area, version))}
}
