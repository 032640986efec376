package registrar

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
)

func TestCommitsAtOnceWhenIdleAndBatchesWhatArrivesMeanwhile(t *testing.T) {
	r := newFixture(t)
	h := r.open()
	began := r.Now()
	replies := h.send(put("a"), put("b"), put("c"), put("d"))
	r.expect(replies, "ok ok ok ok")
	equal(t, "versions", [4]uint64{replies[0].Version, replies[1].Version, replies[2].Version, replies[3].Version},
		[4]uint64{2, 3, 3, 3})
	equal(t, "records, with the first that fences", len(r.disk.records), 3)
	equal(t, "time taken", r.Now().Sub(began), 0)
	equal(t, "timers when idle", r.Timers(), 0)
}

func TestRepliesFollowDurability(t *testing.T) {
	r := newFixture(t)
	h := r.open()
	r.stall("store")
	replies := h.send(admitX, `register_node {name: "x" node {key: "another"}}`, ``)
	r.Advance(time.Second)
	r.expect(replies, "waiting waiting waiting")
	equal(t, "the provider in the handle", h.Snapshot().Provider(1), nil)

	r.OnDelivery = func(_, label string, _ proto.Message) {
		if label == "reply" && (len(r.disk.records) != 2 || h.Snapshot().Provider(1) == nil) {
			t.Error("a reply came before its write was stored and published")
		}
	}
	r.Unstall()
	r.Settle()
	r.expect(replies, "ok EXISTS ok")
}

func TestRecordHoldsOnlyWhatChanged(t *testing.T) {
	r := newFixture(t)
	h := r.open()
	h.submit(putBytes("large", 100_000))
	r.expect(h.send(put("a")), "ok")
	if size := r.disk.records[2]; size > 100 {
		t.Errorf("a record of one small entry has %d bytes", size)
	}
}

func TestBatchThatChangesNothingIsConfirmedByARead(t *testing.T) {
	eachAccessPath(t, func(t *testing.T, r *fixture, f accessPath) {
		h := f.open(r)
		h.send(put("a"))
		for i, op := range []string{put("a"), ``, removeX} {
			equal(t, "version", h.send(op)[0].GetVersion(), 2)
			equal(t, "reads", r.disk.reads, i+1)
		}
		equal(t, "records", len(r.disk.records), 2)
	})
}

func TestBatchesAreCutByBytes(t *testing.T) {
	const size = maxBatchBytes / 3
	r := newFixture(t)
	h := r.open()
	ops := []*plumbing.Operation{putBytes("oversized", 3*maxBatchBytes)}
	for i := range 7 {
		ops = append(ops, putBytes(strconv.Itoa(i), size))
	}
	r.expect(h.submit(ops...), "ok ok ok ok ok ok ok ok")
	var thirds []int
	for _, record := range r.disk.records[1:] {
		thirds = append(thirds, record/size)
	}
	equal(t, "records, in thirds of the limit", fmt.Sprint(thirds), "[9 3 3 1]")
}

func TestQueueIsBounded(t *testing.T) {
	r := newFixture(t)
	h := r.open()
	r.stall("store")
	const inFlight = 1
	replies := h.submit(slices.Repeat([]*plumbing.Operation{{}}, inFlight+maxWaiting)...)
	r.expect(replies[len(replies)-1:], "waiting")
	r.expect(h.send(put("a")), "OVERLOADED")
	r.Unstall()
	r.Settle()
	equal(t, "one was not accepted", slices.ContainsFunc(replies, func(r *reply) bool {
		return r.String() != "ok"
	}), false)
	r.expect(h.send(put("b")), "ok")
	equal(t, "entries", present(h.Snapshot(), "ab"), "b")
}

func TestWriteThatTimesOutIsStoredOnce(t *testing.T) {
	for name, test := range map[string]struct {
		inject func(*fixture)
		reads  int
	}{
		"before taking effect": {func(r *fixture) { r.disk.beforeAppend = context.DeadlineExceeded }, 0},
		"after taking effect":  {func(r *fixture) { r.disk.afterAppend = context.DeadlineExceeded }, 1},
		"in silence":           {func(r *fixture) { r.stall("store") }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t)
			h := r.open()
			test.inject(r)
			replies := h.send(admitX)
			r.Advance(storeTimeout / 2)
			r.Unstall()
			r.Advance(time.Minute)
			r.expect(replies, "ok")
			equal(t, "records", len(r.disk.records), 2)
			equal(t, "reads of the head", r.disk.reads, test.reads)
			r.expect(h.send(removeX), "ok")
		})
	}
}

func TestAnotherWritersBatchAtTheSameVersionIsNotTakenForOurs(t *testing.T) {
	r := newFixture(t)
	old := r.open()
	r.disk.beforeAppend = context.DeadlineExceeded
	replies := old.send(put("a"))
	next := r.open()
	equal(t, "the other's version", next.Snapshot().Version(), 2)
	r.Advance(time.Second)
	r.expect(replies, "OUTCOME_UNKNOWN")
	equal(t, "entries", present(old.Snapshot(), "a")+present(next.Snapshot(), "a"), "")
}

func TestOperationThatCannotBeEncodedIsRefusedAlone(t *testing.T) {
	const latin1 = "caf\xe9"
	r := newFixture(t)
	h := r.open()
	node := &plumbing.Provider{
		Name: "x", Kind: &plumbing.Provider_Node{Node: &plumbing.Node{Labels: map[string]string{"site": latin1}}},
	}
	r.expect(h.submit(
		&plumbing.Operation{Kind: &plumbing.Operation_RegisterNode{RegisterNode: node}},
		&plumbing.Operation{Section: []string{latin1}, Kind: putBytes("a", 1).Kind},
		putBytes(latin1, 1),
		putBytes("a", 1),
	), "INVALID INVALID INVALID ok")
}

func TestSubmitEndsEvenWithoutARegistrar(t *testing.T) {
	r := newFixture(t)
	r.stall("load")
	h := r.open()
	unanswered := h.send(put("a"))
	r.Advance(submitTimeout)
	r.expect(unanswered, "OUTCOME_UNKNOWN")
	h.in(func(c *kit.Context) { c.StopChild(h.standalone) })
	r.expect(h.send(put("a")), "UNAVAILABLE")
}
