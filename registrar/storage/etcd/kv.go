package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/internal/layout"
)

// An etcd request holds 1.5 MiB and 128 operations, and publishing adds a few to the last pieces.
var (
	budget = layout.Budget{Pieces: 100, Bytes: 1 << 20}
	limits = layout.Limits{Piece: budget.Bytes, Record: budget, Checkpoint: budget, Tail: layout.SharedTail}
)

// pageKeys is how many values a scan holds at once.
const pageKeys = 32

// retryInterval is the pause after a transient failure, so that no retry spins.
const retryInterval = 10 * time.Millisecond

var errClosed = errors.New("the store is closed")

// host is what differs between an embedded etcd and an outside one.
type host interface {
	// callWithLeader makes a call, and does what it can to keep that from waiting on a leader that is gone.
	callWithLeader(ctx context.Context, call func(context.Context) error) error
	// ownsHistory says whether compacting etcd takes nothing from anyone else.
	ownsHistory(ctx context.Context) bool
	// full returns the error of a write that etcd refused for want of room.
	full() error
	// space returns how much of etcd's database is in use, and its quota, which is 0 if etcd does not say.
	space(ctx context.Context) (inUse, quota int64, err error)
}

// kv is a [layout.KV] on the keys under a prefix.
type kv struct {
	client *clientv3.Client
	host   host
	prefix string
	logger hclog.Logger
	pins   readPins
	// overtaken is set while the last view is one that another server's compaction has ended.
	overtaken atomic.Bool

	// ctx ends when the store does, and its cause says why.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// Each request holds gate for reading, and close takes it for writing. A client inside the process reads the
	// member's database directly, so no request may overlap the member's stop.
	gate sync.RWMutex
}

func newKV(client *clientv3.Client, host host, prefix string, logger hclog.Logger) *kv {
	k := &kv{client: client, host: host, prefix: prefix, logger: logger}
	k.ctx, k.cancel = context.WithCancelCause(context.Background())
	return k
}

// close fails the requests in flight and all later ones with cause, and waits for the former.
func (k *kv) close(cause error) {
	k.cancel(cause)
	k.gate.Lock()
	defer k.gate.Unlock()
}

// interruption returns nil unless the store is closed or ctx has ended.
func (k *kv) interruption(ctx context.Context) error { return cmp.Or(context.Cause(k.ctx), ctx.Err()) }

// request makes one call to etcd, unless the store is closed or ctx has ended.
func (k *kv) request(ctx context.Context, action string, call func(context.Context) error) error {
	k.gate.RLock()
	defer k.gate.RUnlock()
	if err := k.interruption(ctx); err != nil {
		return err
	}
	bound, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(k.ctx, cancel)()
	err := k.host.callWithLeader(bound, call)
	if err == nil {
		return nil
	}
	if isNoSpace(err) {
		// Each try costs etcd a round of consensus to raise its alarm.
		retry.Sleep(bound, pollInterval)
		err = k.host.full()
	} else if isTransient(err) {
		retry.Sleep(bound, retryInterval)
		err = transientError{err}
	}
	// If a context has ended, its error takes the place of etcd's version of it.
	return fmt.Errorf("%s etcd: %w", action, cmp.Or(k.interruption(ctx), err))
}

// retryTimeouts repeats a step that is safe to repeat, for as long as it says to try again and ctx lasts.
func retryTimeouts(ctx context.Context, step func() error) error {
	for {
		if err := step(); !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return err
		}
	}
}

func (k *kv) get(ctx context.Context, key string, options ...clientv3.OpOption) (got *clientv3.GetResponse, err error) {
	err = retryTimeouts(ctx, func() error {
		return k.request(ctx, "read from", func(ctx context.Context) error {
			got, err = k.client.Get(ctx, key, options...)
			return err
		})
	})
	return got, err
}

func (k *kv) Get(ctx context.Context, key string) ([]byte, error) {
	got, err := k.get(ctx, k.prefix+key)
	if err != nil || len(got.Kvs) == 0 {
		return nil, err
	}
	return got.Kvs[0].Value, nil
}

func (k *kv) Commit(ctx context.Context, txn layout.Txn) (bool, error) {
	ops := make([]clientv3.Op, 0, len(txn.Puts)+len(txn.Deletes))
	for _, put := range txn.Puts {
		ops = append(ops, clientv3.OpPut(k.prefix+put.Key, string(put.Value)))
	}
	for _, keys := range txn.Deletes {
		ops = append(ops, clientv3.OpDelete(k.prefix+keys.From, clientv3.WithRange(k.prefix+keys.To)))
	}
	var result *clientv3.TxnResponse
	err := k.request(ctx, "commit to", func(ctx context.Context) (err error) {
		result, err = k.client.Txn(ctx).If(k.compare(txn.If)...).Then(ops...).Commit()
		return err
	})
	if err != nil {
		return false, err
	}
	if result.Succeeded && txn.Reclaim {
		k.compact(ctx, result.Header.Revision)
	}
	return result.Succeeded, nil
}

