// Package blobstore is a server's part in keeping a cluster's blobs.
//
// A server keeps its copies on its disk, where a blob is stored once a majority of the voting servers has it, or in a
// bucket, where one copy is enough. The servers need not agree on that. One that lacks a blob asks the others, and each
// of those answers from wherever it keeps its own.
//
// This file assembles the stores. upkeep.go has the rounds that repair and collect, and moving.go what is checked
// before a server leaves, or leaves its bucket.
package blobstore

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/blob/blobhttp"
	"github.com/troupe/troupe/internal/blob/bucket"
	"github.com/troupe/troupe/internal/blob/disk"
	"github.com/troupe/troupe/internal/blob/replica"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// Registry gives a server's view of the registry.
type Registry interface {
	// Snapshot returns the latest that the server has, or nil.
	Snapshot() *registry.Snapshot
	// CurrentSnapshot returns one with every write that was acknowledged before the call.
	CurrentSnapshot(ctx context.Context) (*registry.Snapshot, error)
}

// Config describes a server's store.
type Config struct {
	Disk disk.Config
	// Bucket is nil for a server that keeps its copies on its disk.
	Bucket *bucket.Location
	// Key is the server's, and TLS proves that to the others.
	Key      string
	TLS      func() *tls.Config
	Registry Registry
	Logger   hclog.Logger
}

// Store is the blob.Store of a whole cluster, as one server serves it.
type Store struct {
	config Config
	// These space out the warnings of what may be found again and again.
	damageWarning, placesWarning rate.Sometimes

	disk  *disk.Store
	peers *blobhttp.Client
	// connect returns the copies of the server at an address.
	connect func(address string) peer
	// client is nil, and location empty, without a bucket. bucket is nil until the registry has named the cluster.
	client   *bucket.Client
	location string
	bucket   atomic.Pointer[bucket.Store]
	// serving is set once the server is one of the voters, and may use its bucket.
	serving atomic.Bool

	// wake starts a round of upkeep. damaged makes that read every blob first.
	wake    chan struct{}
	damaged atomic.Bool

	// Blobs are handed over in the background, until ctx ends.
	handOvers singleflight.Group
	ctx       context.Context
	cancel    context.CancelFunc
}

// peer is the copies of another server.
type peer interface {
	blob.Store
	List(ctx context.Context) ([]blob.ID, error)
}

var errStarting = messages.Failf(messages.FailureCode_FAILURE_CODE_UNAVAILABLE,
	"this server is starting, and serves no files yet")

