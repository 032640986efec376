package kit_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/troupe/troupe/internal/kit"
)

func explode() { panic("boom") }

func TestRestartsSlowDownToACapAndNeverEnd(t *testing.T) {
	const longest = 10 * time.Second
	s := newFixture(t)
	nominal := firstRestart
	for failure := range 100 {
		s.crash("top")
		if waited := s.untilStart("top"); waited < nominal/2 || waited > nominal {
			t.Fatalf("failure %d: waited %v, want from %v to %v", failure, waited, nominal/2, nominal)
		}
		nominal = min(2*nominal, longest)
	}

	s.Advance(2 * time.Minute)
	s.crash("top")
	if waited := s.untilStart("top"); waited > firstRestart {
		t.Errorf("after a quiet time, waited %v", waited)
	}
}

func TestFailedChildRestartsAloneAndKeepsItsMail(t *testing.T) {
	s := newFixture(t)
	a := s.spawn("top", "a")
	s.spawn("top", "sibling")
	s.spawn("a", "below")
	s.crash("a")
	s.in("sibling", func(c *kit.Context) { c.Send(a, wrapperspb.String("mail")) })
	s.Advance(time.Hour)
	s.expect("a stops", "below stops", "a starts", "a gets mail")
}

func TestPanicInStartIsRetried(t *testing.T) {
	s := newFixture(t)
	failures := 2
	s.onStart = func(string) {
		failures--
		if failures >= 0 {
			explode()
		}
	}
	s.in("top", func(c *kit.Context) { c.Send(c.Spawn("a", s.testActor("a")), wrapperspb.String("mail")) })
	s.Advance(time.Hour)
	s.expect("a starts", "a stops", "a starts", "a stops", "a starts", "a gets mail")
}

func TestPanicIsLoggedWithItsStack(t *testing.T) {
	s := newFixture(t)
	s.spawn("top", "a")
	s.in("a", func(*kit.Context) { explode() })
	s.expectLog("[ERROR] top/a: panic", "boom", "kit_test.explode")
}

func TestFailRestartsWithAWarningAndNoStack(t *testing.T) {
	s := newFixture(t)
	s.in("top", func(c *kit.Context) { c.Fail(errors.New("the disk is gone")) })
	s.Advance(firstRestart)
	s.expect("top stops", "top starts")
	s.expectLog("[WARN]", "the disk is gone")
	if strings.Contains(s.log.String(), "goroutine") {
		t.Errorf("the log has a stack:\n%s", s.log.String())
	}
}

// Proto.Actor delivers Terminated even to a mailbox that a panic has suspended.
func TestCrashedIncarnationHandlesNothingMore(t *testing.T) {
	s := newFixture(t)
	s.spawn("top", "a")
	b := s.spawn("top", "b")
	s.in("a", func(c *kit.Context) { c.Watch(b) })
	s.crash("a")
	s.in("top", func(c *kit.Context) { c.StopChild(b) })
	s.Advance(time.Hour)
	s.expect("b stops", "top loses b", "a stops", "a starts")
}

func TestPanicInStopDoesNotRevive(t *testing.T) {
	s := newFixture(t)
	a := s.spawn("top", "a")
	s.spawn("a", "below")
	s.actors["a"].onStop = func(*kit.Context) { explode() }
	s.in("top", func(c *kit.Context) { c.StopChild(a) })
	s.Advance(time.Hour)
	s.expect("a stops", "below stops", "top loses a")
	s.expectLog("kit_test.explode")
}

func TestPanicInStopDoesNotHinderARestart(t *testing.T) {
	s := newFixture(t)
	s.actors["top"].onStop = func(*kit.Context) { explode() }
	s.crash("top")
	s.Advance(time.Hour)
	s.expect("top stops", "top starts")
}

func TestCriticalChildRestartsItsParent(t *testing.T) {
	s := newFixture(t)
	s.spawn("top", "parent")
	s.in("parent", func(c *kit.Context) { c.SpawnCritical("critical", s.testActor("critical")) })
	s.expect("critical starts")
	s.crash("critical")
	s.Advance(time.Hour)
	s.expect("parent stops", "critical stops", "parent starts")
}

func TestTwoCriticalFailuresRestartTheParentOnce(t *testing.T) {
	s := newFixture(t)
	s.in("top", func(c *kit.Context) {
		c.SpawnCritical("a", s.testActor("critical"))
		c.SpawnCritical("b", s.testActor("critical"))
		s.onStart = func(name string) {
			if name == "critical" {
				explode()
			}
		}
	})
	s.Advance(time.Hour)
	s.expect("critical starts", "critical starts", "top stops", "critical stops", "critical stops", "top starts")
}

func TestChildStoppedWhileItWaitsIsNotRestarted(t *testing.T) {
	s := newFixture(t)
	a := s.spawn("top", "a")
	s.spawn("a", "below")
	s.crash("a")
	s.in("top", func(c *kit.Context) { c.StopChild(a) })
	s.Advance(time.Hour)
	s.expect("a stops", "below stops", "top loses a")
}

func TestChildStoppedAsItFailsIsNotRestarted(t *testing.T) {
	s := newFixture(t)
	s.onStart = func(string) {
		// With a child of its own to wait for, it outlasts the news of its failure.
		s.actors["a"].c.Spawn("below", func() kit.Actor { return &echo{} })
		explode()
	}
	c := s.actors["top"].c
	c.Post("test", func() { c.StopChild(c.Spawn("a", s.testActor("a"))) })
	if s.RunUntil(time.Hour, func() bool { return s.Timers() > 0 }) {
		t.Error("a restart was scheduled")
	}
	s.expect("a starts", "a stops", "top loses a")
}

func TestStoppingAChildTwiceLeavesItsNameUsable(t *testing.T) {
	s := newFixture(t)
	a := s.spawn("top", "a")
	for range 2 {
		s.in("top", func(c *kit.Context) { c.StopChild(a) })
	}
	s.expect("a stops", "top loses a")
	s.spawn("top", "a")
	s.crash("a")
	s.Advance(firstRestart)
	s.expect("a stops", "a starts")
}

func TestStoppingActorGetsNoMoreMessages(t *testing.T) {
	s := newFixture(t)
	a := s.spawn("top", "a")
	s.spawn("a", "below")
	s.actors["a"].onStop = func(c *kit.Context) { c.Send(a, wrapperspb.String("late")) }
	s.in("top", func(c *kit.Context) { c.StopChild(a) })
	s.expect("a stops", "below stops", "top loses a")
}