func (k *kv) compare(c layout.Condition) []clientv3.Cmp {
	key := k.prefix + c.Key
	if c.Absent {
		return []clientv3.Cmp{clientv3.Compare(clientv3.CreateRevision(key), "=", 0)}
	}
	return []clientv3.Cmp{
		clientv3.Compare(clientv3.Value(key), ">", string(c.Above)),
		clientv3.Compare(clientv3.Value(key), "<", string(c.Below)),
	}
}

// compact frees etcd's history up to a revision, or as far as the views in progress allow. It waits
// for the space, so that checkpoints cannot outrun it. What it leaves, the next one frees.
func (k *kv) compact(ctx context.Context, revision int64) {
	k.compactPastPins(ctx, k.unpinned(ctx, revision))
}

// compactPastPins is like compact, but spares only this process's views of the log. It returns false if it has left
// some history for another try.
func (k *kv) compactPastPins(ctx context.Context, wanted int64) bool {
	revision := k.pins.advance(wanted)
	if revision == 0 {
		return false
	}
	if !k.host.ownsHistory(ctx) {
		return true
	}
	err := k.request(ctx, "compact", func(ctx context.Context) error {
		_, err := k.client.Compact(ctx, revision, clientv3.WithCompactPhysical())
		return err
	})
	if errors.Is(err, rpctypes.ErrCompacted) {
		err = nil
	}
	if err != nil && k.interruption(ctx) == nil {
		k.logger.Warn("etcd's history was not compacted, which will be tried again", "error", err)
	}
	return err == nil && revision == wanted
}

func (k *kv) View(ctx context.Context, read func(layout.Snapshot) error) error {
	defer k.pins.hold()()
	s := &snapshot{ctx: ctx, kv: k}
	// Busy actors have etcd compacted every few seconds, so a long view might never end without a pin.
	if k.overtaken.Swap(false) {
		s.pin = k.pinHistory(ctx)
		defer s.pin.release(ctx)
	}
	return read(s)
}

// snapshot reads at one revision: the one that its first read finds.
type snapshot struct {
	ctx      context.Context
	kv       *kv
	revision int64
	pin      *historyPin
}

// Scan fetches a short range in one request. Of a longer one it lists the remaining keys, and then
// fetches their values a page at a time. Paging by a limit would take quadratic time, because etcd
// counts the rest of the range for every page.
func (s *snapshot) Scan(keys layout.Range, visit func(key string, value []byte) error) error {
	page := func(from, to string) (*clientv3.GetResponse, error) {
		got, err := s.get(from, to, clientv3.WithLimit(pageKeys))
		if err != nil {
			return nil, err
		}
		for _, entry := range got.Kvs {
			if err := visit(strings.TrimPrefix(string(entry.Key), s.kv.prefix), entry.Value); err != nil {
				return nil, err
			}
		}
		return got, nil
	}
	end := s.kv.prefix + keys.To
	first, err := page(s.kv.prefix+keys.From, end)
	if err != nil || !first.More {
		return err
	}
	rest, err := s.get(string(first.Kvs[len(first.Kvs)-1].Key)+"\x00", end, clientv3.WithKeysOnly())
	if err != nil {
		return err
	}
	for listed := range slices.Chunk(rest.Kvs, pageKeys) {
		if _, err := page(string(listed[0].Key), string(listed[len(listed)-1].Key)+"\x00"); err != nil {
			return err
		}
	}
	return nil
}

func (s *snapshot) get(from, to string, option clientv3.OpOption) (*clientv3.GetResponse, error) {
	s.pin.renew(s.ctx)
	got, err := s.kv.get(s.ctx, from, option, clientv3.WithRange(to), clientv3.WithRev(s.revision))
	if errors.Is(err, rpctypes.ErrCompacted) {
		s.kv.overtaken.Store(true)
		return nil, fmt.Errorf("another server compacted the log while it was being read; load it again: %w",
			storage.ErrCompacted)
	}
	if err == nil && s.revision == 0 {
		s.revision = got.Header.Revision
	}
	return got, err
}

// readPins keeps this process from compacting a revision that it is still reading.
type readPins struct {
	mu sync.Mutex
	// wanted is the highest revision that compaction was asked for. etcd has reached it, so a read
	// that begins now is at this revision or a later one.
	wanted int64
	held   []int64
}

// hold protects the reads that begin after it, until release.
func (p *readPins) hold() (release func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	pin := p.wanted
	p.held = append(p.held, pin)
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		i := slices.Index(p.held, pin)
		p.held = slices.Delete(p.held, i, i+1)
	}
}

// advance asks to compact up to a revision, and returns how far that is safe: 0 for not at all.
func (p *readPins) advance(revision int64) int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.wanted = max(p.wanted, revision)
	if len(p.held) > 0 {
		return min(revision, slices.Min(p.held))
	}
	return revision
}
