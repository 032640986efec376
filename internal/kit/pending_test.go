package kit_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/messages"
)

func stallAll(string) bool { return true }

func TestTimerFiresOnceAndOnTime(t *testing.T) {
	s := newFixture(t)
	var timer *kit.Pending
	s.in("top", func(c *kit.Context) { timer = c.After(time.Second, func() { s.note("fired") }) })
	s.Advance(time.Second - 1)
	s.expect()
	if !timer.Waiting() {
		t.Error("the timer is not waiting before its time")
	}
	s.Advance(1)
	s.expect("fired")
	if timer.Waiting() {
		t.Error("the timer is still waiting after it has fired")
	}
	s.Advance(time.Hour)
	s.expect()
}

func TestCancelledTimerIsReleased(t *testing.T) {
	s := newFixture(t)
	s.in("top", func(c *kit.Context) {
		timer := c.After(time.Second, func() { s.note("fired") })
		timer.Cancel()
		timer.Cancel()
		(*kit.Pending)(nil).Cancel()
	})
	if s.Timers() != 0 {
		t.Errorf("%d timers are still set", s.Timers())
	}
	s.Advance(time.Hour)
	s.expect()
}

func TestCancelStopsAResultThatIsAlreadyInTheMailbox(t *testing.T) {
	s := newFixture(t)
	s.in("top", func(c *kit.Context) {
		var pending *kit.Pending
		pending = c.Do("work", time.Second, func(context.Context) error {
			c.Post("cancel", pending.Cancel)
			return nil
		}, func(error) { s.note("done") })
	})
	s.Advance(time.Hour)
	s.expect()
}

func TestWorkDeliversItsResultOnce(t *testing.T) {
	s := newFixture(t)
	s.in("top", func(c *kit.Context) {
		kit.Go(c, "work", time.Second,
			func(context.Context) (int, error) { return 7, errors.New("partly") },
			func(n int, err error) { s.note(fmt.Sprint(n, " ", err)) })
	})
	s.expect("7 partly")
	if s.Timers() != 0 {
		t.Error("the deadline is still set")
	}
}

func TestWorkPastItsDeadlineIsCancelledAndItsResultDropped(t *testing.T) {
	s := newFixture(t)
	s.Stalled = stallAll
	s.in("top", func(c *kit.Context) {
		c.Do("work", time.Second, func(ctx context.Context) error {
			s.note(fmt.Sprint("work sees ", ctx.Err()))
			return nil
		}, func(err error) {
			s.note(fmt.Sprint("timed out: ", errors.Is(err, kit.ErrTimeout) &&
				errors.Is(err, context.DeadlineExceeded)))
		})
	})
	s.Advance(time.Second - 1)
	s.expect()
	s.Advance(1)
	s.expect("timed out: true")
	s.Unstall()
	s.Settle()
	s.expect("work sees context canceled")
}

func TestWorkBegunInStopKeepsItsDeadline(t *testing.T) {
	s := newFixture(t)
	s.Stalled = stallAll
	s.actors["top"].onStop = func(c *kit.Context) {
		c.Do("work", time.Second, func(ctx context.Context) error {
			s.note(fmt.Sprint("work sees ", ctx.Err()))
			return nil
		}, func(error) { s.note("done") })
	}
	s.tree.Stop()
	s.Advance(time.Second)
	s.Unstall()
	s.Settle()
	s.expect("top stops", "work sees context canceled")
}

func TestPanicInWorkIsTheActorsOwn(t *testing.T) {
	s := newFixture(t)
	s.in("top", func(c *kit.Context) {
		c.Do("work", time.Second, func(context.Context) error { explode(); return nil }, func(error) { s.note("done") })
	})
	s.Advance(time.Hour)
	s.expect("top stops", "top starts")
	s.expectLog("[ERROR] top: panic", "kit_test.explode")
}

func TestAskEndsInExactlyOneAnswer(t *testing.T) {
	for _, test := range []struct {
		name    string
		to      string
		answers []proto.Message
		want    string
	}{
		{"the first answer", "other", []proto.Message{wrapperspb.String("one"), wrapperspb.String("two")},
			`"one" <nil>`},
		{"an answer that is an error", "other", []proto.Message{&messages.Failure{Message: "no"}}, `"" no`},
		{"an answer of another type", "other", []proto.Message{wrapperspb.Bool(true)},
			`"" unexpected answer *wrapperspb.BoolValue`},
		{"silence", "other", nil, `"" ` + kit.ErrTimeout.Error()},
		{"nobody", "absent", nil, `"" ` + kit.ErrGone.Error()},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := newFixture(t)
			s.spawn("top", "other")
			var got []string
			s.in("top", func(c *kit.Context) {
				kit.Ask(c, c.Descendant(test.to), wrapperspb.String("?"), time.Second, func(answer text, err error) {
					got = append(got, fmt.Sprintf("%q %v", answer.GetValue(), err))
				})
			})
			answer := func(m proto.Message) {
				s.in("other", func(c *kit.Context) { c.Send(s.actors["other"].sender, m) })
			}
			for _, m := range test.answers {
				answer(m)
			}
			s.Advance(time.Second)
			answer(wrapperspb.String("late"))
			if len(got) != 1 || got[0] != test.want {
				t.Errorf("got %q, want only %q", got, test.want)
			}
		})
	}
}

func TestNoCallbackRunsAfterARestart(t *testing.T) {
	for name, due := range map[string]time.Duration{
		"due while it is down": time.Nanosecond, "due after the restart": time.Second,
	} {
		t.Run(name, func(t *testing.T) {
			s := newFixture(t)
			other := s.spawn("top", "other")
			s.spawn("top", "asker")
			s.Stalled = stallAll
			old := s.actors["asker"].c
			s.in("asker", func(c *kit.Context) {
				c.After(due, func() { s.note("timer") })
				c.Do("work", time.Minute, func(ctx context.Context) error {
					return ctx.Err()
				}, func(error) { s.note("result") })
				kit.Ask(c, other, wrapperspb.String("?"), time.Minute, func(text, error) { s.note("reply") })
			})
			s.expect("other gets ?")
			s.crash("asker")

			s.Advance(due)
			s.Unstall()
			s.in("other", func(c *kit.Context) { c.Send(s.actors["other"].sender, wrapperspb.String("!")) })
			old.Post("late", func() { s.note("posted") })
			s.Advance(firstRestart)
			if s.Timers() != 0 {
				t.Errorf("%d timers outlive the incarnation", s.Timers())
			}
			s.Advance(time.Hour)
			s.expect("asker stops", "asker starts")
		})
	}
}
