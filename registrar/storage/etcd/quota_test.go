package etcd

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"

	"github.com/troupe/troupe/internal/etcdtest"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/registrar/storage"
)

const smallQuota = 8 << 20

var filling = strings.Repeat("x", 256<<10)

func (c *cluster) smallThree(turn time.Duration) []*Store {
	config := func(name string) Config {
		config := c.config(name)
		config.Quota, config.defragStagger = smallQuota, turn
		return config
	}
	first := start(c, config("a"))
	return []*Store{first, c.join(first, config("b")), c.join(first, config("c"))}
}

// fillHistory overwrites one key until enough holds, or etcd has no room.
func fillHistory(t *testing.T, s *Store, enough func() bool) {
	for ctx := longContext(t); !enough(); s.member.server.Backend().ForceCommit() {
		if _, err := s.client.Put(ctx, "filling", filling); err != nil && isNoSpace(err) {
			return
		}
		succeed(t, ctx.Err())
	}
}

func allShrunk(stores []*Store) bool {
	return !slices.ContainsFunc(stores, func(s *Store) bool {
		size, _ := s.member.measure()
		return size >= smallQuota/2
	})
}

func TestFullMembersMakeRoomByThemselves(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	all := c.smallThree(time.Hour)
	for i, s := range all {
		fillHistory(t, s, func() bool { return false })
		write(t, s, uint64(i+1))
	}
	expectHead(t, all[0], 3)
	if !strings.Contains(c.log.String(), "defragmented") {
		t.Error("no member defragmented its database")
	}
}

func TestMembersDefragmentInTurnAndNeverAsTheLeader(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	all := c.smallThree(300 * time.Millisecond)
	leader := c.leader(all...)
	// It may lead again by the end, since a successor that defragments hands over too.
	var handedOver atomic.Bool
	t.Cleanup(leader.Observe(func(leading bool) {
		if !leading {
			handedOver.Store(true)
		}
	}))
	fillHistory(t, leader, func() bool {
		size, _ := leader.member.measure()
		return size > smallQuota*5/8
	})
	leader.member.compactAll(longContext(t))
	version := uint64(0)
	eventually(t, "every database has shrunk", func() bool {
		version++
		write(t, all[0], version)
		retry.Sleep(t.Context(), pollInterval)
		return allShrunk(all)
	})
	eventually(t, "the leader has handed over", handedOver.Load)
	if strings.Contains(c.log.String(), "full") {
		t.Error("etcd became full")
	}
}

func TestAMemberThatIsFullOfLiveDataSaysSoUntilItsQuotaIsRaised(t *testing.T) {
	t.Parallel()
	config := Config{Dir: t.TempDir(), Quota: smallQuota}
	s := start(t, config)
	for ctx := longContext(t); s.Full(ctx) == nil; s.member.server.Backend().ForceCommit() {
		_, _ = s.client.Put(ctx, rand.Text(), filling)
		succeed(t, ctx.Err())
	}
	expectIs(t, s.Append(longContext(t), 0, storage.Head{Version: 1}, []byte("data")), ErrFull)
	succeed(t, s.Close())
	config.Quota *= 4
	write(t, start(t, config), 1)
}

func TestAFullOutsideEtcdSaysWhatToDo(t *testing.T) {
	t.Parallel()
	endpoint, files := etcdtest.Start(t, func(c *embed.Config) { c.QuotaBackendBytes = 1 << 20 })
	c := dial(t, ClientConfig{
		Endpoints: []string{endpoint}, CAFile: files.CAFile, CertFile: files.CertFile, KeyFile: files.KeyFile,
	})
	succeed(t, c.Full(longContext(t)))
	err := c.Append(longContext(t), 0, storage.Head{Version: 1}, make([]byte, 1<<20))
	expectIs(t, err, ErrFull)
	expectError(t, c.Full(longContext(t)), "alarm disarm")

	tooLate, cancel := context.WithCancel(t.Context())
	cancel()
	expectError(t, c.Full(tooLate), "alarm disarm")
	_, err = c.client.AlarmDisarm(longContext(t), &clientv3.AlarmMember{})
	succeed(t, err)
	succeed(t, c.Full(longContext(t)))
	succeed(t, c.Full(tooLate))
}
