package broker

import (
	"testing"

	"github.com/troupe/troupe/actors/internal/rig"
	"github.com/troupe/troupe/messages"
)

// needs lists the ways in which two competing jobs can need grants. A pool of many never runs out.
var needs = map[string][2]rig.Option{
	"no claims":         {rig.Claims(), rig.Claims()},
	"the first claims":  {rig.Claims("many"), rig.Claims()},
	"the second claims": {rig.Claims(), rig.Claims("many")},
	"both claim":        {rig.Claims("many"), rig.Claims("many")},
}

func TestRoomGoesByPriority(t *testing.T) {
	for name, claims := range needs {
		t.Run(name, func(t *testing.T) {
			rig.Seeds(t, 5, func(r *rig.Rig) {
				b := newFixture(r)
				b.Pool("many", rig.CountPool(100))
				low, high := b.Job("low", 2, rig.Priority(10), claims[0]), b.Job("high", 2, rig.Priority(90), claims[1])
				middle := b.Job("middle", 1)
				b.Node("n1", 1)
				rig.EqualSlice(r, "order", b.runOrder(5, low, middle, high), high, high, middle, low, low)
			})
		})
	}
}

func TestScarceGrantOfParkedTasksGoesByPriority(t *testing.T) {
	rig.Seeds(t, 5, func(r *rig.Rig) {
		b := newFixture(r)
		b.Pool("one", rig.CountPool(1))
		low, high := b.Job("low", 1, rig.Priority(10), rig.Claims("one")), b.Job("high", 1, rig.Priority(90),
			rig.Claims("one"))
		b.Node("n1", 1)
		rig.EqualSlice(r, "order", b.runOrder(2, low, high), high, low)
	})
}

func TestLargeJobAlternatesWithASmallOne(t *testing.T) {
	for name, claims := range needs {
		t.Run(name, func(t *testing.T) {
			rig.Seeds(t, 5, func(r *rig.Rig) {
				b := newFixture(r)
				b.Pool("many", rig.CountPool(100))
				large, small := b.Job("large", 30, claims[0]), b.Job("small", 3, claims[1])
				b.Node("n1", 1)
				rig.EqualSlice(r, "order", b.runOrder(7, large, small), large, small, large, small, large, small, large)
			})
		})
	}
}

func TestLimitedJobKeepsTheRoomThatItsOwnTaskFrees(t *testing.T) {
	rig.Seeds(t, 10, func(r *rig.Rig) {
		b := newFixture(r)
		low, high := b.Job("low", 1, rig.Priority(10)), b.Job("high", 3, rig.Priority(90), rig.Concurrency(1))
		b.Node("n1", 1)
		rig.EqualSlice(r, "order", b.runOrder(4, low, high), high, high, high, low)
	})
}

func TestLimitedJobKeepsTheRoomOfTasksThatEndInQuickSuccession(t *testing.T) {
	rig.Seeds(t, 20, func(r *rig.Rig) {
		b := newFixture(r)
		low, high := b.Job("low", 1, rig.Priority(10)), b.Job("high", 100, rig.Priority(90), rig.Concurrency(4))
		b.Node("n1", 4)
		b.StallStore()
		for range 40 {
			for _, task := range b.Live(high) {
				if b.Random()%3 == 0 {
					b.Begin(rig.ReportOp(task, messages.TaskState_TASK_STATE_SUCCEEDED))
				}
			}
			b.Settle()
			b.Commit()
		}
		b.Unstall()
		b.Settle()
		rig.EqualSlice(r, "placed", b.live(high, low), 4, 0)
	})
}

func TestBusyLimitedJobDoesNotDelayOthersWhereThereIsRoom(t *testing.T) {
	rig.Seeds(t, 5, func(r *rig.Rig) {
		b := newFixture(r)
		b.Node("n1", 100)
		low, high := b.Job("low", 2, rig.Priority(10), rig.Concurrency(1)), b.Job("high", 100, rig.Priority(90),
			rig.Concurrency(8))
		b.StallStore()
		for commit := range 20 {
			b.Begin(rig.ReportOp(b.Live(high)[0], messages.TaskState_TASK_STATE_SUCCEEDED))
			if commit == 5 {
				b.Begin(rig.ReportOp(b.Last(low, 0), messages.TaskState_TASK_STATE_SUCCEEDED))
			}
			b.Settle()
			b.Commit()
		}
		rig.Equal(r, "the next task is placed", b.Last(low, 1).Live(), true)
	})
}

func TestHigherPriorityThatCannotRunHoldsUpNobody(t *testing.T) {
	for name, obstacle := range map[string]rig.Option{"no room": rig.CPUs(8), "no grant": rig.Claims("none")} {
		t.Run(name, func(t *testing.T) {
			b := newFixture(rig.New(t, 1))
			b.Pool("none", rig.CountPool(0))
			b.Node("n1", 1)
			low := b.Job("low", 3, rig.Priority(10))
			high := b.Job("high", 3, rig.Priority(90), rig.Concurrency(2), obstacle)
			rig.EqualSlice(b.Rig, "order", b.runOrder(3, low, high), low, low, low)
		})
	}
}

func TestExpectedTasksThatNeverComeHoldUpOthersOnlyBriefly(t *testing.T) {
	b := newFixture(rig.New(t, 1))
	low, high := b.Job("low", 1, rig.Priority(10)), b.Job("high", 2, rig.Priority(90), rig.Concurrency(1))
	b.Node("n1", 1)
	b.Stop("services")
	b.Succeed(b.Live(high)[0])
	rig.EqualSlice(b.Rig, "placed at once", b.live(low), 0)
	b.Advance(expectTimeout)
	rig.EqualSlice(b.Rig, "placed in the end", b.live(low), 1)
}
