package delivery

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/messages"
)

var orders = map[string]Order{"by line": ByLine, "by task": ByTask, "by slot": BySlot}

func inEachOrder(t *testing.T, test func(*testing.T, Order)) {
	for name, order := range orders {
		t.Run(name, func(t *testing.T) { test(t, order) })
	}
}

func expectText(t *testing.T, got []byte, want string) {
	t.Helper()
	if string(got) != want {
		t.Errorf("got %d bytes, %.200q; want %d, %.200q", len(got), got, len(want), want)
	}
}

func expectGap(t *testing.T, outcome Outcome, why string, slots ...uint64) {
	t.Helper()
	gaps := outcome.Gaps
	if len(gaps) != 1 || !slices.Equal(gaps[0].Slots, slots) || !strings.Contains(gaps[0].Why.Error(), why) {
		t.Errorf("the gaps are %v, want slots %v with %q", gaps, slots, why)
	}
}

func TestEachOrderPutsTasksTogetherInItsWay(t *testing.T) {
	want := map[Order]string{ByLine: "a1\nb1\nb2\na2\n", ByTask: "b1\nb2\na1\na2\n", BySlot: "a1\na2\nb1\nb2\n"}
	inEachOrder(t, func(t *testing.T, order Order) {
		c, sink := newFakeCluster(t, 2), newFakeSink()
		a, b := c.start(0, 1, false), c.start(1, 2, false)
		c.then(func() { a.print("a1\na") })
		c.then(func() { b.print("b1\nb2\n").succeed() })
		c.then(func() { a.print("2\n").succeed() })
		outcome := sink.deliver(c, Options{Order: order, Fresh: true, Items: true})
		expectText(t, sink.stdout, want[order])
		if got := fmt.Sprint(sink.items); got != "map[0:item0 1:item1]" {
			t.Errorf("the items are %s", got)
		}
		if got, want := fmt.Sprint(outcome), fmt.Sprint(Outcome{CPU: 2 * time.Second, PeakMemory: 101}); got != want {
			t.Errorf("the outcome is %s, want %s", got, want)
		}
	})
}

func TestOnlyALastAttemptIsStreamed(t *testing.T) {
	c, sink := newFakeCluster(t, 1), newFakeSink()
	task := c.start(0, 1, false).print("wrong\n").write(stderr, "oops\n")
	c.then(func() {
		expectText(t, sink.stdout, "")
		task.die()
		task = c.start(0, 1, true).print("right")
	})
	c.then(func() {
		expectText(t, sink.stdout, "right")
		task.succeed()
	})
	if outcome := sink.deliver(c, Options{Order: ByTask, Alone: true}); outcome.Retried != 1 {
		t.Errorf("%d slots count as retried", outcome.Retried)
	}
	expectText(t, sink.stdout, "right")
	expectText(t, sink.stderr, "oops\n")
}

func TestAStreamedTaskThatIsReplacedIsContinuedTakenBackOrAnError(t *testing.T) {
	for name, test := range map[string]struct {
		isPipe       bool
		second, want string
	}{
		"the same beginning": {true, "one two", "one two"},
		"another, to a file": {false, "uno dos", "uno dos"},
		"shorter, to a file": {false, "on", "on"},
		"another, to a pipe": {true, "uno dos", "one"},
		"shorter, to a pipe": {true, "on", "one"},
	} {
		t.Run(name, func(t *testing.T) {
			c, sink := newFakeCluster(t, 1), newFakeSink()
			sink.isPipe = test.isPipe
			task := c.start(0, 1, true).print("one")
			c.then(func() {
				task.die()
				task = c.start(0, 2, true).print(test.second)
			})
			c.then(func() { task.succeed() })
			outcome := sink.deliver(c, Options{Order: ByTask, Alone: true})
			expectText(t, sink.stdout, test.want)
			if test.want != test.second {
				expectGap(t, outcome, ErrDiffers.Error(), 0)
			} else if len(outcome.Gaps) > 0 {
				t.Errorf("gaps: %v", outcome.Gaps)
			}
		})
	}
}

func TestOutputOnALostNodeIsNamedAndComesOnceTheNodeIsBack(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order Order) {
		c, sink := newFakeCluster(t, 4), newFakeSink()
		for slot := range c.slots {
			c.start(slot, 1+slot%2, true).print(fmt.Sprintln(slot)).succeed()
		}
		c.down[2] = true
		began := c.now
		outcome := sink.deliver(c, Options{Order: order})
		expectGap(t, outcome, "unreachable", 1, 3)
		expectText(t, sink.stdout, "0\n2\n")
		if waited := c.now.Sub(began); waited < Patience || waited >= 2*Patience || len(sink.notices) != 1 {
			t.Errorf("it waited for %s, and said %q", waited, sink.notices)
		}

		c.down[2] = false
		if outcome := sink.deliver(c, Options{Order: order}); len(outcome.Gaps) > 0 || outcome.LeftOut != 2 {
			t.Errorf("the second outcome is %+v", outcome)
		}
		expectText(t, sink.stdout, "0\n2\n1\n3\n")
	})
}

