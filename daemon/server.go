package daemon

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent"
	"github.com/troupe/troupe/actors/link/tlslink"
	"github.com/troupe/troupe/daemon/internal/blobstore"
	"github.com/troupe/troupe/daemon/internal/liveness"
	"github.com/troupe/troupe/daemon/internal/membership"
	"github.com/troupe/troupe/internal/blob/bucket"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/etcd"
	"github.com/troupe/troupe/registrar/storage/postgres"
	"github.com/troupe/troupe/supervisor"
)

// server is the part of a daemon that belongs to the control plane.
type server struct {
	*Daemon
	listener net.Listener
	// peerListener holds the port at peerListen until etcd takes it.
	peerListener net.Listener
	peerListen   string
	// address and peerAddress are where other machines find the API and etcd.
	address, peerAddress string

	// self has the server's own key and certificate. Its agent's are in node.
	self       *pki.Member
	authority  *pki.Authority
	secretsKey []byte

	storage  storage.Storage
	election supervisor.Election
	// embedded is nil if the storage is an outside etcd, or in memory.
	embedded *etcd.Store
	// askIfFull is nil until the server has an etcd. The API may be served before then.
	askIfFull atomic.Pointer[func(context.Context) error]
	fullness  cached[error]

	// bucket is nil if the server keeps its blobs on its disk.
	bucket *bucket.Location
	blobs  *blobstore.Store
	// database is nil if the cluster's own store has the state of actors.
	database   *postgres.Store
	databaseID string

	// archive is set if the server only reads what a local run has left, and has no agent to ask for output.
	archive *agent.Archive

	actors actorTree
	// actorsReady is closed once the actors have a registry, or have failed to get one.
	actorsReady chan struct{}
	membership  *membership.Handler
	prober      *liveness.Prober
}

var errNoStorage = messages.Failf(messages.FailureCode_FAILURE_CODE_UNAVAILABLE,
	"no quorum: this server is starting, and its etcd has not answered yet")

// actorTree holds the server's actors, once it has storage for them. The API may be served before that.
type actorTree struct {
	atomic.Pointer[supervisor.Server]
}

func (t *actorTree) Call(ctx context.Context, request proto.Message) (proto.Message, error) {
	if actors := t.Load(); actors != nil {
		return actors.Call(ctx, request)
	}
	return nil, errNoStorage
}

// Snapshot implements blobstore.Registry. The store asks only once the server has registered.
func (t *actorTree) Snapshot() *registry.Snapshot { return t.Load().Snapshot() }

// CurrentSnapshot implements blobstore.Registry.
func (t *actorTree) CurrentSnapshot(ctx context.Context) (*registry.Snapshot, error) {
	return t.Load().CurrentSnapshot(ctx)
}

// key is how the registry knows this server.
func (s *server) key() string { return s.self.Identity().Key() }

func (s *server) startActors(context.Context) error {
	config := supervisor.ServerConfig{
		Name: s.Name, Key: s.key(), Storage: s.storage, Election: s.election,
		NodeTimeout: s.config.NodeTimeout, SecretsKey: s.secretsKey, Logger: s.log,
		Voters: s.config.Host.Voters, GatewayName: s.config.Host.GatewayName, Operator: s, Blobs: s.blobs,
		CallDialer: &serverCallDialer{server: s},
	}
	if s.config.Role == Server {
		config.Dialer = tlslink.Dialer{Member: s.self}
	}
	if s.database != nil {
		config.ActorState = s.database
	}
	actors, err := supervisor.StartServer(s.system, config)
	if err != nil {
		return fmt.Errorf("start the server: %w", err)
	}
	s.closers = append(s.closers, actors.Stop)
	s.actors.Store(actors)
	s.background.Go(func() {
		_ = actors.Ready(s.ctx) // The next step, register, reports the error.
		close(s.actorsReady)
		if err := actors.Unreadable(s.ctx); isUnreadable(err) {
			s.cancel(fmt.Errorf("lead the cluster: %w", s.withRegistryRemedy(err)))
		}
	})
	return nil
}

// record describes the server, as far as it knows itself.
func (s *server) record() *plumbing.Server {
	record := &plumbing.Server{
		Key: s.key(), Name: s.Name, Address: s.address, PeerAddress: s.peerAddress, Level: plumbing.CurrentLevel,
		ActorDatabase: s.databaseID,
	}
	if s.embedded != nil {
		record.Member = s.embedded.Member()
	}
	return record
}

// register waits for a quorum and for a vote in it, and then brings the server's record up to date.
func (s *server) register(ctx context.Context) error {
	if err := s.await(ctx, s.whyStalled(), s.actors.Load().Ready); err != nil {
		return fmt.Errorf("start the server: %w", s.withRegistryRemedy(err))
	}
	if s.embedded != nil {
		if err := s.await(ctx, "waiting to catch up with the other servers", s.embedded.AwaitVoter); err != nil {
			return err
		}
	}
	record := s.record()
	record.Voter = true
	err := s.retry(ctx, s.whyStalled(), func() error {
		// The leader takes no link from a server that was removed, so this one must find out by itself.
		_, err := s.Call(ctx, &plumbing.CheckPeerRequest{Role: messages.Role_ROLE_SERVER, Key: s.key()})
		if !isRemoved(err) {
			_, err = s.Call(ctx, &plumbing.RegisterServerRequest{Server: record})
		}
		return err
	})
	if isRemoved(err) {
		return errRemoved
	} else if err != nil {
		return fmt.Errorf("register the server: %w", err)
	}
	return s.state.update(func(now *state) {
		now.Registered = true
		now.Admission = nil
	})
}
