package tasklog

import (
	"math"
	"testing"
	"time"

	"github.com/troupe/troupe/messages"
)

func TestWhenReadWaitsForEveryReaderOfTheTask(t *testing.T) {
	s := newStore(t)
	s.Readers = NewLosslessReaders(s.dir, time.Hour)
	want := func(when string, passed <-chan struct{}, want bool) {
		t.Helper()
		got := false
		select {
		case <-passed:
			got = true
		default:
		}
		if got != want {
			t.Errorf("%s: passed is %t", when, got)
		}
	}
	s.write(1, "a\n")
	passed := s.WhenRead(keyOf(1), math.MaxInt64)
	want("before any follower", passed, false)
	s.Open(&messages.LogQuery{Service: 1, Tasks: []uint64{2}, Follow: true})
	quick := s.Open(&messages.LogQuery{Service: 1, Follow: true})
	slow := s.Open(&messages.LogQuery{Service: 1, Follow: true})
	s.want(quick, "a")
	want("with one of two behind", passed, false)
	slow.Finish()
	want("with that one finishing", passed, false)
	slow.Close()
	want("with that one closed", passed, true)

	s.write(1, "b\n")
	passed = s.WhenRead(keyOf(1), s.writer(1).End())
	want("after more output", passed, false)
	s.Finish()
	want("once the readers are finished", passed, true)
}

func TestWaitForAFirstFollowerIsBounded(t *testing.T) {
	<-NewLosslessReaders(newStore(t).dir, time.Nanosecond).WhenRead(keyOf(1), 1)
}
