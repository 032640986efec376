package etcd

import (
	"bytes"
	"context"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"go.etcd.io/etcd/api/v3/version"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/internal/layout"
	"github.com/troupe/troupe/registrar/storage/internal/storagetest"
)

// retrying hides elections, which the contract's tests do not expect and a starved machine can cause.
type retrying struct{ shared }

func (s retrying) Append(ctx context.Context, prev uint64, next storage.Head, data []byte) error {
	tries := 0
	err := retryTimeouts(ctx, func() error { tries++; return s.shared.Append(ctx, prev, next, data) })
	if err != nil && tries > 1 {
		if head, _ := s.Head(ctx); head == next {
			return nil
		}
	}
	return err
}

func TestClusterConformance(t *testing.T) {
	leader, second, third := newCluster(t).three()
	on := func(s *Store, tb testing.TB) storage.Shared {
		m := s.member
		return retrying{newShared(newKV(m.client, m, "/"+tb.Name()+"/", hclog.NewNullLogger()), m.client)}
	}
	storagetest.Run(t, func(tb testing.TB) storage.Storage { return on(second, tb) })
	storagetest.RunShared(t, func(tb testing.TB) (writer, follower storage.Shared) {
		return on(leader, tb), on(third, tb)
	})
}

func TestLoneMemberMovesAndGrowsByTwoAtOnce(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	config := c.config("a")
	first := start(t, Config{Dir: config.Dir})
	write(t, first, 1)
	_, err := first.AddLearner(longContext(t), freeAddress(t))
	expectError(t, err, "no peer address")
	for range 2 {
		succeed(t, first.Close())
		config.Peer = c.peer("server")
		first = start(t, config)
		members, err := first.Members(longContext(t))
		want := []Member{{ID: first.Member(), Name: "a", Address: config.Peer.Advertise}}
		if !slices.Equal(members, want) {
			t.Fatalf("the members are %v, %v; want %v", members, err, want)
		}
	}

	joiners := []Config{c.config("b"), c.config("c")}
	stores, failures := make([]*Store, 2), make([]error, 2)
	var joining sync.WaitGroup
	for i, config := range joiners {
		ctx := longContext(t)
		joining.Go(func() {
			config.Join, failures[i] = first.AddLearner(ctx, config.Peer.Advertise)
			if failures[i] == nil {
				stores[i], failures[i] = Start(ctx, config)
			}
		})
	}
	for version := uint64(2); version <= 20; version++ {
		write(t, first, version)
	}
	joining.Wait()
	for i, s := range stores {
		succeed(t, failures[i])
		t.Cleanup(func() { succeed(t, s.Close()) })
		succeed(t, s.AwaitVoter(longContext(t)))
		expectHead(t, s, 20)
	}
	c.expectVoters(first, 3)
}

func TestAdmissions(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	first := start(t, c.config("a"))
	config := c.admit(first, c.config("b"))
	if again := c.admit(first, config); again.Join.Member != config.Join.Member {
		t.Fatalf("asking again admitted %x, not %x", again.Join.Member, config.Join.Member)
	}
	for range maxLearners - 1 {
		c.admit(first, c.config("never"))
	}
	_, err := first.AddLearner(longContext(t), freeAddress(t))
	expectIs(t, err, context.DeadlineExceeded)
	expectError(t, err, "joining already")
	_, err = first.AddLearner(longContext(t), "0.0.0.0:1")
	expectError(t, err, "is no peer address")

	stranger := c.config("stranger")
	stranger.Join = config.Join
	_, err = Start(longContext(t), stranger)
	expectError(t, err, "not for the peer address")
	stranger.Join = nil
	_, err = Start(longContext(t), stranger)
	expectError(t, err, "cut short as it joined")

	// The admission is out of date by now, and most members never came.
	second := start(t, config)
	succeed(t, second.AwaitVoter(longContext(t)))
	_, err = first.AddLearner(longContext(t), config.Peer.Advertise)
	expectError(t, err, "remove it first")
	succeed(t, second.Close())

	for _, peer := range []*Peer{nil, c.peer("server")} {
		_, err = Start(longContext(t), Config{Dir: config.Dir, Peer: peer})
		expectError(t, err, "by the peer address "+config.Peer.Advertise)
	}
	config.Dir = t.TempDir()
	_, err = Start(longContext(t), config)
	expectError(t, err, "its data is gone")
}

func TestLearnerIsPromotedAfterRestart(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	first := start(t, c.config("a"))
	second := c.join(first, c.config("b"))
	config := c.admit(first, c.config("c"))
	kill(second)
	learner := start(t, config)
	expectIs(t, learner.AwaitVoter(shortContext(t)), context.DeadlineExceeded)
	succeed(t, learner.Close())
	// As if it had died before its first start was complete.
	succeed(t, os.WriteFile(filepath.Join(config.Dir, creatingFile), []byte(joining), 0o600))

	c.restart(second)
	config.Join = nil
	learner = start(t, config)
	succeed(t, learner.AwaitVoter(longContext(t)))
	c.expectVoters(learner, 3)
}

