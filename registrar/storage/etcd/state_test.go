package etcd

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/go-hclog"
	"go.etcd.io/etcd/server/v3/embed"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/actorstate/statetest"
	"github.com/troupe/troupe/internal/etcdtest"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/registrar/storage"
)

// fixture has a new store of state made for each server and each restart.
func fixture(open func() actorstate.Store) statetest.Fixture {
	return statetest.Fixture{Store: open(), Other: open(), Reopen: open}
}

func TestActorState(t *testing.T) {
	m := start(t, Config{Dir: t.TempDir()}).member
	prefixes := 0
	statetest.Run(t, func(t *testing.T) statetest.Fixture {
		prefixes++
		prefix := fmt.Sprintf("/troupe-%d/", prefixes)
		return fixture(func() actorstate.Store {
			keys := newKV(m.client, m, prefix, hclog.NewNullLogger())
			t.Cleanup(func() { keys.close(errClosed) })
			return newShared(keys, m.client).ActorState()
		})
	})
}

func TestActorStateOnAnOutsideEtcd(t *testing.T) {
	config := startOutside(t)
	prefixes := 0
	statetest.Run(t, func(t *testing.T) statetest.Fixture {
		prefixes++
		config.Prefix = fmt.Sprintf("/troupe-%d/", prefixes)
		return fixture(func() actorstate.Store { return dial(t, config).ActorState() })
	})
}

func BenchmarkState(b *testing.B) {
	statetest.Benchmark(b, func(b *testing.B) actorstate.Store { return start(b, Config{Dir: b.TempDir()}).ActorState() })
}

const (
	stateTestQuota = 32 << 20
	recordBytes    = 64 << 10
)

// rewriter writes the same few records again and again.
type rewriter struct {
	testing.TB
	sequence uint64
}

// write commits so many bytes, and has each transaction followed by a call of between.
func (r *rewriter) write(state actorstate.Store, bytes int, between func()) {
	r.Helper()
	const records = 4
	for range bytes / (records * recordBytes) {
		r.sequence++
		commit := statetest.Next(statetest.Shard("bank", 0), 1, r.sequence)
		for i := range records {
			commit.Writes = append(commit.Writes, statetest.Put(fmt.Sprint(i), fmt.Sprintf("%0*d", recordBytes, r.sequence)))
		}
		if committed := commitState(r, state, commit); committed.Refusals[0] != "" {
			r.Fatal(committed.Refusals[0])
		}
		between()
	}
}

func commitState(tb testing.TB, state actorstate.Store, commit *plumbing.ShardCommit) (committed *plumbing.StateCommitted) {
	tb.Helper()
	ctx := longContext(tb)
	succeed(tb, retryTimeouts(ctx, func() (err error) {
		committed, err = state.Commit(ctx, statetest.Request(commit))
		return err
	}))
	return committed
}

func TestBusyActorsNeverFillEtcd(t *testing.T) {
	var log logBuffer
	s := start(t, Config{Dir: t.TempDir(), Quota: stateTestQuota, Logger: log.logger(hclog.Warn)})
	var notified atomic.Int64
	defer s.Watch(func() { notified.Add(1) })()
	version := uint64(0)
	(&rewriter{TB: t}).write(s.ActorState(), 2*stateTestQuota, func() {
		version++
		succeed(t, s.Append(longContext(t), version-1, storage.Head{Version: version}, []byte("data")))
	})
	if strings.Contains(log.String(), "etcd is full") {
		t.Fatal(log.String())
	}
	expectHead(t, s, version)
	before := notified.Load()
	write(t, s, version+1)
	eventually(t, "the watch still works", func() bool { return notified.Load() > before })
}

func TestTheQuotaOfStateOutlastsItsLeader(t *testing.T) {
	c := newCluster(t)
	var all []*Store
	for _, name := range []string{"a", "b", "c"} {
		config := c.config(name)
		config.Quota = stateTestQuota
		if all == nil {
			all = append(all, start(t, config))
		} else {
			all = append(all, c.join(all[0], config))
		}
	}
	shard, record := statetest.Shard("bank", 0), strings.Repeat("x", recordBytes)
	sequence := uint64(0)
	grow := func(s *Store) *plumbing.StateCommitted {
		sequence++
		return commitState(t, s.ActorState(), statetest.Next(shard, 1, sequence, statetest.Put(fmt.Sprint(sequence), record)))
	}
	leader := c.leader(all...)
	for full := ""; full == ""; {
		full = grow(leader).Full
	}
	if sequence != stateTestQuota/stateShare/recordBytes {
		t.Fatalf("it is full after %d records", sequence)
	}

	kill(leader)
	leader = c.leader(slices.DeleteFunc(all, func(s *Store) bool { return s == leader })...)
	for refusal := ""; refusal == ""; {
		committed := grow(leader)
		if refusal = committed.Refusals[0]; committed.Full == "" || sequence > 80 {
			t.Fatalf("got %v after %d records", committed, sequence)
		}
	}
	write(t, leader, 1)
	succeed(t, retryTimeouts(longContext(t), func() error {
		return leader.ActorState().Delete(longContext(t), "default", "bank", 1)
	}))
	committed := commitState(t, leader.ActorState(), statetest.First(shard, 2, 1))
	if committed.Full+committed.Refusals[0] != "" {
		t.Fatal(committed)
	}
}