// Open opens a server's store, which answers nobody until Serve.
func Open(config Config) (_ *Store, err error) {
	if config.Disk.Now == nil {
		config.Disk.Now = time.Now
	}
	s := &Store{
		config: config, wake: make(chan struct{}, 1),
		damageWarning: rate.Sometimes{Interval: time.Minute}, placesWarning: rate.Sometimes{Interval: time.Hour},
		peers: blobhttp.NewClient(blobhttp.ClientConfig{TLS: config.TLS}),
	}
	s.connect = func(address string) peer { return s.peers.Peer(address, s.location) }
	config.Disk.Damaged = func(id blob.ID, file string) {
		s.damageWarning.Do(func() {
			config.Logger.Warn("a stored file is damaged, so the others will be checked too", "blob", id, "in", file)
		})
		s.damaged.Store(true)
		s.Wake()
	}
	if s.disk, err = disk.Open(config.Disk); err != nil {
		return nil, err
	}
	if config.Bucket != nil {
		s.location = config.Bucket.String()
		if s.client, err = bucket.NewClient(*config.Bucket); err != nil {
			return nil, err
		}
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s, nil
}

// Serve is called once the server has registered.
func (s *Store) Serve() { s.serving.Store(true) }

// Close is called after Maintain has returned. From then on nothing is written to the disk.
func (s *Store) Close() error {
	s.cancel()
	s.disk.Close()
	return s.peers.Close()
}

// bucketStore returns the store in the server's bucket, for a registry.
func (s *Store) bucketStore(snapshot *registry.Snapshot) *bucket.Store {
	if s.bucket.Load() == nil {
		// Each restore sets that time anew, and nothing else sets it.
		meta := snapshot.Meta()
		s.bucket.CompareAndSwap(nil, s.client.Store(meta.GetCluster(), meta.GetOldLeasesEnd()))
	}
	return s.bucket.Load()
}

// own returns the server's own copies. If it has a bucket, its disk may have some from before.
func (s *Store) own(snapshot *registry.Snapshot) replica.Group {
	name := "this server"
	if i := slices.IndexFunc(snapshot.Servers(), s.isSelf); i >= 0 {
		name = "server " + snapshot.Servers()[i].Name
	}
	onDisk := []replica.Member{{Name: name, Store: s.disk}}
	if s.client == nil {
		return replica.Group{Voters: onDisk}
	}
	return replica.Group{Voters: []replica.Member{{Name: name, Store: s.bucketStore(snapshot)}}, Sources: onDisk}
}

func (s *Store) isSelf(server *plumbing.Server) bool { return server.Key == s.config.Key }

func (s *Store) member(server *plumbing.Server) replica.Member {
	return replica.Member{Name: "server " + server.Name, Store: s.connect(server.Address)}
}

// group returns the stores of the cluster. A server that is leaving, if any, is only a source.
func (s *Store) group(snapshot *registry.Snapshot, leaving string) replica.Group {
	group := s.own(snapshot)
	for _, server := range snapshot.Servers() {
		switch {
		case s.isSelf(server) || !server.Voter:
		case s.client != nil || server.Key == leaving:
			group.Sources = append(group.Sources, s.member(server))
		default:
			group.Voters = append(group.Voters, s.member(server))
		}
	}
	return group
}

func (s *Store) cluster() (replica.Group, error) {
	if !s.serving.Load() {
		return replica.Group{}, errStarting
	}
	snapshot := s.config.Registry.Snapshot()
	if snapshot.CheckServer(s.config.Key) != nil {
		return replica.Group{}, errors.New("this server has been removed from its cluster")
	}
	return s.group(snapshot, ""), nil
}

// Missing implements blob.Store.
func (s *Store) Missing(ctx context.Context, ids []blob.ID) ([]blob.ID, error) {
	group, err := s.cluster()
	if err != nil {
		return nil, err
	}
	return group.Missing(ctx, ids)
}

// Put implements blob.Store.
func (s *Store) Put(ctx context.Context, blobs []blob.Blob) error {
	group, err := s.cluster()
	if err == nil {
		err = group.Put(ctx, blobs)
	}
	if errors.Is(err, blob.ErrFull) {
		return fmt.Errorf("%w; make room there, or remove jobs that you no longer need, "+
			"whose files go within half an hour", err)
	}
	return err
}

// Get implements blob.Store. What comes from this server's disk has passed a checksum, and is left for the receiver to
// check against its ID.
func (s *Store) Get(ctx context.Context, ids []blob.ID, use func(blob.Blob) error) error {
	group, err := s.cluster()
	if err != nil {
		return err
	}
	var useErr error
	err = group.Get(ctx, ids, func(b blob.Blob) error {
		useErr = use(b)
		return useErr
	})
	if useErr == nil && errors.Is(err, blob.ErrGone) {
		return fmt.Errorf("%w; %s", err, remedy)
	}
	return err
}

const remedy = "for an input, apply again, which sends it, and then `troupe rerun --failed`; " +
	"for an output, `troupe rerun` the job that made it"

// Own returns this server's copies, for another server that has a bucket at a location, or none. The other need not be
// told what is in its own bucket.
func (s *Store) Own(location string) (blob.Store, error) {
	if location != s.location {
		s.placesWarning.Do(func() {
			s.config.Logger.Warn("the servers keep files in different places, which works but is slow: "+
				"give all of them the same --blobs", "here", describe(s.location), "there", describe(location))
		})
	}
	switch {
	case s.client == nil || location == s.location:
		return s.disk, nil
	case !s.serving.Load():
		return nil, errStarting
	}
	return s.own(s.config.Registry.Snapshot()), nil
}

func describe(location string) string {
	if location == "" {
		return "the server's disk"
	}
	return location
}
