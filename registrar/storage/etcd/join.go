package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/wal"

	"github.com/troupe/troupe/internal/retry"
)

// joinTimeout is how long a new member tries to find the cluster that admitted it.
const joinTimeout = 20 * time.Second

// Admission lets one new member into a cluster, as its [Config.Join].
type Admission struct {
	// Member is the new member's ID.
	Member uint64
	// Members is the cluster as it was then, with the new member.
	Members []Member
}

// join launches a new member. etcd insists on being told the membership exactly as it is, and others
// may be joining too, so the admission serves only to find the cluster.
func (m *member) join(ctx context.Context) (*embed.Etcd, error) {
	admission := m.config.Join
	if !slices.ContainsFunc(admission.Members, func(admitted Member) bool {
		return admitted.ID == admission.Member && admitted.Address == m.config.Peer.Advertise
	}) {
		return nil, fmt.Errorf("the admission is not for the peer address %s; "+
			"ask for one that is", m.config.Peer.Advertise)
	}
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	var failure error
	for ; ctx.Err() == nil; retry.Sleep(ctx, pollInterval) {
		members, err := m.findCluster(ctx)
		if err != nil {
			if failure == nil || ctx.Err() == nil {
				failure = err
			}
			continue
		}
		c, err := m.joinConfig(members)
		if err != nil {
			return nil, err
		}
		etcd, err := m.launch(c)
		if err == nil || wal.Exist(datadir.ToWALDir(m.dir.path)) {
			return etcd, err
		}
		failure = err
		if err := m.dir.clear(); err != nil {
			return nil, err
		}
	}
	return nil, fmt.Errorf("join the cluster: %w", errors.Join(failure, ctx.Err()))
}

// findCluster returns the membership, from the first of the others that knows of this member.
func (m *member) findCluster(ctx context.Context) ([]*membership.Member, error) {
	id := m.config.Join.Member
	failures := []error{errors.New("no member confirmed the admission; check that their peer addresses can be reached")}
	for _, other := range m.config.Join.Members {
		if other.ID == id || other.Learner {
			continue
		}
		try, cancel := context.WithTimeout(ctx, answerTimeout)
		answer, err := m.peers.ask(try, other.Address)
		cancel()
		if slices.ContainsFunc(answer.members, func(known *membership.Member) bool { return uint64(known.ID) == id }) {
			return answer.members, nil
		}
		if err == nil {
			err = fmt.Errorf("%s knows no member %x, which may have been removed", other.Address, id)
		}
		failures = append(failures, err)
	}
	return nil, errors.Join(failures...)
}

func (m *member) joinConfig(members []*membership.Member) (*embed.Config, error) {
	c := memberConfig(m.config)
	c.ClusterState = embed.ClusterStateFlagExisting
	for _, known := range members {
		switch {
		case uint64(known.ID) != m.config.Join.Member:
			// etcd matches members by address, and needs only that their names differ.
			c.InitialCluster += fmt.Sprintf(",%s-%s=%s", c.Name, known.ID, known.PeerURLs[0])
		case known.IsStarted():
			// It would have forgotten its votes, and the entries that it acknowledged.
			return nil, fmt.Errorf("member %s has run before, but its data is gone; "+
				"remove it from the cluster and join again", known.ID)
		}
	}
	return c, nil
}

// becomeVoter has a learner promoted. The learner itself asks, and only when it has just caught up,
// so the quorum never comes to depend on a member that did not arrive.
func (m *member) becomeVoter() {
	// A new member takes everyone for a voter, itself included, until the log says otherwise.
	informed := !m.dir.fresh || m.config.Join == nil
	for ctx := m.kv.ctx; ctx.Err() == nil; retry.Sleep(ctx, retryInterval) {
		if self := m.self(); informed && self != nil && !self.IsLearner {
			close(m.voter)
			return
		}
		if m.catchUp(ctx) != nil {
			continue
		}
		informed = true
		if self := m.self(); self != nil && self.IsLearner && self.IsStarted() {
			// Whatever comes of this, the membership says whether to ask again.
			_ = m.change(ctx, "promote this member of", func(ctx context.Context) error {
				_, err := m.server.PromoteMember(ctx, uint64(self.ID))
				return err
			})
		}
	}
}

// AwaitVoter returns once this member votes. A learner is promoted when it has caught up, whether or
// not anyone waits, and also after a restart. Until then the store's calls wait for it to catch up.
func (s *Store) AwaitVoter(ctx context.Context) error {
	select {
	case <-s.member.voter:
	case <-s.kv.ctx.Done():
	case <-ctx.Done():
		return fmt.Errorf("wait for this member to catch up and vote: %w", ctx.Err())
	}
	return context.Cause(s.kv.ctx)
}
