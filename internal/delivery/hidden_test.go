package delivery

import (
	"slices"
	"strings"
	"testing"
	"time"
)

// scaledDown returns a job of two slots, of which the first has finished. Before it, a third had.
func scaledDown(t *testing.T) (*fakeCluster, *fakeSink) {
	c := newFakeCluster(t, 2)
	c.start(2, 1, true).print("2\n").succeed()
	c.start(0, 1, true).print("0\n").succeed()
	return c, newFakeSink()
}

func expectEachSlotOnce(t *testing.T, sink *fakeSink) {
	t.Helper()
	lines := slices.Sorted(strings.Lines(string(sink.stdout)))
	expectText(t, []byte(strings.Join(lines, "")), "0\n1\n2\n")
}

func TestAResultThatWasHiddenComesInTheDeliveryAfterItsJobIsScaledUp(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order Order) {
		c, sink := scaledDown(t)
		c.start(1, 1, true).print("1\n").succeed()
		for _, c.slots = range []uint64{2, 3, 2, 3} {
			sink.deliver(c, Options{Order: order})
		}
		expectEachSlotOnce(t, sink)
	})
}

func TestAResultThatWasHiddenComesInTheSameDeliveryAndCountsOnce(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order Order) {
		c, sink := scaledDown(t)
		c.then(func() { c.slots = 3 })
		c.then(func() { c.start(1, 1, true).print("1\n").succeed() })
		if outcome := sink.deliver(c, Options{Order: order}); outcome.LeftOut != 0 || outcome.CPU != 3*time.Second {
			t.Errorf("the outcome is %+v", outcome)
		}
		expectEachSlotOnce(t, sink)
	})
}
