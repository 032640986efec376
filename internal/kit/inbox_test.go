package kit_test

import (
	"iter"
	"testing"

	"github.com/troupe/troupe/internal/kit"
)

func TestAPanicLosesOnlyTheValueInHand(t *testing.T) {
	s := newFixture(t)
	var inbox kit.Inbox[string]
	s.onStart = func(name string) {
		inbox.Serve(s.actors[name].c, "values", func(values iter.Seq[string]) {
			for value := range values {
				if value == "poison" {
					panic("boom")
				}
				s.note(value)
			}
		})
	}
	s.spawn("top", "reader")
	for _, value := range []string{"one", "poison", "two"} {
		inbox.Put(value)
	}
	s.Settle()
	inbox.Put("three")
	s.untilStart("reader")
	s.expect("one", "reader stops", "reader starts", "two", "three")

	inbox.Put("four")
	if left := inbox.Close(); len(left) != 1 || inbox.Put("five") {
		t.Errorf("it closed with %q, or took more", left)
	}
}
