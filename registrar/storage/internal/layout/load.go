package layout

import (
	"bytes"
	"context"

	"github.com/troupe/troupe/registrar/storage"
)

// Load implements [storage.Storage].
func (l *Log) Load(ctx context.Context, visit func(storage.Part) error) (storage.Head, error) {
	return l.view(ctx, visit, (*reader).load)
}

// Since implements [storage.Shared]. Unless a record is in pieces, it is a single scan.
func (l *Log) Since(ctx context.Context, after uint64, visit func(storage.Part) error) (storage.Head, error) {
	return l.view(ctx, visit, func(r *reader) (storage.Head, error) { return r.since(after) })
}

func (l *Log) view(
	ctx context.Context, visit func(storage.Part) error, walk func(*reader) (storage.Head, error),
) (storage.Head, error) {
	if err := l.open(ctx); err != nil {
		return storage.Head{}, err
	}
	var head storage.Head
	err := l.kv.View(ctx, func(snapshot Snapshot) (err error) {
		r := reader{snapshot: snapshot, visit: func(part storage.Part) error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return visit(part)
		}}
		head, err = walk(&r)
		return err
	})
	if err != nil {
		return storage.Head{}, err
	}
	return head, nil
}

// reader walks one snapshot, and checks that nothing is missing from it.
type reader struct {
	snapshot Snapshot
	visit    func(storage.Part) error
	buffer   []byte // the data of the part in hand
}

func (r *reader) load() (storage.Head, error) {
	// Another server may have raised the format since the log was opened.
	checkFormat := func(value []byte) ([]byte, error) { return value, CheckFormat(value) }
	if _, err := read(r.snapshot, FormatKey, checkFormat); err != nil {
		return storage.Head{}, err
	}
	head, err := read(r.snapshot, HeadKey, decodeHead)
	if err != nil {
		return storage.Head{}, err
	}
	checkpoint, err := read(r.snapshot, checkpointKey, decodeCheckpoint)
	if err != nil {
		return storage.Head{}, err
	}
	if err := r.join(chunkPieces, checkpoint); err != nil {
		return storage.Head{}, err
	}
	return head, r.records(checkpoint.version, head.Version)
}

// read parses one key's value, which is nil if the key is absent.
func read[T any](snapshot Snapshot, key string, parse func([]byte) (T, error)) (T, error) {
	var value []byte
	err := snapshot.Scan(Range{key, key + "\x00"}, func(_ string, found []byte) error {
		value = bytes.Clone(found)
		return nil
	})
	if err != nil {
		var zero T
		return zero, err
	}
	return parse(value)
}

// records visits the records between the checkpoint and the head.
func (r *reader) records(checkpoint, head uint64) error {
	reached := checkpoint
	err := r.snapshot.Scan(Range{past(numbered(records, checkpoint)), HeadKey}, func(key string, value []byte) error {
		next, err := decodeRecord(key, value)
		if err != nil {
			return err
		}
		// A checkpoint may lie within a jump, so the first record may follow an earlier version.
		if next.prev > reached || next.prev < reached && reached != checkpoint {
			return Damaged("record %d follows version %d, but the log before it ends at %d",
				next.version, next.prev, reached)
		}
		reached = next.version
		return r.record(next)
	})
	if err == nil && reached != head {
		return Damaged("the log ends at version %d, but its head is %d", reached, head)
	}
	return err
}

// since visits the records after a version, and then comes to the head, which sorts last. It takes
// any gap for a checkpoint's: if it is damage, Load will say so.
func (r *reader) since(reached uint64) (storage.Head, error) {
	var head []byte
	keys := Range{past(numbered(records, reached)), HeadKey + "\x00"}
	err := r.snapshot.Scan(keys, func(key string, value []byte) error {
		if key == HeadKey {
			head = bytes.Clone(value)
			return nil
		}
		next, err := decodeRecord(key, value)
		if err != nil {
			return err
		}
		if next.prev != reached {
			return storage.ErrCompacted
		}
		reached = next.version
		return r.record(next)
	})
	if err != nil {
		return storage.Head{}, err
	}
	last, err := decodeHead(head)
	if err == nil && last.Version != reached {
		err = storage.ErrCompacted
	}
	return last, err
}

func (r *reader) record(stored record) error {
	if stored.pieces > 0 {
		return r.join(recordPieces, stored.manifest)
	}
	r.buffer = append(r.buffer[:0], stored.data...)
	return r.visit(storage.Part{Version: stored.version, Data: r.buffer})
}

// join visits the record or the chunks that a manifest's pieces make up.
func (r *reader) join(area string, m manifest) error {
	prefix := m.prefix(area)
	missing := func(n uint64) error { return Damaged("the piece %s is missing or cut short", numbered(prefix, n)) }
	next, mark := uint64(0), ends
	err := r.snapshot.Scan(Range{prefix, numbered(prefix, m.pieces)}, func(key string, value []byte) error {
		if key != numbered(prefix, next) || len(value) == 0 {
			return missing(next)
		}
		if mark == ends {
			r.buffer = r.buffer[:0]
		}
		next++
		mark = value[0]
		r.buffer = append(r.buffer, value[1:]...)
		if mark != ends {
			return nil
		}
		return r.visit(storage.Part{Version: m.version, Checkpoint: area == chunkPieces, Data: r.buffer})
	})
	if err == nil && (next != m.pieces || mark != ends) {
		return missing(next)
	}
	return err
}
