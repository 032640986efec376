// Package etcd is a store on an etcd member that runs inside the process, alone and with no
// listeners.
//
// An append of up to 1 MiB is one transaction. Larger records, and checkpoints, are staged in pieces
// and published by one compare-and-swap. A checkpoint also compacts etcd's own history, so the
// database levels off at about two checkpoints and the records between them. Its quota is 8 GiB.
//
// # Format 1
//
// The data directory holds etcd's "member" directory and the file "format", whose text is "1" and
// whose lock keeps other processes out. A file "creating" exists until the first start is complete.
//
// All keys begin with "/troupe/". In a key a number is 16 hexadecimal digits, and in a value 8
// bytes, big-endian.
//
//	format                        the text "1"
//	log/head                      version, batch
//	log/<version>                 prev, writer, piece count, and the data if the count is 0
//	piece/<version>/<writer>/<n>  piece n of a large record
//	checkpoint                    version, writer, piece count
//	chunk/<version>/<writer>/<n>  piece n of the checkpoint's chunks
//
// A piece is one byte, 1 if it ends a record or a chunk and 0 otherwise, and then data.
package etcd

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/internal/layout"
)

const keyPrefix = "/troupe/"

// Config says where and how to run the member.
type Config struct {
	// Dir is the data directory. It is created if need be, and made private to its owner.
	Dir string
	// Logger takes etcd's logs, the routine ones at debug level. Nil discards them.
	Logger hclog.Logger
}

// Store is a [storage.Storage] on an embedded etcd member.
type Store struct {
	member *member
	kv     *kv
	log    *layout.Log

	closeOnce sync.Once
	closeErr  error
}

var _ storage.Shared = (*Store)(nil)

// Start runs the member and returns once it takes writes; ctx bounds only that wait. It fails at
// once if the directory is in use, and with [storage.ErrUnreadable] if the data is damaged or of a
// newer format.
func Start(ctx context.Context, config Config) (*Store, error) {
	if config.Dir == "" {
		return nil, errors.New("start etcd: no data directory was given; set Config.Dir")
	}
	if config.Logger == nil {
		config.Logger = hclog.NewNullLogger()
	}
	member, err := startMember(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("start etcd in %s: %w", config.Dir, err)
	}
	s := &Store{member: member, kv: newKV(member.client, keyPrefix, config.Logger)}
	if s.log, err = layout.Open(ctx, s.kv, limits); err != nil {
		_ = s.Close()
		return nil, fmt.Errorf("start etcd in %s: %w", config.Dir, err)
	}
	return s, nil
}

// Close waits for the requests in flight, stops the member and releases its directory. Later calls
// on the store fail.
func (s *Store) Close() error {
	s.closeOnce.Do(func() {
		s.kv.close()
		s.closeErr = s.member.stop()
	})
	return s.closeErr
}

// Observe calls notify with whether this member leads etcd: once before it returns, and then at each
// change, one call at a time. A closed store does not lead. No call follows the return of cancel,
// which waits for a call in progress, so notify must not call cancel itself.
func (s *Store) Observe(notify func(leading bool)) (cancel func()) {
	return observe(s.member.etcd.Server, notify)
}

// Head implements [storage.Storage].
func (s *Store) Head(ctx context.Context) (storage.Head, error) { return s.log.Head(ctx) }

// Append implements [storage.Storage].
func (s *Store) Append(ctx context.Context, prev uint64, next storage.Head, data []byte) error {
	return s.log.Append(ctx, prev, next, data)
}

// Load implements [storage.Storage].
func (s *Store) Load(ctx context.Context, visit func(storage.Part) error) (storage.Head, error) {
	return s.log.Load(ctx, visit)
}

// Checkpoint implements [storage.Storage].
func (s *Store) Checkpoint(ctx context.Context, version uint64, chunks iter.Seq2[[]byte, error]) error {
	return s.log.Checkpoint(ctx, version, chunks)
}

// Since implements [storage.Shared].
func (s *Store) Since(ctx context.Context, after uint64, visit func(storage.Part) error) (storage.Head, error) {
	return s.log.Since(ctx, after, visit)
}

// Watch implements [storage.Shared].
func (s *Store) Watch(notify func()) (cancel func()) {
	ctx, cancel := context.WithCancel(s.member.client.Ctx())
	go watch(ctx, s.member.client, keyPrefix+layout.HeadKey, notify)
	return cancel
}