func TestAnExportOutlastsAnotherServersCompaction(t *testing.T) {
	config := startOutside(t)
	writer, reader := dial(t, config), dial(t, config)
	const identities = 1024
	statetest.Fill(t, writer.ActorState(), identities, identities)
	exportDuring := func(compact func(context.Context, int64)) (records int, err error) {
		err = reader.ActorState().Export(longContext(t), func(chunk *plumbing.StateChunk) error {
			if records == 0 {
				got, err := writer.client.Put(longContext(t), keyPrefix+"other", "x")
				succeed(t, err)
				compact(longContext(t), got.Header.Revision)
			}
			records += len(chunk.Records)
			return nil
		})
		return records, err
	}
	if records, err := exportDuring(writer.kv.compact); err != nil || records != identities {
		t.Fatalf("exported %d records, with the error %v", records, err)
	}
	// The pin has gone with the export.
	if revision := writer.kv.unpinned(longContext(t), math.MaxInt64); revision != math.MaxInt64 {
		t.Fatalf("revision %d is still pinned", revision)
	}
	_, err := exportDuring(func(ctx context.Context, revision int64) { writer.kv.compactPastPins(ctx, revision) })
	expectIs(t, err, errExportOvertaken)
}

func TestAStalledExportDoesNotFillEtcd(t *testing.T) {
	s := start(t, Config{Dir: t.TempDir(), Quota: stateTestQuota})
	statetest.Fill(t, s.ActorState(), 1024, 1024)
	r := &rewriter{TB: t, sequence: 1 << 20}
	stall := sync.OnceFunc(func() { r.write(s.ActorState(), stateTestQuota/2, func() {}) })
	err := s.ActorState().Export(longContext(t), func(*plumbing.StateChunk) error {
		stall()
		return nil
	})
	expectIs(t, err, errExportOvertaken)
}

func TestALoadThatWasOvertakenIsNotAgain(t *testing.T) {
	config := startOutside(t)
	writer, reader := dial(t, config), dial(t, config)
	for version := range uint64(2 * pageKeys) {
		write(t, writer, version+1)
	}
	load := func() error {
		compact := sync.OnceFunc(func() {
			got, err := writer.client.Put(longContext(t), keyPrefix+"other", "x")
			succeed(t, err)
			writer.kv.compact(longContext(t), got.Header.Revision)
		})
		_, err := reader.Load(longContext(t), func(storage.Part) error {
			compact()
			return nil
		})
		return err
	}
	expectIs(t, load(), storage.ErrCompacted)
	succeed(t, load())
}

func TestStateLeavesRoomInAnEtcdThatItCannotCompact(t *testing.T) {
	endpoint, files := etcdtest.Start(t, func(c *embed.Config) {
		// etcd counts its size when it commits a batch, which for so small a quota has to be often.
		c.QuotaBackendBytes, c.BackendBatchLimit = stateTestQuota, 8
	})
	c := dial(t, ClientConfig{
		Endpoints: []string{endpoint}, CAFile: files.CAFile, CertFile: files.CertFile, KeyFile: files.KeyFile,
	})
	_, err := c.client.Put(longContext(t), "/another/tenant", "x")
	succeed(t, err)
	record := strings.Repeat("x", 2*recordBytes)
	for sequence := uint64(1); err == nil; sequence++ {
		commit := statetest.Next(statetest.Shard("bank", 0), 1, sequence, statetest.Put("alice", record))
		_, err = c.ActorState().Commit(longContext(t), statetest.Request(commit))
	}
	expectError(t, err, "the rest is kept for the registry")
	write(t, c, 1)
	succeed(t, c.ActorState().Delete(longContext(t), "default", "bank", 1))
}
