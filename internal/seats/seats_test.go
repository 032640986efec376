package seats

import (
	"slices"
	"testing"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// gate knows each task by its slot.
type gate struct {
	Gate[uint64]
	t *testing.T
}

func (g *gate) add(slot uint64, count uint32, version uint64) []uint64 {
	return g.Add(slot, &messages.TaskRef{Service: 1, Slot: slot}, &plumbing.SeatLimit{Count: count, Version: version})
}

func (g *gate) expect(what string, got []uint64, want ...uint64) {
	g.t.Helper()
	if !slices.Equal(got, want) {
		g.t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func TestTasksTakeSeatsInTheOrderOfTheirSlots(t *testing.T) {
	g := &gate{t: t}
	g.expect("the first", g.add(1, 1, 1), 1)
	for _, slot := range []uint64{4, 2, 3} {
		g.expect("with no seat free", g.add(slot, 1, 1))
	}
	g.expect("the end of one that waits", g.Remove(3))
	g.expect("the end of the first", g.Remove(1), 2)
	g.expect("the end of the second", g.Remove(2), 4)
	g.expect("the end of the last", g.Remove(4))
	if len(g.groups)+len(g.byTask) > 0 {
		t.Errorf("the gate still has %v", g.Gate)
	}
}

func TestALaunchThatOvertakesAnotherWaitsForIt(t *testing.T) {
	g, arrived := &gate{t: t}, false
	g.Holds = func(*messages.TaskRef) bool { return arrived }
	limit := &plumbing.SeatLimit{Count: 1, Behind: &messages.TaskRef{Service: 1, Slot: 1}}
	g.expect("the second alone", g.Add(2, &messages.TaskRef{Service: 1, Slot: 2}, limit))
	arrived = true
	g.expect("the first", g.add(1, 1, 0), 1)
	g.expect("its end", g.Remove(1), 2)
}

func TestNothingStartsInTheSeatOfATaskThatIsStopped(t *testing.T) {
	g := &gate{t: t}
	for slot := range uint64(3) {
		g.add(slot, 1, 1)
	}
	g.expect("behind one that waits", g.TakeBehind(1))
	g.expect("behind the one that runs", g.TakeBehind(0), 1, 2)
	g.expect("its end", g.Remove(0))
}

func TestTheLimitOfTheLatestAssignmentsHolds(t *testing.T) {
	g := &gate{t: t}
	g.expect("the first", g.add(1, 1, 5), 1)
	g.expect("a higher limit that was overtaken", g.add(2, 3, 4))
	g.expect("a higher limit of the same version", g.add(3, 2, 5), 2)
	g.expect("a lower limit", g.add(4, 1, 6))
	g.expect("the end of one of two", g.Remove(1))
	g.expect("the end of the other", g.Remove(2), 3)
}

func TestOtherJobsAndRevisionsHaveTheirOwnSeats(t *testing.T) {
	g := &gate{t: t}
	g.add(1, 1, 1)
	g.expect("another job", g.Add(2, &messages.TaskRef{Service: 2}, &plumbing.SeatLimit{Count: 1}), 2)
	g.expect("another revision", g.Add(3, &messages.TaskRef{Service: 1}, &plumbing.SeatLimit{Count: 1, Revision: 2}), 3)
}

func TestATaskThatHasWaitedAWholeIntervalIsOverdueWithThoseBehindIt(t *testing.T) {
	g := &gate{t: t}
	g.add(1, 1, 1)
	g.add(2, 1, 1)
	g.expect("the first check", g.TakeOverdue())
	g.add(3, 1, 1)
	g.expect("the second check", g.TakeOverdue(), 2, 3)
	g.expect("the end of the one that ran", g.Remove(1))
}

func TestASeatThatIsVacatedIsGivenOnOnlyOnce(t *testing.T) {
	g := &gate{t: t}
	g.expect("the first", g.add(1, 1, 1), 1)
	for slot := range uint64(3) {
		g.expect("with no seat free", g.add(slot+2, 1, 1))
	}
	g.expect("one that has no seat", g.Vacate(3))
	g.expect("the exit of the first", g.Vacate(1), 2)
	g.expect("the same again", g.Vacate(1))
	if !g.HasPlentyBehind(1) {
		t.Error("the first has left its group before its end")
	}
	g.expect("its end", g.Remove(1))
	g.expect("the end of the second", g.Remove(2), 3)
	g.expect("the exit of the third", g.Vacate(3), 4)
	g.expect("the end of the last", g.Remove(4))
	g.expect("the end of the third", g.Remove(3))
	if len(g.groups)+len(g.byTask)+len(g.vacated) > 0 {
		t.Errorf("the gate still has %v", g.Gate)
	}
}
