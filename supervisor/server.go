package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/ballot/voter"
	"github.com/troupe/troupe/actors/courier"
	"github.com/troupe/troupe/actors/gateway"
	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/meter"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/seal"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/memory"
	"github.com/troupe/troupe/scheduler/explain"
)

const (
	defaultNodeTimeout = 15 * time.Second
	minNodeTimeout     = 100 * time.Millisecond
	defaultHistory     = 5
	maxPlanners        = 8
)

// Election says whether a server should lead. It need not be right: if two servers believe it, the
// storage's compare-and-swap lets only one of them write.
type Election interface {
	// Observe calls notify with the present state and with each change, until cancel is called.
	// Neither it nor cancel may block.
	Observe(notify func(leading bool)) (cancel func())
}

// ServerConfig describes a server. Its zero value is one that is alone, and keeps its registry in memory.
type ServerConfig struct {
	// Name is recorded in the registry when the server takes the lead, unless it has a Key.
	Name string
	// Key is the server's identity among several: the one that it registers with, and that its
	// transport proves to the others.
	Key string
	// Dialer is how it reaches the leader while it follows.
	Dialer link.Dialer
	// Storage must be storage.Shared for the server to follow another. The default is in memory.
	Storage storage.Storage
	// ActorState keeps the state of actors. The default is the storage's. A server refuses to lead with another store
	// than the cluster has had.
	ActorState actorstate.Store
	// Election is nil for a server that is alone, and always leads.
	Election Election
	Logger   hclog.Logger
	// NodeTimeout is how long a node may be silent before its tasks are lost. The default is 15 s.
	NodeTimeout time.Duration
	// History is how many task records each slot keeps, its live task included. The default is 5.
	History int
	// Planners is how many plan in parallel. The default is one for each CPU, from 2 to 8.
	Planners int
	// CheckpointBytes is how far the log grows before a checkpoint, unless the last one was larger.
	// The default is 4 MiB.
	CheckpointBytes int
	// SecretsKey is 32 random bytes, the same on every server, that encrypt secrets. It is not stored, and
	// is in no backup. Without it no secret can be set or read.
	SecretsKey []byte
	// Voters have their say on every new task, after Troupe's own.
	Voters []voter.Voter
	// GatewayName is the ID in the gateway's PID, for callers over remote. The default is made up.
	GatewayName string
	// Runtime is for Troupe's own simulations, and Operator and Blobs for its daemons. Leave them nil.
	Runtime  kit.Runtime
	Operator Operator
	Blobs    blob.Store
	// CallDialer is for both: how the server reaches actors. Leave it nil, and it reaches the agents of this system.
	CallDialer named.Dialer

	secretsKey *seal.Key
	meter      *meter.Server
	actorStore string
}

// Server is a running server tree.
type Server struct {
	tree       *kit.Tree
	gateway    *actor.PID
	proxy      gatewayProxy
	operator   Operator
	ready      *readiness
	unreadable *readiness
	// accept hands a new link to the server actor. It is nil while that cannot take one.
	accept  atomic.Pointer[func(link.Conn, link.Peer)]
	leading atomic.Bool
	handle  *registry.Handle
	now     func() time.Time
	meter   meter.Server
	// linked is set while a follower has a link to the leader.
	linked  atomic.Bool
	storage storage.Storage
	blobs   blob.Store
	courier *courier.Courier
	// actorState is nil if the server has no store for it.
	actorState actorstate.Store
	actorStore string
}

