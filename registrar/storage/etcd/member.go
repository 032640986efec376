package etcd

import (
	"context"
	"errors"
	"expvar"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/types"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	servererrors "go.etcd.io/etcd/server/v3/etcdserver/errors"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"

	"github.com/troupe/troupe/internal/retry"
)

const (
	// campaignInterval is how often a lone member that is starting is told to elect itself.
	campaignInterval = 2 * time.Millisecond
	// quorumWait is how long a start waits for other members.
	quorumWait = time.Second
	// handoverElections is for how many election timeouts a leader that resigns waits for another to be elected.
	handoverElections = 10
	// closeWait is how long each other step of closing waits for other members.
	closeWait = time.Second
)

// member is a running etcd server with a client inside the process.
type member struct {
	config Config
	logger *zap.Logger
	dir    *directory
	peers  *peers // nil if there is no listener
	etcd   *embed.Etcd
	server *etcdserver.EtcdServer
	client *clientv3.Client
	kv     *kv

	// voter and removed are closed when the member learns that it is one.
	voter, removed chan struct{}
	// background is the goroutines that end with the kv's context.
	background sync.WaitGroup
	// removing is held during a removal, so that each counts the voters that the last one left.
	removing chan struct{}
	// size and inUse are those of the database at the last look, since asking waits for any defragmentation.
	size, inUse atomic.Int64
	// fullSince is nil unless a member is full.
	fullSince atomic.Pointer[time.Time]
}

func startMember(ctx context.Context, config Config) (m *member, err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	m = &member{
		config: config, logger: zap.New(newZapBridge(config.Logger)),
		voter: make(chan struct{}), removed: make(chan struct{}), removing: make(chan struct{}, 1),
	}
	if m.dir, err = lockDirectory(config); err != nil {
		return nil, err
	}
	if err := m.run(ctx); err != nil {
		m.peers.close()
		_ = m.dir.release()
		return nil, err
	}
	m.background.Go(m.awaitRemoval)
	m.background.Go(m.becomeVoter)
	m.measure()
	m.background.Go(m.enforceQuota)
	if m.peers != nil {
		m.background.Go(m.watchLatency)
	}
	if err = m.checkAddress(); err == nil {
		err = m.awaitAlone(ctx)
	}
	if err == nil {
		err = m.dir.started()
	}
	if err != nil {
		m.quiesce()
		_ = m.stop()
		return nil, err
	}
	return m, nil
}

// run starts the listener and the server.
func (m *member) run(ctx context.Context) (err error) {
	if m.config.Peer != nil {
		if m.peers, err = listen(*m.config.Peer, m.logger); err != nil {
			return err
		}
	}
	if m.dir.fresh && m.config.Join != nil {
		m.etcd, err = m.join(ctx)
	} else {
		m.etcd, err = m.launch(memberConfig(m.config))
	}
	if err != nil {
		return err
	}
	m.server = m.etcd.Server
	m.client = v3client.New(m.server)
	m.kv = newKV(m.client, m, keyPrefix, m.config.Logger)
	if m.peers != nil {
		m.peers.serve(m.server)
	}
	return nil
}

// quiesce ends all use of the server, which runs on.
func (m *member) quiesce() {
	m.kv.close(errClosed)
	m.background.Wait()
}

// resign spares the others an election timeout, if this member leads and enough of them answer to
// elect another. It stays until one has won, since the election that it causes may need its vote.
func (m *member) resign() {
	if !leads(m.server) || m.alone() {
		return
	}
	others := m.votersExcept(m.server.MemberID())
	needed := (len(others) + 1) / 2
	successors := m.responding(context.Background(), others, needed)
	if len(successors) < needed {
		return
	}
	// If this runs out, they elect a leader as they would after a crash.
	ctx, cancel := context.WithTimeout(context.Background(), handoverElections*m.config.ElectionTimeout)
	defer cancel()
	self := uint64(m.server.MemberID())
	for lead := m.server.Lead(); ctx.Err() == nil && (lead == 0 || lead == self); lead = m.server.Lead() {
		if lead == 0 {
			retry.Sleep(ctx, pollInterval)
			continue
		}
		// Raft drops a handover that takes longer than an election timeout, so it is asked for again.
		try, cancel := context.WithTimeout(ctx, m.config.ElectionTimeout)
		_ = m.server.MoveLeader(try, self, successors[0])
		cancel()
	}
}