func TestClosingLeaderHandsOver(t *testing.T) {
	t.Parallel()
	for name, delay := range map[string]time.Duration{"to prompt members": 0, "to slow members": closeWait} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t)
			leader, second, third := c.three()
			delayAnswers(second, delay)
			delayAnswers(third, delay)
			succeed(t, leader.Close())
			if heir := leader.member.server.Lead(); heir != second.Member() && heir != third.Member() {
				t.Fatalf("the leader stopped while %x led", heir)
			}
			write(t, second, 1)
			expectHead(t, c.restart(leader), 1)
		})
	}
}

// delayAnswers makes a member slow to say that it is there, as on a starved machine.
func delayAnswers(s *Store, delay time.Duration) {
	prompt := *s.member.peers.handler.Load()
	s.member.peers.handler.Store(new(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/members" {
			retry.Sleep(r.Context(), delay)
		}
		prompt(w, r)
	})))
}

func TestLeaderDies(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	leader, second, third := c.three()
	write(t, leader, 1)
	kill(leader)
	// This goes to the dead leader, unless the election is over already.
	if err := second.Append(longContext(t), 1, storage.Head{Version: 2}, nil); err != nil {
		expectIs(t, err, context.DeadlineExceeded)
		expectError(t, err, "leader changed")
		write(t, second, 2)
	}
	expectHead(t, third, 2)
}

func TestQuorumGoesAndReturns(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	leader, second, third := c.three()
	write(t, leader, 1)
	kill(second)
	kill(third)
	eventually(t, "the leader steps down", func() bool { return !leads(leader.member.server) })
	for _, restart := range []bool{false, true} {
		if restart {
			succeed(t, leader.Close())
			leader = c.restart(leader)
		}
		_, err := leader.Head(shortContext(t))
		expectIs(t, err, context.DeadlineExceeded)
		expectIs(t, leader.Append(shortContext(t), 1, storage.Head{Version: 2}, nil), context.DeadlineExceeded)
	}
	waiting, ctx := make(chan error), longContext(t)
	go func() {
		_, err := leader.Head(ctx)
		waiting <- err
	}()
	second = c.restart(second)
	succeed(t, <-waiting)
	write(t, leader, 2)
	expectHead(t, second, 2)
}

func TestCloseAmongFrozenPeers(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	leader, second, third := c.three()
	c.freeze(second)
	c.freeze(third)
	waiting, ctx := make(chan error), longContext(t)
	go func() {
		_, err := leader.Head(ctx)
		waiting <- err
	}()
	succeed(t, leader.Close())
	expectIs(t, <-waiting, errClosed)
}

