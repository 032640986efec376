package kit_test

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/logbridge"
	"github.com/troupe/troupe/internal/sim"
	"github.com/troupe/troupe/messages"
)

func (s *fixture) expectDescription(want ...string) {
	s.t.Helper()
	var got []string
	for _, a := range s.tree.Describe().Actors {
		got = append(got, fmt.Sprint(a.Parent, " > ", a.Name, ": ", a.Mailbox, a.Restarts, a.Restarting))
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("got  %q\nwant %q", got, want)
	}
}

func (s *fixture) totalsOf(kind string) *messages.ActorTotals {
	kinds := s.tree.Describe().Kinds
	return kinds[slices.IndexFunc(kinds, func(k *messages.ActorTotals) bool { return k.Kind == kind })]
}

func TestDescriptionFollowsFailuresRestartsAndStops(t *testing.T) {
	s := newFixture(t)
	s.spawn("top", "b")
	a := s.spawn("top", "a")
	s.spawn("a", "below")
	s.crash("a")
	s.in("b", func(c *kit.Context) {
		c.Send(a, wrapperspb.String("one"))
		c.Send(a, wrapperspb.String("two"))
	})
	s.expectDescription(" > top: 0 0 false", "top > a: 2 0 true", "top/a > below: 0 0 false", "top > b: 0 0 false")

	s.Advance(time.Minute)
	s.expectDescription(" > top: 0 0 false", "top > a: 0 1 false", "top > b: 0 0 false")

	s.in("top", func(c *kit.Context) { c.StopChild(a) })
	s.expectDescription(" > top: 0 0 false", "top > b: 0 0 false")
	if totals := s.totalsOf("a"); totals.Count != 0 || totals.Restarts != 1 {
		t.Errorf("the restarts of an actor that is gone: %v", totals)
	}
}

func TestDescriptionCountsACriticalChildsFailureAsItsParentsRestart(t *testing.T) {
	s := newFixture(t)
	s.in("top", func(c *kit.Context) { c.SpawnCritical("heart", s.testActor("heart")) })
	s.crash("heart")
	s.Advance(time.Minute)
	s.expectDescription(" > top: 0 1 false")
}

func TestDescriptionSumsUpALargeFamilyAndListsOnlyAFew(t *testing.T) {
	s := newFixture(t)
	for i := range 100 {
		s.spawn("top", "w-"+strconv.Itoa(i))
	}
	s.spawn("w-99", "hidden")
	s.spawn("top", "w2")
	s.crash("w-70")
	s.Advance(time.Minute)
	s.in("w-50", func(*kit.Context) {})
	s.crash("w-60")
	s.in("w-99", func(*kit.Context) {})
	for i := range 5 {
		s.in("w-"+strconv.Itoa(8+i), func(*kit.Context) {})
	}
	s.expectDescription(" > top: 0 0 false", "top > w-8: 0 0 false", "top > w-9: 0 0 false", "top > w-10: 0 0 false",
		"top > w-11: 0 0 false", "top > w-12: 0 0 false", "top > w-60: 0 0 true", "top > w-70: 0 1 false",
		"top > w-99: 0 0 false", "top/w-99 > hidden: 0 0 false", "top > w2: 0 0 false")

	// Eight others become busier than the one with a child.
	for i := range 8 * 3 {
		s.in("w-"+strconv.Itoa(i%8), func(*kit.Context) {})
	}
	tree := s.tree.Describe()
	if len(tree.Actors) != 10 || s.totalsOf("hidden").Count != 1 {
		t.Errorf("the child of an actor that is not listed must be counted, and not listed: %v", tree)
	}
	if len(tree.Families) != 1 {
		t.Fatalf("families: %v", tree.Families)
	}
	f := tree.Families[0]
	if f.Parent != "top" || f.Totals.Kind != "w" || f.Totals.Count != 100 || f.Totals.Restarts != 1 ||
		f.Totals.Restarting != 1 {
		t.Errorf("the family: %v", f)
	}
}

// spawner spawns so many children, which have none.
type spawner int

func (b spawner) Start(c *kit.Context) {
	for i := range int(b) {
		c.Spawn("reconciler-"+strconv.Itoa(i), func() kit.Actor { return spawner(0) })
	}
}

func (spawner) Receive(*kit.Context, proto.Message) {}

func TestTreeMayBeDescribedWhileActorsComeAndGo(t *testing.T) {
	const children = 2000
	tree := kit.StartTree(actor.NewActorSystem(), nil, nil, "top", func() kit.Actor { return spawner(children) })
	deadline := time.Now().Add(time.Minute)
	until := func(what string, holds func(*messages.SupervisionTree) bool) {
		for !holds(tree.Describe()) {
			if time.Now().After(deadline) {
				t.Fatalf("never %s: %v", what, tree.Describe())
			}
		}
	}
	until("full", func(c *messages.SupervisionTree) bool {
		return len(c.Families) == 1 && c.Families[0].Totals.Count == children
	})
	tree.Stop()
	until("empty", func(c *messages.SupervisionTree) bool { return len(c.Kinds) == 0 })
}

func BenchmarkDescribe100000(b *testing.B) {
	world := sim.New(1)
	tree := kit.StartTree(logbridge.NewActorSystem(hclog.NewNullLogger()), world, nil, "top", func() kit.Actor {
		return spawner(100_000)
	})
	world.Settle()
	b.ReportAllocs()
	for b.Loop() {
		tree.Describe()
	}
}
