package troupetest_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/troupetest"
)

var _ troupe.Node = (*troupetest.Member)(nil)

type Text = wrapperspb.StringValue

// fixture is a cluster with an on-demand service named s.
type fixture struct {
	*troupetest.Cluster
	t *testing.T
}

func start(t *testing.T, config troupetest.Config, kind troupe.AnyKind) fixture {
	t.Helper()
	config.Kinds = troupe.Kinds(kind)
	f := fixture{troupetest.Start(t, config), t}
	f.deploy(troupe.Service("s").OnDemand(kind).Shards(6))
	return f
}

func (f fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f fixture) deploy(service troupe.Declaration) {
	f.t.Helper()
	f.must(troupe.On(f.Member(0)).Apply(f.t.Context(), service))
	f.must(troupe.On(f.Member(0)).Wait(f.t.Context(), "s"))
}

func (f fixture) add(through *troupetest.Member, timeout time.Duration, number int64) (int64, error) {
	total, err := troupe.Request[*Number](f.Timeout(timeout), troupe.On(through).Actors("s"), "a", &Number{Value: number})
	return total.GetValue(), err
}

func (f fixture) totalIs(through *troupetest.Member, want int64) {
	f.t.Helper()
	total, err := f.add(through, time.Minute, 0)
	if err != nil || total != want {
		f.t.Fatalf("the total is %d, with the error %v, and should be %d", total, err, want)
	}
}

// locator is a kind whose actors reply with their node and their version.
func locator(version string) troupe.Stateless {
	return troupe.Stateless{Name: "locator", Version: version, New: func(self *troupe.Self) actor.Actor {
		return actor.ReceiveFunc(func(c actor.Context) {
			if _, ok := c.Message().(*Text); ok {
				c.Respond(&Text{Value: self.Task().Node + " " + version})
			}
		})
	}}
}

// answers returns the distinct replies of many locators.
func (f fixture) answers(through *troupetest.Member) map[string]bool {
	f.t.Helper()
	answers := map[string]bool{}
	for i := range 50 {
		reply, err := troupe.Request[*Text](f.t.Context(), troupe.On(through).Actors("s"), fmt.Sprint(i), &Text{})
		f.must(err)
		answers[reply.Value] = true
	}
	return answers
}

func (f fixture) answersAre(through *troupetest.Member, want string) {
	f.t.Helper()
	if got := strings.ReplaceAll(fmt.Sprint(f.answers(through)), ":true", ""); got != "map["+want+"]" {
		f.t.Errorf("the actors answer %s, and should answer %s", got, want)
	}
}

// storm returns the trace of clients that call through every member under faults, and what they saw.
func storm(t *testing.T, seed uint64) string {
	f := start(t, troupetest.Config{Members: 4, Seed: seed}, counter)
	defer f.Close()
	var seen strings.Builder
	for _, member := range f.Members() {
		f.Go(func() {
			for range 20 {
				total, err := f.add(member, 2*time.Second, f.Rand().Int64N(10))
				fmt.Fprintln(&seen, f.Now(), total, err)
				f.Advance(time.Second)
			}
		})
	}
	f.InjectFaults(40 * time.Second)
	f.Join()
	return fmt.Sprintf("%x\n%s", f.Trace(), &seen)
}

func TestTheSameSeedGivesTheSameRun(t *testing.T) {
	t.Parallel()
	last := ""
	for seed := range uint64(3) {
		first, second := storm(t, seed+1), storm(t, seed+1)
		if first != second {
			t.Errorf("seed %d gave two runs:\n%s\n%s", seed+1, first, second)
		}
		if first == last {
			t.Errorf("seed %d gave the run of the one before", seed+1)
		}
		last = first
	}
}

func TestStateOutlivesACrashOfEveryMember(t *testing.T) {
	t.Parallel()
	f := start(t, troupetest.Config{}, counter)
	_, err := f.add(f.Member(0), time.Second, 5)
	f.must(err)
	for _, member := range f.Members() {
		member.Crash()
	}
	if _, err := f.add(f.Member(0), time.Second, 1); !errors.Is(err, troupe.ErrNotDelivered) {
		t.Errorf("a call through a member that is down ends with %v", err)
	}
	f.Heal()
	f.totalIs(f.Member(1), 5)
}

