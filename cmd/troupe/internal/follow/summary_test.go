package follow

import (
	"io"
	"strings"
	"testing"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/messages"
)

func TestSummaryOfAServiceThatEndedWithOutputSkipped(t *testing.T) {
	const ended = "service once succeeded: 1 of 1 slot\n"
	// The second reading of a log finds that its start is gone, whether or not that was printed.
	for noticeAt, want := range map[int64]string{
		1: ended,
		9: ended + "some output of once was skipped, so what was printed is incomplete\n",
	} {
		var got strings.Builder
		discard := console.New(io.Discard, io.Discard)
		out := &output{name: "once", out: NewDestination(discard), printer: &view.LogPrinter{Stdout: discard.Out, Notices: discard.Out}}
		_ = out.print([]*messages.LogLine{{At: 5, Stream: messages.LogStream_LOG_STREAM_STDOUT}})
		_ = out.printRemainder([]*messages.LogLine{
			{At: noticeAt, Stream: messages.LogStream_LOG_STREAM_NOTICE, Text: []byte("gone")},
		})
		once := []*messages.ServiceStatus{
			{Id: 1, Name: "once", State: messages.ServiceState_SERVICE_STATE_SUCCEEDED, Desired: 1, Succeeded: 1},
		}
		r := &Run{Console: console.New(io.Discard, &got), initial: once, latest: once}
		r.outputs = map[uint64]*output{1: out}
		r.expected = expectChanges(once, nil)
		if err := r.report(t.Context(), nil); err != nil || got.String() != want {
			t.Errorf("got %v and %q, want %q", err, &got, want)
		}
	}
}

func TestProgressCountsWhatIsStarting(t *testing.T) {
	const reason = "is being started on its node"
	got := describeProgress(&messages.ServiceStatus{
		Mode: messages.Mode_MODE_JOB, Desired: 2, Reason: reason,
		Waits: []*messages.Wait{{Stage: "starting", Count: 2, Reason: reason}},
	})
	if want := "0 of 2 done, 0 running, 2 starting"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