// StartServer starts a server's actors, and returns without waiting for them. The caller closes the
// storage, after Stop.
func StartServer(system *actor.ActorSystem, config ServerConfig) (*Server, error) {
	config.Key = cmp.Or(config.Key, config.Name, "server")
	config.Storage = cmp.Or[storage.Storage](config.Storage, memory.New())
	if config.ActorState == nil {
		config.ActorState = actorstate.Of(config.Storage)
	}
	config.actorStore = actorStoreName(config.Storage, config.ActorState)
	if config.Runtime == nil {
		config.Runtime = kit.RealRuntime()
	}
	config.NodeTimeout = cmp.Or(config.NodeTimeout, defaultNodeTimeout)
	config.History = cmp.Or(config.History, defaultHistory)
	config.Planners = cmp.Or(config.Planners, min(max(runtime.GOMAXPROCS(0), 2), maxPlanners))
	switch {
	case system == nil:
		return nil, errors.New("a server needs an actor system")
	case config.NodeTimeout < minNodeTimeout:
		return nil, errors.New("the node timeout must be at least 100ms")
	case config.History < 0 || config.Planners < 0:
		return nil, errors.New("the history and the number of planners cannot be negative")
	case forgetsState(config):
		return nil, errors.New("only the ActorState is in memory, so a restart would empty every actor")
	}

	if config.SecretsKey != nil {
		var err error
		if config.secretsKey, err = seal.NewKey(config.SecretsKey); err != nil {
			return nil, err
		}
	}

	config.Voters = slices.Clone(config.Voters)
	if err := checkVoters(config.Voters); err != nil {
		return nil, err
	}
	s := &Server{
		ready: newReadiness(), unreadable: newReadiness(), handle: &registry.Handle{}, now: config.Runtime.Now,
		storage: config.Storage, blobs: config.Blobs, actorState: config.ActorState, actorStore: config.actorStore,
	}
	cluster := func() string { return s.handle.Snapshot().Meta().GetCluster() }
	s.courier = courier.New(callDialer{system: system, cluster: cluster, others: config.CallDialer})
	config.meter = &s.meter
	s.operator = cmp.Or[Operator](config.Operator, s)
	if err := s.proxy.register(s, system, config.GatewayName); err != nil {
		return nil, err
	}
	s.tree = kit.StartTree(system, config.Runtime, config.Logger, "server", func() kit.Actor {
		return &serverActor{config: config, server: s}
	})
	s.gateway = s.tree.PID("gateway")
	s.proxy.open.Store(true)
	return s, nil
}

// Ready returns once the server first leads or has a replica to read from, or has found its stored
// data unreadable. Without a quorum it waits.
func (s *Server) Ready(ctx context.Context) error { return s.ready.wait(ctx, s.tree.Stopped()) }

// Unreadable returns once the server is elected and cannot read what is stored, as when that is damaged or from a
// newer Troupe, or it has the wrong ActorState. No other leads while it stays elected, so the caller should stop it and
// its storage.
func (s *Server) Unreadable(ctx context.Context) error { return s.unreadable.wait(ctx, nil) }

// Gateway returns the actor that takes the API's requests, and answers each with its response or a *messages.Failure.
// Neither may be changed once it is sent. It checks no credential: whoever can send to it is trusted.
func (s *Server) Gateway() *actor.PID { return actor.NewPID(s.proxy.pid.Address, s.proxy.pid.Id) }

// Call sends a request to the gateway and waits for the response. Its error is a *messages.Failure,
// or that of the context.
func (s *Server) Call(ctx context.Context, request proto.Message) (proto.Message, error) {
	if failure := checkCall(request); failure != nil {
		return nil, failure
	}
	switch request := request.(type) {
	case *messages.CreateTokenRequest:
		return s.createToken(ctx, request)
	case *messages.CallActorRequest, *messages.ListActorStateRequest, *messages.RemoveActorStateRequest:
		return s.answerForActors(ctx, request)
	case *messages.ApplyRequest:
		if namesTrees(request) {
			if err := s.checkFiles(ctx, request); err != nil {
				return nil, err
			}
		}
	}
	// Every call of the API is authenticated first, so a leader does that without a round trip to the gateway.
	if credential, ok := request.(*plumbing.AuthenticateRequest); ok && s.leading.Load() {
		if response := gateway.AuthenticateFromSnapshot(s.handle.Snapshot(), credential, s.now()); response != nil {
			return response, nil
		}
	}
	if caller, ok := guard.CallerFrom(ctx); ok {
		request = &plumbing.Envelope{Message: request, Caller: caller.Identity()}
	}
	return callGateway(ctx, s.tree, s.gateway, request)
}