func TestCatchingUpFromSnapshots(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	leader, _, third := c.three()
	kill(third)
	const last = 1
	write(t, leader, last)
	var fillers sync.WaitGroup
	ctx := longContext(t)
	for range 3 * retainedEntries {
		fillers.Go(func() {
			err := retryTimeouts(ctx, func() error {
				_, err := leader.kv.Commit(ctx, layout.Txn{
					If: layout.Condition{Key: "none", Absent: true}, Puts: []layout.Put{{Key: "filler"}},
				})
				return err
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	fillers.Wait()
	succeed(t, leader.Checkpoint(longContext(t), last, func(yield func([]byte, error) bool) {
		yield(make([]byte, 2<<20), nil)
	}))

	var behind, joined logBuffer
	config := third.member.config
	config.Logger = behind.logger(hclog.Debug)
	third = start(t, config)
	var calls atomic.Int64
	defer third.Watch(func() { calls.Add(1) })()
	expectHead(t, third, last)
	eventually(t, "the watch begins", func() bool { return calls.Load() > 0 })
	before := calls.Load()
	write(t, leader, last+1)
	eventually(t, "the watcher is told", func() bool { return calls.Load() > before })

	config = c.config("d")
	config.Logger = joined.logger(hclog.Debug)
	expectHead(t, c.join(leader, config), last+1)
	if !strings.Contains(behind.String(), "applied snapshot") ||
		!strings.Contains(joined.String(), "applied snapshot") {
		t.Fatal("a member caught up without a snapshot")
	}
}

func TestReplacingADeadMember(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	leader, second, dead := c.three()
	write(t, leader, 1)
	kill(dead)
	expectError(t, leader.RemoveMember(longContext(t), second.Member()), "would cost the quorum")
	for range 2 {
		succeed(t, second.RemoveMember(longContext(t), dead.Member()))
	}
	c.expectVoters(leader, 2)

	back := c.restart(dead)
	c.expectRemoved(back)
	succeed(t, back.Close())
	_, err := Start(longContext(t), dead.member.config)
	expectIs(t, err, ErrRemoved)

	config := dead.member.config
	config.Dir = t.TempDir()
	heir := c.join(second, config)
	expectHead(t, heir, 1)
	c.expectVoters(heir, 3)

	// A member that missed all this writes to the dead one, and must not conclude that it was removed.
	// etcd would, if it were answered "forbidden".
	if c.post(second, dead.Member(), heir) == http.StatusForbidden {
		t.Fatal("a message for an earlier member at the address was forbidden")
	}
}

// post sends a raft message as etcd does, and returns the status of the answer.
func (c *cluster) post(sender *Store, to uint64, at *Store) int {
	message, err := proto.Marshal(&raftpb.Message{Type: raftpb.MsgPreVote.Enum(), From: new(sender.Member()), To: &to})
	succeed(c, err)
	target := peerURL(at.member.config.Peer.Advertise).String() + "/raft"
	request, err := http.NewRequestWithContext(longContext(c), http.MethodPost, target, bytes.NewReader(message))
	succeed(c, err)
	request.Header.Set("X-Server-From", types.ID(sender.Member()).String())
	request.Header.Set("X-Server-Version", version.Version)
	request.Header.Set("X-Etcd-Cluster-ID", at.member.server.Cluster().ID().String())
	response, err := sender.member.peers.client.Do(request)
	succeed(c, err)
	defer response.Body.Close()
	return response.StatusCode
}

func TestShrinkingToOne(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	leader, second, third := c.three()
	succeed(t, second.RemoveMember(longContext(t), leader.Member()))
	c.expectRemoved(leader)
	write(t, third, 1)

	leader = c.leader(second, third)
	if leader == third {
		third = second
	}
	succeed(t, leader.RemoveMember(longContext(t), leader.Member()))
	c.expectRemoved(leader)
	write(t, third, 2)
	expectError(t, third.RemoveMember(longContext(t), third.Member()), "last voter")

	succeed(t, third.Close())
	expectHead(t, start(t, Config{Dir: third.member.config.Dir}), 2)
}

func TestOnlyMembersCertificatesAreLetIn(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	config := c.config("a")
	start(t, config)
	ask := func(as *Peer) error {
		as.CAFile, as.CommonName = c.caFile, "server"
		p, err := listen(*as, zap.NewNop())
		succeed(t, err)
		defer p.close()
		_, err = p.ask(longContext(t), config.Peer.Advertise)
		return err
	}
	succeed(t, ask(c.peer("server")))
	if ask(c.peer("agent")) == nil {
		t.Fatal("an agent's certificate was let in")
	}
	eventually(t, "the refusal is logged", func() bool { return strings.Contains(c.log.String(), "common name is") })
	other := newCluster(t)
	if ask(other.peer("server")) == nil {
		t.Fatal("another CA's certificate was let in")
	}

	// The files are read at each handshake, and whoever dials checks the common name too.
	agent := c.peer("agent")
	succeed(t, os.Rename(agent.CertFile, config.Peer.CertFile))
	succeed(t, os.Rename(agent.KeyFile, config.Peer.KeyFile))
	expectError(t, ask(c.peer("server")), "authentication failed")
}

func TestBadPeers(t *testing.T) {
	c := newCluster(t)
	taken := start(t, c.config("a")).member.config.Peer.Listen
	for want, spoil := range map[string]func(*Config){
		"has a comma":            func(config *Config) { config.Name = "a,b" },
		"set Config.Peer":        func(config *Config) { config.Peer, config.Join = nil, &Admission{} },
		"give it as host:port":   func(config *Config) { config.Peer.Listen = "" },
		"is no peer address":     func(config *Config) { config.Peer.Advertise = ":1" },
		"peers need TLS":         func(config *Config) { config.Peer.CommonName = "" },
		"holds no certificate":   func(config *Config) { config.Peer.CAFile = config.Peer.KeyFile },
		"read the certificate":   func(config *Config) { config.Peer.KeyFile = c.caFile },
		"the host 127.0.0.2":     func(config *Config) { config.Peer.Advertise = "127.0.0.2:1" },
		"address already in use": func(config *Config) { config.Peer.Listen = taken },
	} {
		config := c.config("b")
		spoil(&config)
		_, err := Start(longContext(t), config)
		expectError(t, err, want)
	}
}

// BenchmarkCluster reports the medians of growing to three, and of the wait for a write after the
// leader is closed and after it is killed.
func BenchmarkCluster(b *testing.B) {
	times := map[string][]time.Duration{}
	timed := func(unit string, step func()) {
		began := time.Now()
		step()
		times[unit] = append(times[unit], time.Since(began))
	}
	for b.Loop() {
		c := newCluster(b)
		var leader, second, third *Store
		timed("ms/growth", func() { leader, second, third = c.three() })
		timed("ms/handover", func() {
			succeed(b, leader.Close())
			write(b, second, 1)
		})
		all := []*Store{c.restart(leader), second, third}
		expectHead(b, all[0], 1)
		leader = c.leader(second, third)
		timed("ms/failover", func() {
			kill(leader)
			write(b, all[0], 2)
		})
		for _, s := range all {
			kill(s)
		}
	}
	for unit, all := range times {
		slices.Sort(all)
		b.ReportMetric(float64(all[len(all)/2].Milliseconds()), unit)
	}
}
