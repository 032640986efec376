package kvstate

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/actorstate/statetest"
	"github.com/troupe/troupe/internal/plumbing"
)

var (
	shard, first, next, put = statetest.Shard, statetest.First, statetest.Next, statetest.Put

	errBroken = errors.New("broken")
)

// hookedKV passes each write to a hook, which may make it.
type hookedKV struct {
	KV
	hook func(changes []Pair, write func() error) error
}

func (h *hookedKV) Write(ctx context.Context, root []byte, changes []Pair) (written bool, err error) {
	if h.hook == nil {
		return h.KV.Write(ctx, root, changes)
	}
	err = h.hook(changes, func() (err error) {
		written, err = h.KV.Write(context.WithoutCancel(ctx), root, changes)
		return err
	})
	return written && err == nil, err
}

func newHooked() (*Store, *hookedKV) {
	kv := &hookedKV{KV: NewMemoryKV(MemoryQuota)}
	return New(kv), kv
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// commit returns the refusal of one shard, and whether the store is full.
func commit(t *testing.T, s *Store, c *plumbing.ShardCommit) (refusal string, full bool) {
	t.Helper()
	committed, err := s.Commit(t.Context(), statetest.Request(c))
	equal(t, "error", err, nil)
	return committed.Refusals[0], committed.Full != ""
}

func passes(t *testing.T, s *Store, c *plumbing.ShardCommit, wantFull bool) {
	t.Helper()
	refusal, full := commit(t, s, c)
	equal(t, "refusal", refusal, "")
	equal(t, "full", full, wantFull)
}

func listing(t *testing.T, s *Store) string {
	t.Helper()
	list, err := s.Services(t.Context())
	equal(t, "error", err, nil)
	return fmt.Sprint(list)
}

// contents returns the root, and how many keys there are.
func contents(t *testing.T, kv KV) (root *plumbing.StateRoot, keys int) {
	t.Helper()
	err := kv.View(t.Context(), func(snapshot Snapshot) error {
		all, _ := snapshot.Scan("", "~", 1<<20)
		values, err := snapshot.Get([]string{RootKey})
		if err == nil {
			root, err = decodeRoot(values[0])
		}
		keys = len(all)
		return err
	})
	equal(t, "error", err, nil)
	return root, keys
}

func TestAFullStoreWarnsAndThenRefusesOnlyGrowth(t *testing.T) {
	kv := NewMemoryKV(100_000)
	s, a := New(kv), shard("bank", 0)
	sized := func(identity string, size int) *plumbing.StateWrite { return put(identity, strings.Repeat("x", size)) }
	passes(t, s, first(a, 1, 2), false)
	passes(t, s, next(a, 1, 2, sized("a", 99_000)), false)
	passes(t, s, next(a, 1, 3, sized("b", 25_000)), true)

	// The count is stored, so another server has it too.
	s = New(kv)
	refusal, full := commit(t, s, next(a, 1, 4, sized("c", 1000)))
	equal(t, "refusal", refusal, fullMessage(100_000))
	equal(t, "full", full, true)
	equal(t, "services", listing(t, s), "[{default bank 2 2 124002}]")

	// With a lower quota it is past even the margin.
	kv.(*memoryKV).quota = 50_000
	passes(t, s, first(a, 2, 2), true)
	passes(t, s, next(a, 2, 2, sized("b", 25_000)), true)
	passes(t, s, next(a, 2, 3, sized("b", 10), sized("c", 1000)), true)
	refusal, _ = commit(t, s, first(shard("bank", 1), 3, 2))
	equal(t, "the refusal of a new fence", refusal, fullMessage(50_000))
	passes(t, s, next(a, 2, 4, put("a", "")), false)
}

func TestAnInterruptedDeletionServesNothingAndCanBeFinished(t *testing.T) {
	for allowed := 1; ; allowed++ {
		s, kv := newHooked()
		a := shard("bank", 0)
		writes := []*plumbing.StateWrite{put("large", strings.Repeat("x", 2*maxInline))}
		for i := range deletePage + 1 {
			writes = append(writes, &plumbing.StateWrite{Identity: fmt.Sprint(i), Record: []byte("x"), WakeAt: 1})
		}
		passes(t, s, first(a, 1, 2), false)
		passes(t, s, next(a, 1, 2, writes...), false)
		left := allowed
		kv.hook = func(_ []Pair, write func() error) error {
			if left == 0 {
				return errBroken
			}
			left--
			return write()
		}
		if s.Delete(t.Context(), "default", "bank", 1) == nil {
			equal(t, "transactions", allowed, 5)
			return
		}
		kv.hook = nil
		refusal, _ := commit(t, s, first(a, 2, 2))
		equal(t, "refusal", refusal, actorstate.RefusedDeleting)
		equal(t, "export", s.Export(t.Context(), func(*plumbing.StateChunk) error { return errBroken }), nil)
		equal(t, "it is listed", strings.Contains(listing(t, s), "bank"), true)

		equal(t, "deleting again", s.Delete(t.Context(), "default", "bank", 2), nil)
		root, keys := contents(t, kv)
		equal(t, "keys besides the root and the service", keys-2, 0)
		equal(t, "used", root.Used, 0)
		passes(t, s, first(a, 3, 5), false)
	}
}

func TestAWriteThatLandsAfterItsErrorIsCountedOnce(t *testing.T) {
	for _, landsFirst := range []bool{true, false} {
		s, kv := newHooked()
		a := shard("bank", 0)
		passes(t, s, first(a, 1, 1), false)
		var late func() error
		kv.hook = func(_ []Pair, write func() error) error {
			late = write
			return errBroken
		}
		_, err := s.Commit(t.Context(), statetest.Request(next(a, 1, 2, put("a", "1"), put("b", "1"))))
		equal(t, "error", err, errBroken)
		kv.hook = nil
		want := "[{default bank 1 1 3}]"
		if landsFirst {
			// It lands after the next has read the store.
			want = "[{default bank 1 2 5}]"
			kv.hook = func(_ []Pair, write func() error) error { return errors.Join(late(), write()) }
		}
		passes(t, s, next(a, 1, 3, put("a", "22")), false)
		equal(t, "the late write", late(), nil)
		equal(t, "services", listing(t, s), want)
	}
}

func awaitQueue(s *Store, length int) {
	for queued := 0; queued < length; runtime.Gosched() {
		s.mu.Lock()
		queued = len(s.queue)
		s.mu.Unlock()
	}
}

func TestCommitsThatWaitShareBoundedTransactions(t *testing.T) {
	const callers, recordBytes = 20, 100_000
	s, kv := newHooked()
	var sizes []int
	kv.hook = func(changes []Pair, write func() error) error {
		size := 0
		for _, change := range changes {
			size += len(change.Key) + len(change.Value)
		}
		sizes = append(sizes, size)
		return write()
	}
	s.turn <- struct{}{}
	var group errgroup.Group
	for n := range callers {
		group.Go(func() error {
			c := next(shard("bank", n), 1, 1, put("a", strings.Repeat("x", recordBytes)))
			_, err := s.Commit(t.Context(), statetest.Request(c))
			return err
		})
	}
	awaitQueue(s, callers)
	s.endTurn()
	equal(t, "error", group.Wait(), nil)
	equal(t, "transactions", len(sizes), 2)
	equal(t, "each is bounded", slices.Max(sizes) <= maxBatchBytes, true)
	equal(t, "services", listing(t, s), "[{default bank 0 20 2000020}]")
}

func TestACallerThatGivesUpFailsNoOther(t *testing.T) {
	s, kv := newHooked()
	s.turn <- struct{}{}
	var group errgroup.Group
	group.Go(func() error {
		_, err := s.Commit(t.Context(), statetest.Request(next(shard("bank", 0), 1, 1, put("a", "x"))))
		return err
	})
	awaitQueue(s, 1)
	// The test has the turn, and gives up during the write.
	ctx, cancel := context.WithCancel(t.Context())
	kv.hook = func([]Pair, func() error) error {
		kv.hook = nil
		cancel()
		return ctx.Err()
	}
	s.commitQueued(ctx)
	s.endTurn()
	equal(t, "error", group.Wait(), nil)
	equal(t, "services", listing(t, s), "[{default bank 0 1 2}]")
}

func TestANewerFormatIsRefused(t *testing.T) {
	s, kv := newHooked()
	root, _ := proto.Marshal(&plumbing.StateRoot{Format: format + 1})
	_, err := kv.Write(t.Context(), nil, []Pair{{RootKey, root}})
	equal(t, "error", err, nil)
	_, commitErr := s.Commit(t.Context(), statetest.Request(first(shard("bank", 0), 1, 1)))
	_, loadErr := statetest.Load(t.Context(), s, shard("bank", 0), "a")
	for _, err := range []error{
		commitErr, loadErr, s.Delete(t.Context(), "a", "b", 1), s.Import(t.Context(), 1, statetest.Chunks(nil)),
	} {
		equal(t, "it says why", strings.Contains(fmt.Sprint(err), "newer Troupe"), true)
	}
}

// These bytes are the stored format, which later releases must go on reading.
func TestTheStoredFormat(t *testing.T) {
	s, kv := newHooked()
	c := first(shard("bank", 3), 5, 4)
	c.Writes = []*plumbing.StateWrite{
		{Identity: "a", Record: []byte("x"), WakeAt: 258}, put("b", strings.Repeat("y", 2049)),
	}
	passes(t, s, c, false)
	var got strings.Builder
	err := kv.View(t.Context(), func(snapshot Snapshot) error {
		all, err := snapshot.Scan("", "~", 100)
		for _, pair := range all {
			fmt.Fprintf(&got, "%s%x %.40x\n", pair.Key[:2], pair.Key[2:], pair.Value)
		}
		return err
	})
	equal(t, "error", err, nil)
	const service, shard = "7ca325639aa298d9a0d18fc8", "44b8b4856fd1ea685ba20d38"
	equal(t, "keys and values", got.String(), ""+
		"b/"+service+shard+"62 "+strings.Repeat("79", 40)+"\n"+
		"f/"+service+shard+" 0a0773686172642f33120408051001\n"+
		"r/"+service+shard+"61 82020178\n"+
		"r/"+service+shard+"62 008110\n"+
		"ro6f74 08011001188d15\n"+
		"s/"+service+" 0a0764656661756c74120462616e6b18042001280530023801408410\n"+
		"w/"+service+shard+"000000000000010261 01\n")
}
