package registry

import (
	"fmt"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/plumbing"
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

func TestRequestIDOfAnotherWriteIsRefused(t *testing.T) {
	f := newFixture(t)
	const resize = `apply {request_id: "r" retry: %v pools {name: "p" pool {count: %d}}}`
	f.do(resize, false, 1)
	f.refuses(invalid, "used for another write", resize, false, 2)
	f.refuses(invalid, "used for another write", rerunOnce, "r")
	equal(t, "the retry's answer", f.do(resize, true, 1).Changes[0].Action, "created")
}

func TestRefusedRetryBindsTheTryBeforeIt(t *testing.T) {
	f := newFixture(t)
	f.apply("j", job, ``)
	// The first action succeeds, and has to be undone.
	const both = `act {request_id: "r" retry: %v ` +
		`actions {name: "j" verb: VERB_RERUN} actions {name: "k" verb: VERB_RERUN}}`
	events := eventTable.Len(f.db)
	refusal := f.commit(operation(t, both, true)).Failure
	equal(t, "the retry's answer", refusal.GetCode(), notFound)
	equal(t, "it wrote", f.wrote, true)
	equal(t, "events", eventTable.Len(f.db), events)

	f.apply("k", job, ``)
	f.refuses(notFound, refusal.Message, both, false)
	equal(t, "iterations", f.service("j").Iteration+f.service("k").Iteration, 0)
}

func TestStoredRefusalIsShortAndIsText(t *testing.T) {
	f := newFixture(t)
	f.commit(operation(t, `refuse {request_id: "r" retry: true refusal {message: %q}}`,
		strings.Repeat("€", maxRefusalBytes)))
	equal(t, "its message", receiptTable.Get(f.db, name{text: "r"}).Failure.Message,
		strings.Repeat("€", maxRefusalBytes/len("€")))
}

func TestRetryThatChangesNothingBindsTheTryBeforeIt(t *testing.T) {
	f := newFixture(t)
	const resize = `apply {request_id: %q retry: %v pools {name: "p" pool {count: %d}}}`
	f.do(resize, "create", false, 1)
	equal(t, "a first try's answer", f.do(resize, "first", false, 1).Changes[0].Action, "unchanged")
	equal(t, "it wrote", f.wrote, false)

	equal(t, "the retry's answer", f.do(resize, "r", true, 1).Changes[0].Action, "unchanged")
	f.do(resize, "grow", false, 2)
	equal(t, "the late try's answer", f.do(resize, "r", false, 1).Changes[0].Action, "unchanged")
	equal(t, "it wrote", f.wrote, false)
}

func TestLateEditOfASectionIsNotAppliedAgain(t *testing.T) {
	f := newFixture(t)
	const edit = `section: "voter/seats" edit_entries {request_id: %q put {key: "limit" value: %q}}`
	f.do(edit, "first", "1")
	f.do(edit, "second", "2")
	f.do(edit, "first", "1")
	equal(t, "it wrote", f.wrote, false)
	equal(t, "the limit", string(f.Section("voter/seats").Entry("limit").Value), "2")
}

func TestReceiptsExpire(t *testing.T) {
	f := newFixture(t)
	f.apply("j", job, ``)
	f.do(rerunOnce, "old")
	f.now = f.now.Add(receiptLife - 1)
	f.do(rerunOnce, "newer")
	equal(t, "receipts within their life", receiptTable.Len(f.db), 2)
	f.now = f.now.Add(1)
	f.do(rerunOnce, "newest")
	equal(t, "receipts", receiptTable.Len(f.db), 2)
	equal(t, "the old receipt", receiptTable.Get(f.db, name{text: "old"}), nil)
}

func TestReceiptsAreBounded(t *testing.T) {
	f := newFixture(t)
	f.apply("j", job, ``)
	full := &plumbing.Objects{}
	for i := range maxReceipts {
		full.Receipts = append(full.Receipts, &plumbing.Receipt{
			RequestId: fmt.Sprintf("%06d", i), At: f.now.UnixNano() - maxReceipts + int64(i),
		})
	}
	f.writer.Replay(&plumbing.Effects{Put: full})
	f.do(rerunOnce, "one more")
	equal(t, "receipts", receiptTable.Len(f.db), maxReceipts)
	equal(t, "the oldest left", receiptsByAge.First(f.db).RequestId, "000001")
}
