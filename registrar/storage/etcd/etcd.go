// Package etcd is a store on etcd: a member that runs inside the process ([Start]), alone or in a
// cluster that grows by learners, or a cluster that someone else runs ([Connect]).
//
// Growing a cluster takes [Peer], [Admission] and the store's methods on members. Package member does
// all that for a host.
//
// An error that wraps [context.DeadlineExceeded] means "try again": time ran out, or etcd had no
// leader or changed it. Reads try again by themselves until their context ends.
//
// An append of up to 1 MiB is one transaction. Larger records, and checkpoints, are staged in pieces
// and published by one compare-and-swap. A checkpoint also compacts etcd's own history, so the
// database levels off at about two checkpoints and the records between them. A member
// defragments it when it has grown large and is mostly free, and when it has reached its quota.
//
// Actors' state has an eighth of etcd's quota. The server that writes it compacts the history as it goes.
//
// # Format 1
//
// The data directory holds etcd's "member" directory and the file "format", whose text is "1" and
// whose lock keeps other processes out. A file "creating" exists until the first start is complete,
// and holds "join" if that start joins a cluster. A file "removed" marks a member that was removed.
//
// All keys begin with "/troupe/", and are those that registrar/storage/internal/layout describes. An
// outside etcd also has the key "leader", which is empty and under its holder's lease. Actors' state is
// under "actors/", in the keys that internal/actorstate/kvstate describes. A key "pin/<lease>", which is empty and
// under that lease, asks that etcd not be compacted past the revision that created it.
package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/registrar/storage"
)

const (
	keyPrefix = "/troupe/"
	// DefaultElectionTimeout suits members that are within a round trip of 50 ms.
	DefaultElectionTimeout = 500 * time.Millisecond
	// DefaultQuota is the most that etcd recommends. It is a last defence: checkpoints keep the database small.
	DefaultQuota = 8 << 30
)

// ErrRemoved means that this member was removed from its cluster, and can never be part of it again.
var ErrRemoved = errors.New("this member was removed from its cluster; " +
	"to join again, start with an empty data directory")

// Config says where and how to run the member.
type Config struct {
	// Dir is the data directory. It is created if need be, and made private to its owner.
	Dir string
	// Name labels the member in [Store.Members]. It is not its identity, and may change.
	Name string
	// Peer says how members reach each other. With nil there is no listener, and the member is alone.
	Peer *Peer
	// Join makes the member part of an existing cluster. It is used only if Dir has no member yet.
	Join *Admission
	// Established says that Dir has had a member. If that is gone, Start fails and founds no cluster.
	Established bool
	// ElectionTimeout is how long a member waits for its leader before it stands for election. It should be the
	// same for all, and at least ten round trips between any two. The default is [DefaultElectionTimeout].
	ElectionTimeout time.Duration
	// Quota is the size in bytes at which the database refuses writes. The default is [DefaultQuota].
	Quota int64
	// Broken is called, from any goroutine, if etcd finds that it cannot go on. Its error wraps
	// [storage.ErrUnreadable] if the member's data is to blame. It should end the process, or else etcd panics.
	Broken func(error)
	// Logger takes etcd's logs, the routine and the repeated ones at debug level. Nil discards them.
	Logger hclog.Logger

	defragStagger time.Duration
}

func (c Config) check() error {
	switch {
	case c.Dir == "":
		return errors.New("no data directory was given; set Config.Dir")
	case strings.ContainsAny(c.Name, ",="):
		return fmt.Errorf("the name %q has a comma or an equals sign; choose another", c.Name)
	case c.ElectionTimeout != 0 && c.ElectionTimeout < DefaultElectionTimeout, c.Quota < 0:
		return fmt.Errorf("the election timeout must be at least %s, and the quota above zero", DefaultElectionTimeout)
	case c.Peer != nil:
		return c.Peer.check()
	case c.Join != nil:
		return errors.New("a member cannot join without a peer address; set Config.Peer")
	}
	return nil
}

// Store is a [storage.Shared] on an embedded etcd member.
type Store struct {
	shared
	member *member

	closeOnce sync.Once
	closeErr  error
}

var _ storage.Shared = (*Store)(nil)

// Start runs the member; ctx bounds only the start. A cluster's only voter returns once it takes
// writes, and takes on the configured peer address. Any other member waits about a second for a
// quorum and then returns without one: the store's calls wait for it, until their contexts end.
//
// Start fails at once if the directory is in use, with [storage.ErrUnreadable] if the data is damaged
// or of a newer format, and with [ErrRemoved] if an earlier run learned of the member's removal.
func Start(ctx context.Context, config Config) (*Store, error) {
	if err := config.check(); err != nil {
		return nil, fmt.Errorf("start etcd: %w", err)
	}
	config.Name = cmp.Or(config.Name, "troupe")
	config.ElectionTimeout = cmp.Or(config.ElectionTimeout, DefaultElectionTimeout)
	config.Quota = cmp.Or(config.Quota, DefaultQuota)
	config.defragStagger = cmp.Or(config.defragStagger, defragStagger)
	config.Logger = cmp.Or(config.Logger, hclog.NewNullLogger())
	member, err := startMember(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("start etcd in %s: %w", config.Dir, err)
	}
	s := &Store{shared: newShared(member.kv, member.client), member: member}
	if err := s.awaitLog(ctx); err != nil {
		_ = s.Close()
		return nil, fmt.Errorf("start etcd in %s: %w", config.Dir, err)
	}
	return s, nil
}

// awaitLog opens the log, unless that needs other members and they are slow to answer.
func (s *Store) awaitLog(ctx context.Context) error {
	for {
		try, cancel := context.WithTimeout(ctx, quorumWait)
		err := s.member.storeAddress(try)
		if err == nil {
			_, err = s.Head(try)
		}
		cancel()
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, ErrRemoved):
			return nil // Removed reports it, just as if the news had come a moment later.
		case !errors.Is(err, context.DeadlineExceeded):
			return err
		case !s.member.alone():
			return nil
		}
	}
}

// Close fails the calls in flight, hands over leadership, stops the member and releases its
// directory. Later calls on the store fail. A frozen peer can hold up etcd's last steps for several
// seconds; Close then returns first, and the directory is released when they end.
func (s *Store) Close() error {
	s.closeOnce.Do(func() {
		s.member.quiesce()
		s.member.resign()
		s.closeErr = s.member.stop()
	})
	return s.closeErr
}

// Observe calls notify with whether this member leads etcd: once before it returns, and then at each
// change, one call at a time. A closed store does not lead. No call follows the return of cancel,
// which waits for a call in progress, so notify must not call cancel itself.
func (s *Store) Observe(notify func(leading bool)) (cancel func()) {
	return observe(s.member.server, notify)
}
