package etcd

import (
	"context"
	"errors"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/pkg/v3/traceutil"
	"go.etcd.io/etcd/server/v3/storage/mvcc"

	"github.com/troupe/troupe/internal/actorstate/kvstate"
)

// localSnapshot reads an embedded member's database at one revision, without etcd's API. For each page of a scan the
// API counts all the keys that are left, and keeps every write waiting meanwhile.
type localSnapshot struct {
	*stateSnapshot
	member *member
}

func (s localSnapshot) Get(keys []string) ([][]byte, error) {
	values := make([][]byte, len(keys))
	err := s.read(func(ctx context.Context, database mvcc.TxnRead) error {
		var key []byte
		for i := range keys {
			key = append(append(key[:0], s.prefix...), keys[i]...)
			found, err := database.Range(ctx, key, nil, mvcc.RangeOptions{Rev: s.revision})
			if err != nil {
				return err
			}
			if len(found.KVs) > 0 {
				values[i] = found.KVs[0].Value
			}
		}
		return nil
	})
	return values, err
}

func (s localSnapshot) Scan(from, to string, limit int) (page []kvstate.Pair, err error) {
	err = s.read(func(ctx context.Context, database mvcc.TxnRead) error {
		options := mvcc.RangeOptions{Rev: s.revision, Limit: int64(limit)}
		found, err := database.Range(ctx, []byte(s.prefix+from), []byte(s.prefix+to), options)
		if err == nil {
			page = s.pairs(found.KVs)
		}
		return err
	})
	return page, err
}

func (s localSnapshot) read(read func(context.Context, mvcc.TxnRead) error) error {
	s.pin.renew(s.ctx)
	if s.revision == 0 {
		// This read is linearizable, so the member has applied every write that came before it.
		now, err := s.kv.get(s.ctx, s.kv.prefix)
		if err != nil {
			return err
		}
		s.revision = now.Header.Revision
	}
	return retryTimeouts(s.ctx, func() error {
		return s.kv.request(s.ctx, "read from", func(ctx context.Context) error {
			database := s.member.server.KV().Read(mvcc.ConcurrentReadTxMode, traceutil.TODO())
			defer database.End()
			err := read(ctx, database)
			if errors.Is(err, mvcc.ErrCompacted) {
				return rpctypes.ErrCompacted
			}
			return err
		})
	})
}
