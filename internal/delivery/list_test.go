package delivery

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

// byList returns the options for a list that has the items of some slots.
func byList(c *fakeCluster, slots ...int) Options {
	list := &List{SlotLimit: c.slots}
	for _, slot := range slots {
		list.Items = append(list.Items, fmt.Sprint("item", slot))
	}
	return Options{Order: BySlot, List: list}
}

// finish has each of some slots print its number, and succeed.
func (c *fakeCluster) finish(slots ...uint64) {
	for _, slot := range slots {
		c.start(slot, 1+slot%2, true).print(fmt.Sprint(slot)).succeed()
	}
}

func TestAListGivesItsOrder(t *testing.T) {
	for name, test := range map[string]struct {
		list    []int
		want    string
		differs bool
	}{
		"unedited":           {[]int{0, 1, 2, 3}, "0123", false},
		"unedited, repeats":  {[]int{0, 1, 0, 2, 3, 1}, "0123", false},
		"added to":           {[]int{2, 0, 3, 1}, "2031", true},
		"reversed":           {[]int{3, 2, 1, 0}, "3210", true},
		"repeats":            {[]int{0, 3, 0, 1, 3, 2}, "0312", true},
		"an item is removed": {[]int{3, 7, 2, 1, 0}, "3210", true},
		"items are added":    {[]int{3, 1}, "3102", true},
	} {
		t.Run(name, func(t *testing.T) {
			c, sink := newFakeCluster(t, 4), newFakeSink()
			for _, slot := range []uint64{1, 2, 3, 0} {
				c.then(func() { c.finish(slot) })
			}
			outcome := sink.deliver(c, byList(c, test.list...))
			expectText(t, sink.stdout, test.want)
			if outcome.ListDiffers != test.differs || outcome.OutOfOrder || outcome.LeftOut > 0 {
				t.Errorf("the outcome is %+v", outcome)
			}
			if marks := strings.Contains(string(sink.position), "marks"); marks != test.differs {
				t.Errorf("the position is %s", sink.position)
			}
		})
	}
}

func TestTheFirstOfAListIsStreamedWhileTheOthersWaitOnTheirNodes(t *testing.T) {
	c, sink := newFakeCluster(t, 4), newFakeSink()
	text := strings.Repeat("x", 1<<20)
	c.start(0, 1, true).print(text).succeed()
	other, first := c.start(1, 1, true).print("1"), c.start(3, 1, true).print("3")
	c.then(func() {
		expectText(t, sink.stdout, "3")
		if c.sent >= len(text) {
			t.Errorf("%d bytes were fetched before their turn", c.sent)
		}
		first.succeed()
	})
	c.then(func() {
		expectText(t, sink.stdout, "3"+text+"1")
		other.succeed()
		c.finish(2)
	})
	sink.deliver(c, byList(c, 3, 0, 1, 2))
	expectText(t, sink.stdout, "3"+text+"12")
}

// Slots start in their own order, so the first of the list may need the room of a task that is paced by the reader.
func TestTasksWriteOnWhileTheFirstOfAListWaitsForTheirRoom(t *testing.T) {
	c, sink := newFakeCluster(t, 2), newFakeSink()
	holder := c.start(0, 1, true).print("0")
	c.then(func() {
		if !c.hasWaitingRead() {
			t.Error("no read lets the task write on")
		}
		holder.succeed()
		c.finish(1)
	})
	options := byList(c, 1, 0)
	options.Release = true
	sink.deliver(c, options)
	expectText(t, sink.stdout, "10")
}

func TestAnInterruptionPassesAnUnfinishedSlotOnlyIfNobodyCanResume(t *testing.T) {
	for _, test := range []struct {
		list        []int
		resumable   bool
		first, both string
	}{
		{[]int{0, 1, 2}, true, "0", "012"},
		{[]int{2, 1, 0}, true, "2", "210"},
		{[]int{0, 1, 2}, false, "02", "021"},
		{[]int{2, 1, 0}, false, "20", "201"},
	} {
		c, sink := newFakeCluster(t, 3), newFakeSink()
		c.finish(0, 2)
		options := byList(c, test.list...)
		options.Resumable, options.Phase = test.resumable, func() Phase { return Interrupted }
		sink.deliver(c, options)
		expectText(t, sink.stdout, test.first)
		if vouches := strings.Contains(string(sink.position), "whole"); vouches == test.resumable {
			t.Errorf("%+v leaves the position %s", test, sink.position)
		}
		c.finish(1)
		if outcome := sink.deliver(c, byList(c, test.list...)); outcome.OutOfOrder == test.resumable {
			t.Errorf("%+v ends with %+v", test, outcome)
		}
		expectText(t, sink.stdout, test.both)
	}
}

func TestASlotThatRunsAgainIsDeliveredAgainInTheOrderOfAList(t *testing.T) {
	c, sink := newFakeCluster(t, 3), newFakeSink()
	c.finish(0, 1, 2)
	sink.deliver(c, byList(c, 2, 0, 1))
	c.results = c.results[2:]
	c.finish(0, 1)
	c.results[1].Serial, c.results[2].Serial = 4, 5
	// It is killed between the two, when the position has the higher serial.
	sink.killed = func() bool { return len(sink.stdout) > 3 }
	c.written[2][len(c.written[2])-2].Data = []byte(strings.Repeat("1", commitBytes))
	c.results[2].Result.StdoutBytes = commitBytes
	if _, err := sink.delivery(c, byList(c, 2, 1, 0)).Run(); !errors.Is(err, errKilled) {
		t.Fatal(err)
	}
	sink.killed = func() bool { return false }
	sink.deliver(c, byList(c, 2, 1, 0))
	expectText(t, sink.stdout, "201"+strings.Repeat("1", commitBytes)+"0")
}

func TestADeliveryByAListThatIsKilledAndResumedGivesEveryByteOnce(t *testing.T) {
	for seed := range uint64(600) {
		random := rand.New(rand.NewPCG(seed, 0))
		c, sink := newFakeCluster(t, 2+random.Uint64N(18)), newFakeSink()
		c.replyBytes, sink.isPipe = 1+random.IntN(40), true
		texts, list := scriptTasks(c, random), random.Perm(int(c.slots))
		sink.killed = func() bool { return random.IntN(8) == 0 }
		edits := seed%2 == 0
		outcome, err := sink.delivery(c, byList(c, list...)).Run()
		for errors.Is(err, errKilled) {
			for len(c.steps) > 0 && random.IntN(2) == 0 {
				c.steps[0]()
				c.steps = c.steps[1:]
			}
			options := byList(c, list...)
			if edits {
				options = byList(c, random.Perm(int(c.slots))[:random.IntN(len(list))]...)
				options.Order = ByTask + Order(random.IntN(2))
			}
			outcome, err = sink.delivery(c, options).Run()
		}
		var want []string
		for _, slot := range list {
			want = append(want, texts[slot])
		}
		order := BySlot
		if edits {
			order = ByTask
		}
		if err != nil || outcome.Gaps != nil || outcome.OutOfOrder && !edits || !isWhole(string(sink.stdout), want, order) {
			t.Fatalf("seed %d: %v, %+v, for %v, with\n%s", seed, err, outcome, list, sink.stdout)
		}
	}
}
