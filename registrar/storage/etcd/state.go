package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/actorstate/kvstate"
)

const (
	// statePrefix follows the store's own in the keys of actors' state.
	statePrefix = "actors/"
	// etcd allows 128 operations on the way from a transaction to any that is nested in it. Three levels of this many
	// hold more than any request has.
	nestedOps = 42
)

var errExportOvertaken = errors.New("actors wrote so much while their state was being read that etcd had to " +
	"compact what was left to read; try again over a faster connection, or when they are less busy")

// ActorState implements [actorstate.Provider].
func (s shared) ActorState() actorstate.Store { return s.state }

// stateKV is a [kvstate.KV] on the keys of actors' state.
type stateKV struct {
	kv      *kv
	prefix  string
	history *history
}

func newState(kv *kv) actorstate.Store {
	keys := &stateKV{kv: kv, prefix: kv.prefix + statePrefix, history: newHistory(kv)}
	return kvstate.New(throttled{kvstate.WithJournal(keys), keys.history})
}

// throttled holds up the writes of a KV for which etcd has no room.
type throttled struct {
	kvstate.KV
	history *history
}

func (t throttled) Write(ctx context.Context, root []byte, changes []kvstate.Pair) (bool, error) {
	puts := 0
	for _, change := range changes {
		if change.Value != nil {
			puts++
		}
	}
	// The transactions of a deletion put only the root and the service.
	const deletionPuts = 2
	if err := t.history.admit(ctx, puts <= deletionPuts); err != nil {
		return false, err
	}
	return t.KV.Write(ctx, root, changes)
}

func (s *stateKV) Quota() int64 { return s.history.etcdQuota() / stateShare }

func (s *stateKV) View(ctx context.Context, read func(kvstate.Snapshot) error) error {
	s.history.measureOnce(ctx)
	for {
		if err := read(s.snapshot(ctx, nil)); !errors.Is(err, rpctypes.ErrCompacted) {
			return err
		}
	}
}

func (s *stateKV) LongView(ctx context.Context, read func(kvstate.Snapshot) error) error {
	// A store that has never had any state is spared the writes of a pin.
	root, err := s.kv.Get(ctx, statePrefix+kvstate.RootKey)
	if err != nil {
		return err
	}
	var pin *historyPin
	if root != nil {
		pin = s.kv.pinHistory(ctx)
		defer pin.release(ctx)
	}
	err = read(s.snapshot(ctx, pin))
	if errors.Is(err, rpctypes.ErrCompacted) {
		return errExportOvertaken
	}
	return err
}

func (s *stateKV) Write(ctx context.Context, root []byte, changes []kvstate.Pair) (bool, error) {
	ops := make([]clientv3.Op, len(changes))
	var size int64
	for i, change := range changes {
		size += int64(revisionBytes + len(s.prefix) + len(change.Key) + len(change.Value))
		if change.Value == nil {
			ops[i] = clientv3.OpDelete(s.prefix + change.Key)
		} else {
			ops[i] = clientv3.OpPut(s.prefix+change.Key, string(change.Value))
		}
	}
	unchanged := clientv3.Compare(clientv3.Value(s.prefix+kvstate.RootKey), "=", string(root))
	if root == nil {
		unchanged = clientv3.Compare(clientv3.CreateRevision(s.prefix+kvstate.RootKey), "=", 0)
	}
	var result *clientv3.TxnResponse
	err := s.kv.request(ctx, "commit to", func(ctx context.Context) (err error) {
		result, err = s.kv.client.Txn(ctx).If(unchanged).Then(nest(ops)...).Commit()
		return err
	})
	// One that has failed may still be stored.
	if err != nil || result.Succeeded {
		s.history.add(size)
	}
	if errors.Is(err, rpctypes.ErrRequestTooLarge) || errors.Is(err, rpctypes.ErrTooManyOps) {
		return false, fmt.Errorf("%w; raise its --max-request-bytes to 2 MiB, and its --max-txn-ops to 128", err)
	}
	return err == nil && result.Succeeded, err
}

// nest puts operations into transactions within one, so that none has too many.
func nest(ops []clientv3.Op) []clientv3.Op {
	for len(ops) > nestedOps {
		var groups []clientv3.Op
		for group := range slices.Chunk(ops, nestedOps) {
			groups = append(groups, clientv3.OpTxn(nil, group, nil))
		}
		ops = groups
	}
	return ops
}

// appendValues appends what each read of one key has found, however it was nested.
func appendValues(values [][]byte, responses []*etcdserverpb.ResponseOp) [][]byte {
	for _, response := range responses {
		if nested := response.GetResponseTxn(); nested != nil {
			values = appendValues(values, nested.Responses)
		} else if found := response.GetResponseRange().GetKvs(); len(found) > 0 {
			values = append(values, found[0].Value)
		} else {
			values = append(values, nil)
		}
	}
	return values
}

// stateSnapshot reads at one revision: the one that its first read finds.
type stateSnapshot struct {
	*stateKV
	ctx      context.Context
	revision int64
	pin      *historyPin
}

func (s *stateKV) snapshot(ctx context.Context, pin *historyPin) kvstate.Snapshot {
	snapshot := &stateSnapshot{stateKV: s, ctx: ctx, pin: pin}
	if member, embedded := s.kv.host.(*member); embedded {
		return localSnapshot{snapshot, member}
	}
	return snapshot
}

func (s *stateSnapshot) Get(keys []string) ([][]byte, error) {
	ops := make([]clientv3.Op, len(keys))
	atRevision := clientv3.WithRev(s.revision)
	for i, key := range keys {
		ops[i] = clientv3.OpGet(s.prefix+key, atRevision)
	}
	responses, err := s.read(nest(ops)...)
	if err != nil {
		return nil, err
	}
	return appendValues(make([][]byte, 0, len(keys)), responses), nil
}

func (s *stateSnapshot) Scan(from, to string, limit int) ([]kvstate.Pair, error) {
	responses, err := s.read(clientv3.OpGet(s.prefix+from,
		clientv3.WithRange(s.prefix+to), clientv3.WithLimit(int64(limit)), clientv3.WithRev(s.revision)))
	if err != nil {
		return nil, err
	}
	return s.pairs(responses[0].GetResponseRange().GetKvs()), nil
}

func (s *stateKV) pairs(found []*mvccpb.KeyValue) []kvstate.Pair {
	page := make([]kvstate.Pair, len(found))
	for i, entry := range found {
		page[i] = kvstate.Pair{Key: string(entry.Key[len(s.prefix):]), Value: entry.Value}
	}
	return page
}

func (s *stateSnapshot) read(ops ...clientv3.Op) ([]*etcdserverpb.ResponseOp, error) {
	s.pin.renew(s.ctx)
	var result *clientv3.TxnResponse
	err := retryTimeouts(s.ctx, func() error {
		return s.kv.request(s.ctx, "read from", func(ctx context.Context) (err error) {
			result, err = s.kv.client.Txn(ctx).Then(ops...).Commit()
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	if s.revision == 0 {
		s.revision = result.Header.Revision
	}
	return result.Responses, nil
}
