package registry

import (
	"fmt"
	"slices"
	"testing"

	"github.com/troupe/troupe/messages"
)

const rerunOnce = `act {request_id: %q actions {name: "j" verb: VERB_RERUN}}`

func TestRequestIDIsAppliedOnce(t *testing.T) {
	f := newFixture(t)
	f.refuses(notFound, "no service or job", rerunOnce, "r")
	create := `apply {request_id: "create" ` + declaration("j", job, ``) + `}`
	f.do("%s", create)
	f.do(rerunOnce, "r")
	equal(t, "the retry's answer", f.do(rerunOnce, "r").Changes[0].Action, "rerun")
	equal(t, "iteration", f.service("j").Iteration, 1)

	f.act("j", "REMOVE")
	equal(t, "a late retry's answer", f.do("%s", create).Changes[0].Action, "created")
	equal(t, "it wrote", f.wrote, false)
}

func TestReceiptsExpire(t *testing.T) {
	f := newFixture(t)
	f.apply("j", job, ``)
	f.do(rerunOnce, "old")
	f.now = f.now.Add(receiptLife - 1)
	f.do(rerunOnce, "newer")
	equal(t, "receipts within their life", f.receipts.len(), 2)
	f.now = f.now.Add(1)
	f.do(rerunOnce, "newest")
	equal(t, "receipts", f.receipts.len(), 2)
	equal(t, "the old receipt", f.receipts.get(name{text: "old"}), nil)
}

func TestReceiptsAreBounded(t *testing.T) {
	f := newFixture(t)
	f.apply("j", job, ``)
	full := &messages.Objects{}
	for i := range maxReceipts {
		full.Receipts = append(full.Receipts, &messages.Receipt{RequestId: fmt.Sprintf("%06d", i), At: f.now.UnixNano() - maxReceipts + int64(i)})
	}
	f.writer.Restore(&messages.Effects{Put: full})
	f.do(rerunOnce, "one more")
	equal(t, "receipts", f.receipts.len(), maxReceipts)
	equal(t, "the oldest left", f.receiptAges.first().RequestId, "000001")
}

func TestEventsAreBounded(t *testing.T) {
	f := newFixture(t)
	f.apply("j", job, ``)
	rerun := operation(t, rerunOnce, "")
	for range maxEvents {
		f.writer.Apply(rerun, f.now)
	}
	f.act("j", "STOP")
	events := slices.Collect(f.Events(0))
	equal(t, "events", len(events), maxEvents)
	equal(t, "the oldest left", events[0].Id, 4)
	last := slices.Collect(f.Events(maxEvents + 2))
	equal(t, "events after the last but one", len(last), 1)
	equal(t, "the last", last[0].Kind, "job.stopped")
}