func TestTheOthersCarryOnWithoutTheLeader(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(fixture, *troupetest.Member){
		"crash":     func(_ fixture, m *troupetest.Member) { m.Crash() },
		"freeze":    func(_ fixture, m *troupetest.Member) { m.Freeze() },
		"partition": func(f fixture, m *troupetest.Member) { f.Partition(m) },
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, troupetest.Config{Members: 4}, counter)
			lost := f.Leader()
			fault(f, lost)
			if _, err := f.add(lost, 5*time.Second, 0); err == nil {
				t.Error("a call through the lost member has succeeded")
			}
			_, err := f.add(f.Member(3), time.Minute, 2)
			f.must(err)
			if f.Leader() == lost {
				t.Error("the lost member still leads")
			}
			f.Heal()
			f.totalIs(lost, 2)
		})
	}
}

func TestACallThatACrashInterruptsIsInDoubt(t *testing.T) {
	t.Parallel()
	f := start(t, troupetest.Config{}, counter)
	f.SetLatency(time.Second)
	var err error
	f.Go(func() { _, err = f.add(f.Member(0), time.Minute, 1) })
	f.Advance(time.Millisecond)
	f.Member(0).Crash()
	f.Join()
	if !errors.Is(err, troupe.ErrOutcomeUnknown) {
		t.Errorf("it ends with %v", err)
	}
}

func TestACallWaitsForTheStoreUntilItsDeadline(t *testing.T) {
	t.Parallel()
	f := start(t, troupetest.Config{Members: 1}, counter)
	f.StoreDown()
	began := f.Now()
	_, err := f.add(f.Member(0), 7*time.Second, 0)
	if took := f.Now().Sub(began); !errors.Is(err, context.DeadlineExceeded) || took.Round(time.Second) != 7*time.Second {
		t.Errorf("after %v it ends with %v", took, err)
	}
	f.StoreUp()
	f.totalIs(f.Member(0), 0)
}

func TestCallsCountOnceThroughLostConnections(t *testing.T) {
	t.Parallel()
	f := start(t, troupetest.Config{}, counter)
	f.SetLatency(20 * time.Millisecond)
	for _, member := range f.Members() {
		f.Go(func() {
			for range 10 {
				_, err := f.add(member, time.Minute, 1)
				f.must(err)
			}
		})
	}
	for range 5 {
		f.Advance(200 * time.Millisecond)
		f.DropConnections()
	}
	f.Join()
	f.totalIs(f.Member(0), 30)
}

func TestAdvancingTheClockFiresAReminder(t *testing.T) {
	t.Parallel()
	var rangAt []time.Time
	alarm := troupe.Kind[*Number]{Name: "alarm", New: func(state *troupe.State[*Number]) actor.Actor {
		return actor.ReceiveFunc(func(c actor.Context) {
			switch c.Message().(type) {
			case *Number:
				state.Remind("ring", 10*time.Minute, &Text{})
			case *Text:
				rangAt = append(rangAt, state.Now())
			}
		})
	}}
	f := start(t, troupetest.Config{Members: 1}, alarm)
	began := f.Now()
	f.must(troupe.Send(t.Context(), troupe.On(f.Member(0)).Actors("s"), "a", &Number{}))
	f.Advance(11 * time.Minute)
	if len(rangAt) != 1 || rangAt[0].Sub(began).Truncate(time.Minute) != 10*time.Minute {
		t.Errorf("it was set at %v, and rang at %v", began, rangAt)
	}
}

func TestAReleaseIsRolledOutByDrainsAndRestarts(t *testing.T) {
	t.Parallel()
	f := start(t, troupetest.Config{Members: 2}, locator("1"))
	f.answersAre(f.Member(0), "member-0 1 member-1 1")
	f.must(f.Member(1).Drain(t.Context()))
	f.answersAre(f.Member(1), "member-0 1")
	f.Member(1).RestartWith(troupe.Kinds(locator("2")))
	f.must(f.Member(1).Resume(t.Context()))
	f.deploy(troupe.Service("s").OnDemand(locator("2")).Shards(6))
	f.answersAre(f.Member(0), "member-1 2")
}

