package etcd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"

	"github.com/troupe/troupe/registrar/storage/internal/layout"
)

// answerTimeout is how long a member may take to answer before it counts as absent.
const answerTimeout = 3 * time.Second

// Member is one member of a cluster.
type Member struct {
	ID uint64
	// Name is empty until the member first starts. Address is its advertised host:port, if it has one.
	Name, Address string
	// Learner means that the member does not vote yet.
	Learner bool
}

// Member returns this member's ID, which lasts as long as its data directory.
func (s *Store) Member() uint64 { return uint64(s.member.server.MemberID()) }

// Removed is closed when this member learns that it was removed, which for one that was down is
// after its next start. From then on the store's calls fail with [ErrRemoved]; it must still be closed.
func (s *Store) Removed() <-chan struct{} { return s.member.removed }

// Members is a linearizable read of the cluster's members, in order of ID.
func (s *Store) Members(ctx context.Context) ([]Member, error) {
	if err := s.member.catchUp(ctx); err != nil {
		return nil, err
	}
	var members []Member
	for _, m := range s.member.server.Cluster().Members() {
		member := Member{ID: uint64(m.ID), Name: m.Name, Learner: m.IsLearner}
		if address := addressOf(m); address != noAddress {
			member.Address = address
		}
		members = append(members, member)
	}
	return members, nil
}

// AddLearner admits a member that will run at a peer address, and that has no part in the quorum
// until it has started and caught up. Until it starts, asking again admits the same member. An error
// that is worth a retry wraps [context.DeadlineExceeded].
func (s *Store) AddLearner(ctx context.Context, address string) (*Admission, error) {
	if err := checkDialable(address); err != nil {
		return nil, err
	}
	if s.member.peers == nil {
		return nil, errors.New("no member can join one that has no peer address; restart it with one")
	}
	for {
		members, err := s.Members(ctx)
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(members, func(m Member) bool { return m.Address == address }); i >= 0 {
			if m := members[i]; m.Name != "" {
				return nil, fmt.Errorf("the member %s (%x) has the peer address %s; "+
					"remove it first, or use another address", m.Name, m.ID, address)
			}
			return &Admission{Member: members[i].ID, Members: members}, nil
		}
		// The ID is a hash, and must differ from that of any earlier member at this address.
		learner := membership.NewMemberAsLearner("", types.URLs{*peerURL(address)}, rand.Text(), nil)
		err = s.member.change(ctx, "add a member to", func(ctx context.Context) error {
			_, err := s.member.server.AddMember(ctx, *learner)
			return err
		})
		switch {
		case errors.Is(err, membership.ErrTooManyLearners):
			const tooMany = "%d members are joining already, so wait for them or remove those that never will"
			return nil, transientError{fmt.Errorf(tooMany, maxLearners)}
		case err != nil && !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, membership.ErrPeerURLexists):
			return nil, err
		}
	}
}

// RemoveMember removes a member, dead or alive, and does nothing if there is no such member. It may
// be this one, or the leader, which hands over first. It refuses to remove the last voter, or one
// without which too few of the rest are there for a quorum.
func (s *Store) RemoveMember(ctx context.Context, id uint64) error {
	select {
	case s.member.removing <- struct{}{}:
		defer func() { <-s.member.removing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	err := retryTimeouts(ctx, func() error { return s.member.remove(ctx, types.ID(id)) })
	if id != s.Member() || err != nil && !errors.Is(err, ErrRemoved) {
		return err
	}
	// The caller may close the store next, and the removal must be on record by then.
	<-s.kv.ctx.Done()
	if cause := context.Cause(s.kv.ctx); errors.Is(cause, ErrRemoved) {
		<-s.member.removed
	}
	return nil
}

// remove makes one try at a removal.
func (m *member) remove(ctx context.Context, id types.ID) error {
	if err := m.catchUp(ctx); err != nil {
		return err
	}
	leaving := m.server.Cluster().Member(id)
	if leaving == nil {
		return nil
	}
	if !leaving.IsLearner {
		if err := m.prepareRemoval(ctx, id); err != nil {
			return err
		}
	}
	err := m.change(ctx, "remove a member from", func(ctx context.Context) error {
		_, err := m.server.RemoveMember(ctx, uint64(id))
		return err
	})
	if errors.Is(err, membership.ErrIDRemoved) {
		return nil
	}
	return err
}

// prepareRemoval makes sure that the cluster can do without a voter, and that another one leads.
func (m *member) prepareRemoval(ctx context.Context, id types.ID) error {
	rest := m.votersExcept(id)
	if len(rest) == 0 {
		return fmt.Errorf("member %s is the cluster's last voter; add another before removing it", id)
	}
	quorum := len(rest)/2 + 1
	responding := m.responding(ctx, rest, quorum)
	if err := ctx.Err(); err != nil {
		return err
	}
	if len(responding) < quorum {
		return fmt.Errorf("removing member %s would cost the quorum: %d of the other %d voters answer, and %d must; "+
			"bring back or remove the dead ones first", id, len(responding), len(rest), quorum)
	}
	if m.server.Leader() != id {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*m.config.ElectionTimeout)
	defer cancel()
	if err := m.server.MoveLeader(ctx, uint64(id), responding[0]); err != nil {
		return transientError{fmt.Errorf("hand over etcd's leadership: %w", err)}
	}
	return nil
}

// responding returns the IDs of the members that answer, quickest first, as soon as it has enough.
func (m *member) responding(ctx context.Context, members []*membership.Member, enough int) (ids []uint64) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	answers := make(chan types.ID, len(members)) // 0 for one that did not answer
	for _, other := range members {
		go func() {
			if other.ID == m.server.MemberID() || m.answers(ctx, other) {
				answers <- other.ID
			} else {
				answers <- 0
			}
		}()
	}
	for range members {
		if id := <-answers; id != 0 {
			ids = append(ids, uint64(id))
		}
		if len(ids) == enough {
			break
		}
	}
	return ids
}

func (m *member) answers(ctx context.Context, other *membership.Member) bool {
	if m.peers == nil {
		return false
	}
	answer, err := m.peers.ask(ctx, addressOf(other))
	return err == nil && answer.cluster == m.server.Cluster().ID().String()
}

// catchUp returns once this member has applied all that was committed before, membership included.
func (m *member) catchUp(ctx context.Context) error {
	_, err := m.kv.Get(ctx, layout.FormatKey)
	return err
}

// change makes one try at changing the membership. It is short, since raft silently drops a change that is
// proposed during another, and one that was only slow is found by the next try.
func (m *member) change(ctx context.Context, action string, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, m.config.ElectionTimeout*4/5)
	defer cancel()
	return m.kv.request(ctx, action, call)
}
