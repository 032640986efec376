package sim_test

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/logbridge"
	"github.com/troupe/troupe/internal/sim"
)

const players = 5

// table deals each of its players a number, which they count down as they pass it around.
type table struct{}

func (table) Start(c *kit.Context) {
	for i := range players {
		c.Send(c.Spawn(strconv.Itoa(i), func() kit.Actor { return player{c} }), wrapperspb.UInt64(50))
	}
}

func (table) Receive(*kit.Context, proto.Message) {}

type player struct{ table *kit.Context }

func (player) Start(*kit.Context) {}

func (p player) Receive(c *kit.Context, message proto.Message) {
	left := message.(*wrapperspb.UInt64Value).Value
	if left == 0 {
		return
	}
	c.Send(p.table.Descendant(strconv.FormatUint(c.Random()%players, 10)), wrapperspb.UInt64(left-1))
	if c.Random()%10 == 0 {
		panic("fumbled")
	}
}

func play(seed uint64) (trace []string) {
	world := sim.New(seed)
	world.OnDelivery = func(path, label string, message proto.Message) {
		number, _ := message.(*wrapperspb.UInt64Value)
		trace = append(trace, fmt.Sprint(world.Now(), path, label, number.GetValue()))
	}
	kit.StartTree(logbridge.NewActorSystem(hclog.NewNullLogger()), world, nil, "table", func() kit.Actor {
		return table{}
	})
	world.Advance(time.Hour)
	return trace
}

func TestSameSeedGivesTheSameTraceThroughRestarts(t *testing.T) {
	first := play(1)
	if len(first) < players*50 {
		t.Fatalf("the game ended after %d deliveries", len(first))
	}
	if !slices.Equal(first, play(1)) {
		t.Error("the same seed gave another trace")
	}
	if slices.Equal(first, play(2)) {
		t.Error("another seed gave the same trace")
	}
}

func TestSeedChoosesTheOrderOfTurns(t *testing.T) {
	order := func(seed uint64) (turns []int) {
		world := sim.New(seed)
		for i := range 20 {
			world.Schedule(func() { turns = append(turns, i) })
		}
		world.Settle()
		return turns
	}
	a, again, b := order(1), order(1), order(2)
	if len(a) != 20 || !slices.Equal(a, again) || slices.Equal(a, b) {
		t.Errorf("seed 1 gave %v and %v, and seed 2 gave %v", a, again, b)
	}
}

func TestTimersFireByTimeAndThenByAge(t *testing.T) {
	world := sim.New(1)
	began := world.Now()
	var fired []string
	set := func(name string, delay time.Duration) func() {
		return world.AfterFunc(delay, func() { fired = append(fired, fmt.Sprint(name, " ", world.Now().Sub(began))) })
	}
	set("late", 3*time.Second)
	set("older", time.Second)
	set("younger", time.Second)
	set("overdue", -time.Second)
	set("stopped", time.Second)()

	world.Advance(2 * time.Second)
	if want := []string{"overdue 0s", "older 1s", "younger 1s"}; !slices.Equal(fired, want) {
		t.Errorf("fired %q, want %q", fired, want)
	}
	if passed := world.Now().Sub(began); passed != 2*time.Second || world.Timers() != 1 {
		t.Errorf("%v passed, and %d timers are left", passed, world.Timers())
	}
}

func TestRunUntilStopsAtItsConditionOrItsLimit(t *testing.T) {
	world := sim.New(1)
	began, fired := world.Now(), false
	world.AfterFunc(time.Minute, func() { fired = true })
	if world.RunUntil(time.Second, func() bool { return fired }) {
		t.Error("the condition held early")
	}
	if !world.RunUntil(time.Hour, func() bool { return fired }) || world.Now().Sub(began) != time.Minute {
		t.Errorf("fired: %v, after %v", fired, world.Now().Sub(began))
	}
}

func TestStalledWorkWaitsWhileOtherWorkRuns(t *testing.T) {
	world := sim.New(1)
	world.Stalled = func(label string) bool { return label == "disk" }
	var ran []string
	for _, label := range []string{"disk", "network"} {
		world.Go(label, func() { ran = append(ran, label) })
	}
	world.Advance(time.Hour)
	ran = append(ran, "unstall")
	world.Unstall()
	world.Settle()
	if want := []string{"network", "unstall", "disk"}; !slices.Equal(ran, want) {
		t.Errorf("ran %q, want %q", ran, want)
	}
}

func TestSpinningIsReported(t *testing.T) {
	world := sim.New(1)
	var spin func()
	spin = func() { world.Schedule(spin) }
	spin()
	defer func() {
		if recover() == nil {
			t.Error("Settle returned")
		}
	}()
	world.Settle()
}