func (m *member) stop() error {
	_ = m.client.Close() // With no connection to close, it only reports its own cancellation.
	m.peers.close()
	stopped := make(chan error, 1)
	go func() {
		m.server.HardStop() // Close alone would try for seconds to hand over.
		m.etcd.Close()
		stopped <- m.dir.release()
	}()
	select {
	case err := <-stopped:
		return err
	case <-time.After(closeWait):
	}
	// A leader asks its peers for their versions now and then, and cannot be interrupted in that. So if one of them is
	// frozen, this does not wait.
	ctx, cancel := context.WithTimeout(context.Background(), closeWait)
	defer cancel()
	all := m.server.Cluster().Members()
	m.responding(ctx, all, len(all))
	if ctx.Err() != nil {
		return nil
	}
	return <-stopped
}

// self is nil while a new member has yet to reach its own admission in the log.
func (m *member) self() *membership.Member { return m.server.Cluster().Member(m.server.MemberID()) }

func (m *member) votersExcept(id types.ID) (voters []*membership.Member) {
	for _, other := range m.server.Cluster().Members() {
		if !other.IsLearner && other.ID != id {
			voters = append(voters, other)
		}
	}
	return voters
}

// alone says whether this member is a quorum by itself.
func (m *member) alone() bool {
	self := m.self()
	return self != nil && !self.IsLearner && len(m.votersExcept(self.ID)) == 0
}

// awaitAlone waits until a lone member takes writes. It spares it the election timeout, with the
// message by which a leader hands over to its successor. Raft ignores that until the membership is
// applied, so it is sent repeatedly.
func (m *member) awaitAlone(ctx context.Context) error {
	self := uint64(m.server.MemberID())
	ticker := time.NewTicker(campaignInterval)
	defer ticker.Stop()
	for m.alone() {
		select {
		case <-m.server.ReadyNotify():
			return nil
		case <-m.server.StopNotify():
			return errors.New("etcd stopped as it was starting; its log says why")
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
		if m.server.Lead() == 0 && !replaying(self) {
			// If this fails, the election timeout still runs out.
			_ = m.server.Process(ctx, &raftpb.Message{Type: raftpb.MsgTimeoutNow.Enum(), From: &self, To: &self})
		}
	}
	return nil
}

// replaying reports whether raft has yet to hear that its log is applied. A campaign would read that part
// of the log, and panic if etcd has compacted it already. Only the process's newest member can be asked.
func replaying(id uint64) bool {
	read, ok := expvar.Get("raft.status").(expvar.Func)
	if !ok {
		return false
	}
	status, ok := read().(raft.Status)
	return ok && status.ID == id && status.Applied < status.GetCommit()
}

// checkAddress refuses to run where the other members will not look.
func (m *member) checkAddress() error {
	self := m.self()
	if self == nil || m.alone() || m.config.Peer != nil && m.config.Peer.Advertise == addressOf(self) {
		return nil
	}
	return fmt.Errorf("the other members know this one by the peer address %s; start it with that address, "+
		"or remove it from the cluster and join again with an empty data directory", addressOf(self))
}

// storeAddress stores the configured peer address of a lone member.
func (m *member) storeAddress(ctx context.Context) error {
	self := m.self()
	if m.config.Peer == nil || self == nil || m.config.Peer.Advertise == addressOf(self) {
		return nil
	}
	if err := m.checkAddress(); err != nil {
		return err
	}
	self.PeerURLs = []string{peerURL(m.config.Peer.Advertise).String()}
	return m.change(ctx, "store this member's address in", func(ctx context.Context) error {
		_, err := m.server.UpdateMember(ctx, *self)
		return err
	})
}

// awaitRemoval ends the store when the member learns of its removal. If that is from the log, etcd
// runs on for a second; if from a peer, it stops, which it does for no other reason.
func (m *member) awaitRemoval() {
	ticker := time.NewTicker(5 * pollInterval)
	defer ticker.Stop()
	for running := true; running && !m.server.IsIDRemoved(uint64(m.server.MemberID())); {
		select {
		case <-m.kv.ctx.Done():
			return
		case <-m.server.StoppingNotify():
			running = false
		case <-ticker.C:
		}
	}
	if err := m.dir.mark(removedFile, ""); err != nil {
		m.config.Logger.Warn("this member's removal was not recorded; its next start must learn of it again",
			"error", err)
	}
	m.kv.close(ErrRemoved)
	close(m.removed)
}

// callWithLeader implements host. A request that went to a leader which then lost its place is never
// answered, and etcd would wait seconds for it.
func (m *member) callWithLeader(ctx context.Context, call func(context.Context) error) error {
	changed := m.server.LeaderChangedNotify()
	for m.server.Lead() == 0 {
		select {
		case <-changed:
			changed = m.server.LeaderChangedNotify()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		select {
		case <-changed:
			cancel(servererrors.ErrLeaderChanged)
		case <-ctx.Done():
		}
	}()
	err := call(ctx)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// ownsHistory implements host.
func (*member) ownsHistory(context.Context) bool { return true }
