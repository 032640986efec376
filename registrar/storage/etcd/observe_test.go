package etcd

import (
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"go.etcd.io/etcd/client/pkg/v3/types"
)

func TestLoneMemberLeadsUntilClosed(t *testing.T) {
	s := startNew(t)
	calls := make(chan bool, 3)
	notify := func(leading bool) { calls <- leading }
	defer s.Observe(notify)()
	if len(calls) != 1 || !<-calls {
		t.Fatal("Observe did not say at once that the member leads")
	}
	succeed(t, s.Close())
	if <-calls {
		t.Fatal("the member still leads after Close")
	}
	defer s.Observe(notify)()
	if <-calls {
		t.Fatal("a new observer was told that a closed member leads")
	}
}

// peer is member 1 of a larger cluster.
type peer struct {
	leader  atomic.Uint64
	changed chan struct{}
}

func (*peer) MemberID() types.ID                     { return 1 }
func (p *peer) Leader() types.ID                     { return types.ID(p.leader.Load()) }
func (p *peer) LeaderChangedNotify() <-chan struct{} { return p.changed }
func (*peer) StoppingNotify() <-chan struct{}        { return nil }

func TestObserveReportsEachChangeOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, calls := &peer{changed: make(chan struct{}, 1)}, make(chan bool, 10)
		elect := func(leader uint64) {
			p.leader.Store(leader)
			p.changed <- struct{}{}
			synctest.Wait()
		}
		cancel := observe(p, func(leading bool) { calls <- leading })
		for _, leader := range []uint64{2, 1, 3, 2, 1} {
			elect(leader)
		}
		p.leader.Store(0) // The loss of a quorum is not announced.
		got := []bool{<-calls, <-calls, <-calls, <-calls, <-calls}
		cancel()
		elect(1)
		if want := []bool{false, true, false, true, false}; !slices.Equal(got, want) || len(calls) > 0 {
			t.Fatalf("the calls were %v and %d more, want %v", got, len(calls), want)
		}
	})
}
