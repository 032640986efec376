package host

import (
	"slices"
	"testing"
)

func TestDescendantsAreFoundByParentAndBySession(t *testing.T) {
	chosen := Process{PID: 10, Parent: 2, Session: 2}
	child := Process{PID: 11, Parent: 10, Session: 11}
	orphanOfChild := Process{PID: 12, Parent: 1, Session: 11}
	sibling := Process{PID: 13, Parent: 2, Session: 2}
	got := WithDescendants([]Process{
		orphanOfChild, sibling, child, chosen,
	}, func(p Process) bool { return p == chosen })
	if want := []Process{chosen, child, orphanOfChild}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