func TestOutputThatIsShorterThanItsResultIsAGap(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order Order) {
		for lost := range 3 {
			c, sink := newFakeCluster(t, 2), newFakeSink()
			c.start(0, 1, true).print("a\n").print("b\n").print("c\n").succeed()
			c.start(1, 1, true).print("whole\n").succeed()
			c.written[1] = slices.Delete(c.written[1], lost, lost+1)
			expectGap(t, sink.deliver(c, Options{Order: order, Fresh: true}), "damaged or has been deleted on node n1", 0)
			if !strings.HasSuffix(string(sink.stdout), "whole\n") {
				t.Errorf("got %q", sink.stdout)
			}
		}
	})
}

func TestTheLastWordsOfAFailedGangsMembersAreAwaited(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order Order) {
		c, sink := newFakeCluster(t, 2), newFakeSink()
		c.start(0, 1, true).print("failed\n").succeed()
		member := c.start(1, 1, true).print("stopping\n")
		c.results = append(c.results, &messages.SlotResult{Slot: 1, Serial: 2, Task: member.Task, Node: 1, StartedAt: 1})
		c.then(func() {
			c.results = c.results[:1]
			member.print("stopped\n").succeed()
		})
		sink.deliver(c, Options{Order: order, Fresh: true})
		expectText(t, sink.stdout, "failed\nstopping\nstopped\n")
	})
}

func TestANoticeOfTheNodeIsNoPartOfALine(t *testing.T) {
	c, sink := newFakeCluster(t, 1), newFakeSink()
	task := c.start(0, 1, true).print("one ")
	task.add(&messages.OutputChunk{Stream: messages.LogStream_LOG_STREAM_NOTICE, Data: []byte("a remark")})
	c.then(func() { task.print("line\n").succeed() })
	sink.deliver(c, Options{Fresh: true})
	expectText(t, sink.stdout, "one line\n")
	if !slices.Equal(sink.notices, []string{"slot 0: a remark"}) {
		t.Errorf("the notices are %q", sink.notices)
	}
}

func TestLinesThatAreTooLongToHoldStayWhole(t *testing.T) {
	c, sink := newFakeCluster(t, 2), newFakeSink()
	c.replyBytes = 64 << 10
	a, b := c.start(0, 1, true), c.start(1, 1, true)
	as, bs := strings.Repeat("a", maxHeldLine), strings.Repeat("b", maxHeldLine)
	for range 3 {
		a.print(as)
		b.print(bs)
	}
	c.then(func() { a.print("\n").succeed() })
	c.then(b.succeed)
	sink.deliver(c, Options{Fresh: true})
	expectText(t, sink.stdout, as+as+as+"\n"+bs+bs+bs)
	if sink.largest > 2*commitBytes {
		t.Errorf("%d bytes were gathered for one write", sink.largest)
	}
}

func TestSlotsThatWaitForTheirTurnStayOnTheirNodes(t *testing.T) {
	c, sink := newFakeCluster(t, 20), newFakeSink()
	c.replyBytes = 64 << 10
	first, text := c.start(0, 1, false), strings.Repeat("x", 1<<20)
	for slot := range c.slots - 1 {
		c.start(slot+1, 1, true).print(text).succeed()
	}
	c.then(func() {
		if c.sent > 0 {
			t.Errorf("%d bytes were fetched before their turn", c.sent)
		}
		first.print("first").succeed()
	})
	sink.deliver(c, Options{Order: BySlot})
	expectText(t, sink.stdout, "first"+strings.Repeat(text, 19))
	if sink.largest > 2*commitBytes || len(sink.position) > 100 {
		t.Errorf("%d bytes were gathered for one write, and the position is %s", sink.largest, sink.position)
	}
}

func TestOnlyWhatHasBeenDeliveredIsReleasedAndTheLastBytesAreSpared(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order Order) {
		c, sink := newFakeCluster(t, 1), newFakeSink()
		text := strings.Repeat("line\n", sparedBytes)
		task := c.start(0, 1, true).print(text)
		c.then(func() { task.print("more\n") })
		c.then(func() {
			if got := c.released[task.Task].GetStdoutOffset(); got == 0 || got > int64(len(sink.stdout)-sparedBytes) {
				t.Errorf("%d bytes are released of %d", got, len(sink.stdout))
			}
			task.succeed()
		})
		sink.deliver(c, Options{Order: order, Fresh: true, Alone: true, Release: true})
		expectText(t, sink.stdout, text+"more\n")
	})
}

// Other tasks could take the room of its retry, and then wait for this reader, which waits for that retry.
func TestAReaderThatPacesTasksWaitsForNoRetry(t *testing.T) {
	c, sink := newFakeCluster(t, 2), newFakeSink()
	first := c.start(0, 1, false).write(stderr, "oops\n")
	var other *fakeTask
	c.then(func() {
		if sink.pieceAt >= 0 {
			t.Error("a task that may be retried holds up the output of other jobs")
		}
		first.die()
		first = c.start(0, 1, true).print("a")
	})
	c.then(func() {
		first.die()
		other = c.start(1, 1, true).print("b")
	})
	c.then(func() {
		if !c.hasWaitingRead() {
			t.Error("no read lets the other task write on")
		}
		other.succeed()
		c.start(0, 1, true).print("a").succeed()
	})
	sink.deliver(c, Options{Order: BySlot, Release: true})
	expectText(t, sink.stdout, "ab")
}

