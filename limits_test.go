package troupe_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/actorstate/kvstate"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

// startOne runs an on-demand service of one shard on a real server and agent.
func startOne(t *testing.T, system *actor.ActorSystem, config supervisor.ServerConfig, kind troupe.AnyKind) (*supervisor.Server, troupe.Actors) {
	server, err := supervisor.StartServer(system, config)
	if err != nil {
		t.Fatal(err)
	}
	agent, err := supervisor.StartAgent(system, supervisor.AgentConfig{Kinds: troupe.Kinds(kind)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := errors.Join(agent.Stop(context.Background()), server.Stop(context.Background())); err != nil {
			t.Error(err)
		}
	})
	if err := troupe.On(agent).Apply(t.Context(), troupe.Service("notebooks").OnDemand(kind).Shards(1)); err != nil {
		t.Fatal(err)
	}
	return server, troupe.On(server).Actors("notebooks")
}

// sleeper is a notebook that can also be told to hang. It goes on with the rest of its steps when it is released.
func sleeper(hanging chan<- struct{}, release <-chan struct{}) troupe.Kind[*Text] {
	return troupe.Kind[*Text]{Name: "sleeper", HungAfter: 2 * time.Second, New: func(state *troupe.State[*Text]) actor.Actor {
		inner := &notebook{state: state, counts: &counts{}}
		return actor.ReceiveFunc(func(c actor.Context) {
			if message, ok := c.Message().(*Text); ok && strings.HasPrefix(message.Value, "hang") {
				hanging <- struct{}{}
				<-release
			}
			inner.Receive(c)
		})
	}}
}

func TestAHungActorIsAbandonedAndStoresNothing(t *testing.T) {
	t.Parallel()
	hanging, release := make(chan struct{}), make(chan struct{})
	system := actor.NewActorSystem()
	server, actors := startOne(t, system, supervisor.ServerConfig{}, sleeper(hanging, release))
	d := &desk{t: t, actors: actors}
	d.expect("ada", "write a; read", "a")
	hung := make(chan error)
	go func() {
		_, err := d.request("ada", "hang; write x; read")
		hung <- err
	}()
	<-hanging
	d.expect("alan", "write b; read", "b")
	d.expect("ada", "write c; read", "ac")
	err := <-hung
	if troupe.MayHaveTakenEffect(err) || errors.Is(err, troupe.ErrNotDelivered) || !strings.Contains(err.Error(), "hung") {
		t.Errorf("the call that hung gives %v", err)
	}
	close(release)
	d.expect("ada", "write d; read", "acd")

	lines := make(chan string, 1000)
	reader := actor.PropsFromFunc(func(c actor.Context) {
		switch message := c.Message().(type) {
		case *actor.Started:
			c.Request(server.Gateway(), &messages.LogsRequest{Name: "notebooks"})
		case *messages.LogsResponse:
			lines <- message.String()
		case *messages.EndOfStream, *messages.Failure:
			close(lines)
		}
	})
	system.Root.Spawn(reader)
	var logs string
	for line := range lines {
		logs += line
	}
	if !strings.Contains(logs, "is abandoned") || !strings.Contains(logs, "limits_test.go") {
		t.Errorf("the logs lack its stack: %s", logs)
	}
}

func TestAFullStoreLetsStateOnlyShrink(t *testing.T) {
	t.Parallel()
	store := kvstate.New(kvstate.NewMemoryKV(1 << 20))
	_, actors := startOne(t, actor.NewActorSystem(), supervisor.ServerConfig{ActorState: store}, sleeper(nil, nil))
	d := &desk{t: t, actors: actors}
	name := "a"
	for ; len(name) < 100; name += "a" {
		if _, err := d.request(name, "fill 50000; node"); err != nil {
			break
		}
	}
	_ = d.expectFailure(name, "write a; read", "quota")
	d.expect(name, "read", "")
	for _, stored := range []string{"a", "aa", "aaa"} {
		d.expect(stored, "erase; read", "")
	}
	d.expect(name, "write a; read", "a")
}

func TestARecordThatIsFullTakesNoMoreButLosesNothing(t *testing.T) {
	d := newDesk(t, 1)
	large := "write/" + strings.Repeat("x", 300_000)
	d.expect("ada", "remind a 1h "+large+"; remind b 1h "+large+"; write a; read", "a")
	_ = d.expectFailure("ada", "write b; remind c 1h "+large+"; read", "2 reminders")
	d.expect("ada", "cancel a; read", "a")
	d.expect("ada", "write c; remind c 1h "+large+"; read", "ac")
}

func TestCallsPastTheLimitAreRefusedAtOnce(t *testing.T) {
	d := newDesk(t, 1)
	d.expect("ada", "read", "")
	d.StoreDown()
	var failures []string
	steps := "skip " + strings.Repeat("x", 1<<20-200)
	for range 257 {
		submit(d.Member(0).Courier(), "ada", steps, &failures)
	}
	d.Advance(time.Millisecond)
	if len(failures) != 1 || !strings.Contains(failures[0], "256 calls under way") {
		t.Errorf("the failures are %v", failures)
	}
}

// The replies come to more than a connection can queue.
func TestLargeRepliesWaitForTheirReader(t *testing.T) {
	kind := troupe.Stateless{Name: "printer", New: func(*troupe.Self) actor.Actor {
		return actor.ReceiveFunc(func(c actor.Context) {
			if _, ok := c.Message().(*Text); ok {
				c.Respond(text(strings.Repeat("x", 1_000_000)))
			}
		})
	}}
	d := newDesk(t, 1, kind)
	d.apply(troupe.Service("printer").Run(kind))
	d.actors = d.cluster.Actors("printer")
	for range 100 {
		d.Go(func() {
			if page, err := d.request("", "print"); len(page) != 1_000_000 {
				t.Errorf("a reply has %d bytes, and the error %v", len(page), err)
			}
		})
	}
	d.Join()
}

func TestCallsThatWereGivenUpDoNotPileUpAtASlowActor(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	defer close(release)
	kind := troupe.Stateless{Name: "slow", HungAfter: time.Hour, New: func(*troupe.Self) actor.Actor {
		return actor.ReceiveFunc(func(c actor.Context) {
			if message, ok := c.Message().(*Text); ok && message.Value != "" {
				<-release
			}
		})
	}}
	_, actors := startOne(t, actor.NewActorSystem(), supervisor.ServerConfig{}, kind)
	if err := troupe.Send(t.Context(), actors, "ada", text("")); err != nil {
		t.Fatal(err)
	}
	large := text(strings.Repeat("x", 1_000_000))
	for i := range 300 {
		// Once the actor has enough, there is more and more time to hear so.
		timeout := time.Duration(1+2*max(i-64, 0)) * time.Millisecond
		err := troupe.Send(t.Context(), actors, "ada", large, troupe.Timeout(timeout))
		if errors.Is(err, troupe.ErrNotDelivered) && strings.Contains(err.Error(), "too many messages waiting") {
			return
		}
	}
	t.Error("the actor's node has taken 300 MB")
}
