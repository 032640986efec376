package etcd

import (
	"context"
	"iter"
	"sync/atomic"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/internal/layout"
)

// shared is the [storage.Shared] of both a Store and a Client.
type shared struct {
	kv     *kv
	client *clientv3.Client
	log    atomic.Pointer[layout.Log]
}

// open returns the log. Opening it takes a quorum, which a member may start without.
func (s *shared) open(ctx context.Context) (*layout.Log, error) {
	if log := s.log.Load(); log != nil {
		return log, nil
	}
	log, err := layout.Open(ctx, s.kv, limits)
	if err == nil {
		s.log.Store(log)
	}
	return log, err
}

// Head implements [storage.Storage].
func (s *shared) Head(ctx context.Context) (storage.Head, error) {
	log, err := s.open(ctx)
	if err != nil {
		return storage.Head{}, err
	}
	return log.Head(ctx)
}

// Append implements [storage.Storage].
func (s *shared) Append(ctx context.Context, prev uint64, next storage.Head, data []byte) error {
	log, err := s.open(ctx)
	if err != nil {
		return err
	}
	return log.Append(ctx, prev, next, data)
}

// Load implements [storage.Storage]. It fails with [storage.ErrCompacted] if another server's
// checkpoint overtakes it, and can then be repeated.
func (s *shared) Load(ctx context.Context, visit func(storage.Part) error) (storage.Head, error) {
	log, err := s.open(ctx)
	if err != nil {
		return storage.Head{}, err
	}
	return log.Load(ctx, visit)
}

// Checkpoint implements [storage.Storage].
func (s *shared) Checkpoint(ctx context.Context, version uint64, chunks iter.Seq2[[]byte, error]) error {
	log, err := s.open(ctx)
	if err != nil {
		return err
	}
	return log.Checkpoint(ctx, version, chunks)
}

// Since implements [storage.Shared].
func (s *shared) Since(ctx context.Context, after uint64, visit func(storage.Part) error) (storage.Head, error) {
	log, err := s.open(ctx)
	if err != nil {
		return storage.Head{}, err
	}
	return log.Since(ctx, after, visit)
}

// Watch implements [storage.Shared].
func (s *shared) Watch(notify func()) (cancel func()) {
	ctx, cancel := context.WithCancel(s.kv.life)
	go watch(ctx, s.client, s.kv.prefix+layout.HeadKey, notify)
	return cancel
}
