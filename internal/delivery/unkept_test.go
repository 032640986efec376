package delivery

import (
	"testing"

	"github.com/troupe/troupe/messages"
)

func TestOutputThatOnlyLogsHasIsPutBackTogetherOrNamed(t *testing.T) {
	one := &messages.LogLine{Stream: stdout, Text: []byte("one")}
	two := &messages.LogLine{Stream: stdout, Text: []byte("two"), Partial: true}
	loss := &messages.LogLine{Stream: messages.LogStream_LOG_STREAM_NOTICE, Text: []byte("earlier output is gone")}
	for name, test := range map[string]struct {
		lines     []*messages.LogLine
		want, gap string
	}{
		"whole":             {lines: []*messages.LogLine{one, two}, want: "one\ntwo"},
		"without its start": {lines: []*messages.LogLine{loss, two}, gap: "earlier output is gone"},
		"with no record":    {gap: "node n1 keeps the output of recent tasks only"},
	} {
		t.Run(name, func(t *testing.T) {
			inEachOrder(t, func(t *testing.T, order Order) {
				c, sink := newFakeCluster(t, 1), newFakeSink()
				c.start(0, 1, true).succeed()
				c.results[0].Result, c.results[0].StartedAt, c.logs = nil, 1, test.lines
				outcome := sink.deliver(c, Options{Order: order, Fresh: true})
				expectText(t, sink.stdout, test.want)
				if test.gap != "" {
					expectGap(t, outcome, test.gap, 0)
				} else if outcome.Gaps != nil {
					t.Errorf("gaps: %v", outcome.Gaps)
				}
			})
		})
	}
}

func TestAResultThatHasExpiredIsAGapUnlessItWasDeliveredBefore(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order Order) {
		c, early, late := newFakeCluster(t, 1), newFakeSink(), newFakeSink()
		c.start(0, 1, true).print("old\n").succeed()
		early.deliver(c, Options{Order: order})
		c.results[0] = &messages.SlotResult{Serial: 1, State: messages.TaskState_TASK_STATE_SUCCEEDED, Expired: true}
		c.slots++
		c.start(1, 1, true).print("new\n").succeed()

		if outcome := early.deliver(c, Options{Order: order}); outcome.Gaps != nil {
			t.Errorf("gaps: %v", outcome.Gaps)
		}
		expectText(t, early.stdout, "old\nnew\n")
		expectGap(t, late.deliver(c, Options{Order: order}), "expired", 0)
		expectText(t, late.stdout, "new\n")
	})
}
