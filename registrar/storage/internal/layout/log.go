package layout

import (
	"context"
	"iter"

	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/internal/contract"
)

// Log is a [storage.Storage] on a KV. All its state is in the KV, so several may share one.
type Log struct {
	kv     KV
	limits Limits
}

// Open starts an empty log in an empty KV, or checks the format of the log that is there.
func Open(ctx context.Context, kv KV, limits Limits) (*Log, error) {
	format, err := kv.Get(ctx, FormatKey)
	if err == nil && format == nil {
		format, err = create(ctx, kv)
	}
	if err != nil {
		return nil, err
	}
	if err := CheckFormat(format); err != nil {
		return nil, err
	}
	return &Log{kv: kv, limits: limits}, nil
}

// create returns the stored format, which is another writer's if that one came first.
func create(ctx context.Context, kv KV) ([]byte, error) {
	_, err := kv.Commit(ctx, Txn{
		If:   Condition{Key: HeadKey, Absent: true},
		Puts: []Put{{FormatKey, []byte(Format)}, {HeadKey, encode(0, 0)}, {checkpointKey, encode(0, 0, 0)}},
	})
	if err != nil {
		return nil, err
	}
	return kv.Get(ctx, FormatKey)
}

// Head implements [storage.Storage].
func (l *Log) Head(ctx context.Context) (storage.Head, error) {
	value, err := l.kv.Get(ctx, HeadKey)
	if err != nil {
		return storage.Head{}, err
	}
	return decodeHead(value)
}

// Append implements [storage.Storage].
func (l *Log) Append(ctx context.Context, prev uint64, next storage.Head, data []byte) error {
	if err := contract.Rises(prev, next); err != nil {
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
	rivals := Range{past(numbered(recordPieces, prev)), past(recordPieces)}
	return a.commit(ctx, Txn{
		Puts: []Put{
			{numbered(records, next.Version), append(encode(prev, a.writer, a.pieces), data...)},
			{HeadKey, encode(next.Version, next.Batch)},
		},
		Deletes: a.spare(rivals),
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
	if err := contract.Reached(version, head); err != nil {
		return err
	}
	a := l.attempt(chunkPieces, version, versionIn(checkpointKey, 0, version), l.limits.Checkpoint)
	for chunk, err := range chunks {
		if err == nil {
			err = a.stage(ctx, chunk)
		}
		if a.defeated {
			return nil
		}
		if err != nil {
			a.discard(ctx)
			return err
		}
	}
	freed := contract.Freed(previous, version, l.limits.Tail)
	// Nothing is discarded from here on: a commit that fails may still take effect.
	err = a.commit(ctx, Txn{
		Puts: []Put{{checkpointKey, encode(version, a.writer, a.pieces)}},
		Deletes: append(a.spare(through(chunkPieces, version)),
			through(records, freed), through(recordPieces, freed)),
		Reclaim: true,
	})
	if a.defeated {
		return nil
	}
	return err
}

// checkpointed returns the version of the stored checkpoint.
func (l *Log) checkpointed(ctx context.Context) (uint64, error) {
	value, err := l.kv.Get(ctx, checkpointKey)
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