// Courier is for package troupe. It carries this server's calls to actors by name.
func (s *Server) Courier() named.Courier { return s.courier }

// Snapshot is for Troupe's own daemons. It returns the latest registry that the server has, or nil.
func (s *Server) Snapshot() *registry.Snapshot { return s.handle.Snapshot() }

// CurrentSnapshot is Snapshot with every write that was acknowledged before the call.
func (s *Server) CurrentSnapshot(ctx context.Context) (*registry.Snapshot, error) {
	if _, err := s.Call(ctx, &messages.ListServersRequest{}); err != nil {
		return nil, err
	}
	return s.handle.Snapshot(), nil
}

// Accept takes over a stream that an agent or a follower has dialled. The caller has proved who the
// peer is, and the server checks that it is still a member.
func (s *Server) Accept(conn link.Conn, peer link.Peer) {
	if accept := s.accept.Load(); accept != nil {
		(*accept)(conn, peer)
	} else {
		conn.Close()
	}
}

// Dialer returns the transport for agents in the same process.
func (s *Server) Dialer() link.Dialer { return localDialer{s} }

// Stop stops the server's actors and waits for them. Tasks carry on.
func (s *Server) Stop(ctx context.Context) error {
	s.proxy.close()
	s.tree.Stop()
	defer s.courier.Close()
	if err := s.tree.Wait(ctx); err != nil {
		return err
	}
	s.proxy.workers.Wait()
	return nil
}

type localDialer struct{ server *Server }

func (d localDialer) Dial(context.Context, string) (link.Conn, error) {
	near, far := link.Pipe()
	d.server.Accept(far, link.Peer{Role: messages.Role_ROLE_AGENT})
	return near, nil
}

func checkVoters(voters []voter.Voter) error {
	for i, v := range voters {
		err := validate.Name(v.Name)
		sameName := func(other voter.Voter) bool { return other.Name == v.Name }
		switch {
		case err != nil:
			return fmt.Errorf("a voter's name: %w", err)
		case v.Vote == nil:
			return fmt.Errorf("the voter %s has no Vote", v.Name)
		case slices.Contains(explain.Stages, v.Name) || slices.ContainsFunc(voters[:i], sameName):
			return fmt.Errorf("the name %s is taken: give the voter another", v.Name)
		}
	}
	return nil
}

// Operator answers the requests that need a cluster's certificate authority or its etcd. It is for Troupe's
// own daemons, and may gain methods. Without one, the Server answers them itself.
type Operator interface {
	Call(ctx context.Context, request proto.Message) (proto.Message, error)
	WriteBackup(ctx context.Context, to io.Writer) error
}

// WriteBackup is Backup for a server that has no certificate authority. With it, the API serves backups.
func (s *Server) WriteBackup(ctx context.Context, to io.Writer) error { return s.Backup(ctx, to, nil) }

// createToken makes a token for an API that the host serves, under a certificate of its own.
func (s *Server) createToken(ctx context.Context, request *messages.CreateTokenRequest) (proto.Message, error) {
	if request.Role == messages.Role_ROLE_AGENT || request.Role == messages.Role_ROLE_SERVER {
		return nil, messages.Failf(messages.FailureCode_FAILURE_CODE_CONFLICT,
			"nothing can join this server with a token: its host must use the package member for that")
	}
	token := pki.NewBareToken()
	if _, err := s.Call(ctx, plumbing.NewPutCredential(request, token.ID, token.Secret)); err != nil {
		return nil, err
	}
	return &messages.CreateTokenResponse{Id: token.ID, Token: token.Encode()}, nil
}