func TestLinesOfAnAttemptThatEndedBeforeTheDeliveryCountAsLeftOut(t *testing.T) {
	c, sink := newFakeCluster(t, 2), newFakeSink()
	c.start(0, 1, false).print("missed\n").die()
	seen := c.start(1, 1, false).print("seen\n")
	c.then(func() {
		seen.die()
		c.start(0, 1, true).print("a\n").succeed()
		c.start(1, 1, true).print("b\n").succeed()
	})
	if outcome := sink.deliver(c, Options{}); outcome.Retried != 1 {
		t.Errorf("%d slots count as delivered without their earlier attempts", outcome.Retried)
	}
	expectText(t, sink.stdout, "seen\na\nb\n")
}

func TestADumpHasTheChosenSlotsThatHaveFinishedAndThenThoseThatRun(t *testing.T) {
	for want, only := range map[string][]uint64{"124so far": nil, "4": {4}, "1so far": {1, 0}, "": {3}} {
		c, sink := newFakeCluster(t, 5), newFakeSink()
		c.start(0, 1, false).print("so far")
		for _, slot := range []uint64{4, 1, 2} {
			c.start(slot, 1, true).print(fmt.Sprint(slot)).succeed()
		}
		outcome, err := sink.delivery(c, Options{Order: BySlot, Only: only}).Dump()
		if err != nil || outcome.Gaps != nil || outcome.Unfinished != (want != "4") {
			t.Errorf("slots %v give %+v, %v", only, outcome, err)
		}
		expectText(t, sink.stdout, want)
	}
}

// scriptTasks makes each slot write a few lines, in pieces and in a random order. It returns each slot's output.
func scriptTasks(c *fakeCluster, random *rand.Rand) []string {
	texts, tasks := make([]string, c.slots), make([]*fakeTask, c.slots)
	var turns []int
	for slot := range texts {
		for line := range random.IntN(4) {
			texts[slot] += fmt.Sprintf("slot %d, line %d\n", slot, line)
		}
		turns = append(turns, slot, slot, slot)
	}
	random.Shuffle(len(turns), func(i, j int) { turns[i], turns[j] = turns[j], turns[i] })
	taken := make([]int, c.slots)
	for some := range slices.Chunk(turns, 1+random.IntN(6)) {
		c.then(func() {
			for _, slot := range some {
				if tasks[slot] == nil {
					tasks[slot] = c.start(uint64(slot), 1+random.Uint64N(3), random.IntN(3) > 0)
				}
				text := texts[slot]
				part := text[len(text)*taken[slot]/3 : len(text)*(taken[slot]+1)/3]
				tasks[slot].print(part).write(stderr, part)
				taken[slot]++
				if taken[slot] == 3 {
					tasks[slot].succeed()
				}
			}
		})
	}
	return texts
}

func TestADeliveryThatIsKilledAndResumedGivesEveryByteOnce(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order Order) {
		for seed := range uint64(300) {
			random := rand.New(rand.NewPCG(seed, 0))
			c, sink := newFakeCluster(t, 1+random.Uint64N(9)), newFakeSink()
			c.replyBytes, sink.isPipe = 1+random.IntN(40), true
			texts := scriptTasks(c, random)
			sink.killed = func() bool { return random.IntN(8) == 0 }
			options := Options{Order: order, Fresh: true, Alone: c.slots == 1}
			outcome, err := sink.delivery(c, options).Run()
			for options.Fresh = false; errors.Is(err, errKilled); {
				// The job goes on while nobody reads.
				for len(c.steps) > 0 && random.IntN(2) == 0 {
					c.steps[0]()
					c.steps = c.steps[1:]
				}
				outcome, err = sink.delivery(c, options).Run()
			}
			if err != nil || outcome.Gaps != nil || !isWhole(string(sink.stdout), texts, order) ||
				!isWhole(string(sink.stderr), texts, order) {
				t.Fatalf("seed %d: %v, %+v, with\n%s\nand\n%s", seed, err, outcome, sink.stdout, sink.stderr)
			}
		}
	})
}

func isWhole(got string, texts []string, order Order) bool {
	all := strings.Join(texts, "")
	switch order {
	case BySlot:
		return got == all
	case ByTask:
		return len(got) == len(all) && !slices.ContainsFunc(texts, func(s string) bool { return !strings.Contains(got, s) })
	}
	return slices.Equal(slices.Sorted(strings.Lines(got)), slices.Sorted(strings.Lines(all)))
}

// hasWaitingRead reports whether any call is a read that waits for more output.
func (c *fakeCluster) hasWaitingRead() bool {
	return slices.ContainsFunc(c.calls, func(call *fakeCall) bool {
		read, _ := call.request.(*messages.ReadOutputRequest)
		return read.GetWait()
	})
}