func TestPlainActorsAndTheirChildrenRunOnTheSeed(t *testing.T) {
	t.Parallel()
	// Without the one thread, the race detector would object to this.
	children := 0
	child := actor.PropsFromFunc(func(c actor.Context) {
		if _, started := c.Message().(*actor.Started); started {
			children++
			c.Send(c.Parent(), &messages.ActorDone{})
		}
	})
	worker := troupe.Plain{Name: "worker", Props: actor.PropsFromFunc(func(c actor.Context) {
		switch c.Message().(type) {
		case *messages.ActorStart:
			c.Spawn(child)
		case *messages.ActorDone:
			c.Forward(c.Parent())
		}
	})}
	f := fixture{troupetest.Start(t, troupetest.Config{Kinds: troupe.Kinds(worker)}), t}
	f.deploy(troupe.Job("s").Run(worker).Each("a", "b", "c"))
	if children != 3 {
		t.Errorf("%d children have run", children)
	}
}

func TestAWaitThatCannotEndSaysWhy(t *testing.T) {
	t.Parallel()
	f := start(t, troupetest.Config{}, counter)
	cluster := troupe.On(f.Member(0))
	f.must(cluster.Apply(t.Context(), troupe.Service("lost").Run(locator("1"))))
	err := cluster.Wait(f.Timeout(10*time.Second), "lost")
	if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "locator") {
		t.Errorf("it ends with %v", err)
	}
}

// failingVariable names the way in which TestFailingOnPurpose is to fail.
const failingVariable = "TROUPETEST_FAIL"

func TestFailingOnPurpose(t *testing.T) {
	switch os.Getenv(failingVariable) {
	case "seed":
		troupetest.Search(t, 5, troupetest.Config{}, func(t *testing.T, c *troupetest.Cluster) {
			c.Go(func() {
				for {
					c.Advance(time.Second)
				}
			})
			c.Go(func() {
				if c.Seed() == 3 {
					c.Member(1).Crash()
					t.Fatalf("trace %x", c.Trace())
				}
			})
			c.Advance(time.Second)
		})
	case "blocking":
		blocker := troupe.Stateless{Name: "blocker"}
		var f fixture
		blocker.New = func(*troupe.Self) actor.Actor {
			return actor.ReceiveFunc(func(actor.Context) { f.Advance(time.Second) })
		}
		f = start(t, troupetest.Config{}, blocker)
		f.totalIs(f.Member(0), 0)
	default:
		t.Skip("other tests run it in a process of its own")
	}
}

func fail(t *testing.T, pattern string, variables ...string) string {
	run := exec.CommandContext(t.Context(), os.Args[0], "-test.run", pattern)
	run.Env = append(append(os.Environ(), "TROUPE_SEED=", "TROUPE_TRACE="), variables...)
	output, err := run.CombinedOutput()
	if err == nil {
		t.Fatalf("the test has passed: %s", output)
	}
	return string(output)
}

func TestAFailingTestSaysHowToReplayIt(t *testing.T) {
	t.Parallel()
	first := fail(t, "FailingOnPurpose", failingVariable+"=seed")
	replay := regexp.MustCompile(`(?s)(trace \w+).*member-1 crashes.*(TROUPE_SEED=3) go test -run '(.*?)'`).
		FindStringSubmatch(first)
	if replay == nil {
		t.Fatalf("it prints: %s", first)
	}
	second := fail(t, replay[3], failingVariable+"=seed", replay[2], "TROUPE_TRACE=1")
	if !strings.Contains(second, replay[1]) || !strings.Contains(second, "Welcome") {
		t.Errorf("the replay lacks %s or the messages: %s", replay[1], second)
	}
}

func TestAnActorThatBlocksOnTheClusterFailsTheTest(t *testing.T) {
	t.Parallel()
	if output := fail(t, "FailingOnPurpose", failingVariable+"=blocking"); !strings.Contains(output, "use troupe.Ask") {
		t.Errorf("it prints: %s", output)
	}
}

func TestTheManualShowsTheExample(t *testing.T) {
	manual, err := os.ReadFile("../docs/testing-actors.md")
	example, exampleErr := os.ReadFile("example_test.go")
	if err := errors.Join(err, exampleErr); err != nil {
		t.Fatal(err)
	}
	_, code, _ := strings.Cut(string(example), "\n)\n\n")
	if code == "" || !strings.Contains(string(manual), "```go\n"+code+"```") {
		t.Error("docs/testing-actors.md does not show example_test.go as it is")
	}
}
