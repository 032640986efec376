package layout

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/troupe/troupe/registrar/storage"
)

// discardTimeout bounds the tidying after an attempt that failed, perhaps by being cancelled.
const discardTimeout = time.Second

// attempt is one try at storing a record or a checkpoint.
type attempt struct {
	manifest
	log       *Log
	area      string
	condition Condition
	budget    Budget

	pending      []Put // pieces that go with the next commit
	pendingBytes int
	lost         bool // the condition failed, and so will never hold again
}

func (l *Log) attempt(area string, version uint64, condition Condition, budget Budget) *attempt {
	return &attempt{
		manifest: manifest{version: version, writer: rand.Uint64()},
		log:      l, area: area, condition: condition, budget: budget,
	}
}

// stage adds a record or a chunk as one or more pieces, committing them as the budget fills.
func (a *attempt) stage(ctx context.Context, data []byte) error {
	prefix := a.prefix(a.area)
	for mark := continues; mark != ends; {
		if err := ctx.Err(); err != nil {
			return err
		}
		size := min(len(data), a.log.limits.Piece)
		if size == len(data) {
			mark = ends
		}
		if !a.hasRoom(size) {
			if err := a.commit(ctx, Txn{}); err != nil {
				return err
			}
		}
		a.pending = append(a.pending, Put{numbered(prefix, a.pieces), append([]byte{mark}, data[:size]...)})
		a.pendingBytes += size
		a.pieces++
		data = data[size:]
	}
	return nil
}

func (a *attempt) hasRoom(size int) bool {
	return len(a.pending) == 0 || len(a.pending) < a.budget.Pieces && size <= a.budget.Bytes-a.pendingBytes
}

// commit stores the pending pieces together with txn, under the attempt's condition.
func (a *attempt) commit(ctx context.Context, txn Txn) error {
	txn.If = a.condition
	txn.Puts = append(a.pending, txn.Puts...)
	a.pending, a.pendingBytes = nil, 0
	held, err := a.log.kv.Commit(ctx, txn)
	if err == nil && !held {
		a.lost = true
		return storage.ErrMismatch
	}
	return err
}

// exceptOwn returns the keys without the attempt's own pieces.
func (a *attempt) exceptOwn(keys Range) []Range {
	if a.pieces == 0 {
		return []Range{keys}
	}
	return keys.except(a.prefix(a.area))
}

// discard deletes the pieces of an attempt that will never be published, so that failures in a row
// do not pile up. If it fails, the attempt that succeeds in its place deletes them.
func (a *attempt) discard(ctx context.Context) {
	if a.pieces == uint64(len(a.pending)) {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), discardTimeout)
	defer cancel()
	a.pending = nil
	_ = a.commit(ctx, Txn{Deletes: []Range{under(a.prefix(a.area))}, Reclaim: true})
}
