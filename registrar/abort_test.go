package registrar

import (
	"errors"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/messages"
)

const codeUnavailable = messages.FailureCode_FAILURE_CODE_UNAVAILABLE

var errDisk = errors.New("the disk has failed")

func TestFailedWriteAbortsForGood(t *testing.T) {
	eachAccessPath(t, func(t *testing.T, r *fixture, f accessPath) {
		h := f.open(r)
		r.disk.beforeAppend = errDisk
		r.expect(h.send(admitX), "OUTCOME_UNKNOWN")
		r.Advance(time.Hour)
		r.expect(h.send(admitX), "UNAVAILABLE")
		h.expectAbort(codeUnavailable, errDisk.Error())
		equal(t, "records", len(r.disk.records), 1)
		equal(t, "the provider", f.view(h).Provider(1), nil)
	})
}

func TestRecoveryFailsWhenStorageNeverAnswers(t *testing.T) {
	for label, timeout := range map[string]time.Duration{"load": time.Minute, "store": 20 * time.Second} {
		t.Run(label, func(t *testing.T) {
			r := newFixture(t)
			r.stall(label)
			h := r.open()
			r.Advance(timeout - time.Second)
			waiting := h.send(admitX)
			r.expect(waiting, "waiting")
			r.Advance(2 * time.Second)
			r.expect(waiting, "UNAVAILABLE")
			h.expectAbort(codeUnavailable, "no answer in time")

			r.Unstall()
			r.expect(h.send(admitX), "UNAVAILABLE")
			equal(t, "the snapshot", h.Snapshot(), nil)
		})
	}
}

func TestEveryOperationIsAnsweredWhenTheRegistrarEnds(t *testing.T) {
	for name, test := range map[string]struct {
		end    func(*host)
		stored string
	}{
		"a write fails": {func(h *host) {
			h.disk.beforeAppend = errDisk
			h.Unstall()
		}, ""},
		"a write fails after taking effect": {func(h *host) {
			h.disk.afterAppend = errDisk
			h.Unstall()
		}, "a"},
		"storage stays silent": {func(h *host) { h.Advance(storeTimeout + tryTimeout) }, ""},
		"it is stopped":        {func(h *host) { h.in(func(c *kit.Context) { c.StopChild(h.standalone) }) }, ""},
		"it panics": {func(h *host) {
			h.OnDelivery = func(_, label string, _ proto.Message) {
				if label == "store" {
					h.OnDelivery = nil
					panic("injected")
				}
			}
			h.Unstall()
		}, "a"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t)
			h := r.open()
			r.stall("store")
			// The first is in flight, the second fills the open batch, and the third is queued.
			replies := h.submit(putBytes("a", 1), putBytes("b", maxBatchBytes), putBytes("c", 1))
			test.end(h)
			r.Advance(time.Second)
			r.expect(replies, "OUTCOME_UNKNOWN UNAVAILABLE UNAVAILABLE")
			r.Unstall()
			r.Settle()
			equal(t, "entries", present(r.open().Snapshot(), "abc"), test.stored)
		})
	}
}

func TestDeposedRegistrarAcknowledgesNothing(t *testing.T) {
	for name, op := range map[string]string{
		"a write": put("b"), "a repeat": put("a"), "a read": ``, "a refusal": removeX,
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t)
			old := r.open()
			old.send(put("a"))
			next := r.open()

			r.expect(old.send(op), "OUTCOME_UNKNOWN")
			old.expectAbort(codeUnavailable, "another writer")
			r.expect(next.send(put("c")), "ok")
			equal(t, "entries", present(r.open().Snapshot(), "abc"), "ac")
			equal(t, "the cluster's name", next.Snapshot().Meta().Cluster, old.Snapshot().Meta().Cluster)
			equal(t, "the writer", next.Snapshot().Meta().Writer, next.c.Self().Id)
		})
	}
}

func TestRecoveryThatMissedAWriteDoesNotServe(t *testing.T) {
	r := newFixture(t)
	old := r.open()
	r.stall("store")
	next := r.open()
	r.Stalled = nil
	r.expect(old.send(put("a")), "ok")
	r.Unstall()
	r.Settle()
	next.expectAbort(codeUnavailable, "another writer")
	equal(t, "its snapshot", next.Snapshot(), nil)
	r.expect(old.send(put("b")), "ok")
}
