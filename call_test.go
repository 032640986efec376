package troupe_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/messages"
)

func TestEachIdentityHasItsOwnState(t *testing.T) {
	d := newDesk(t, 1)
	for _, name := range []string{"ada", "Ada", "a/b", "é\x00", strings.Repeat("n", 512)} {
		d.expect(name, "write a; read", "a")
		d.expect(name, "write b; read", "ab")
	}
	_ = d.expectFailure("", "read", "not empty")
	_ = d.expectFailure(strings.Repeat("n", 513), "read", "the limit is 512")
	_ = d.expectFailure("\xff", "read", "UTF-8")
}

func TestARequestWithAnIDIsHandledOnce(t *testing.T) {
	d := newDesk(t, 1)
	d.expect("ada", "write a; read", "a", troupe.RequestID("first"))
	d.expect("ada", "write b; read", "ab")
	d.Advance(50 * time.Minute)
	d.actors = troupe.On(d.Member(1)).Actors("notebooks")
	d.expect("ada", "write a; read", "a", troupe.RequestID("first"))
	d.expect("ada", "read", "ab")
}

func TestAFailedMessageChangesNothing(t *testing.T) {
	d := newDesk(t, 1)
	d.expect("ada", "write a; read", "a")
	const changes = "write b; send alan write/b; remind later 1s write/c;"
	if err := d.expectFailure("ada", changes+"refuse", "not today"); !errors.Is(err, troupe.ErrRefused) {
		t.Errorf("%v is no refusal", err)
	}
	for steps, want := range map[string]string{
		"read; panic":             "panicked: out of ink",
		"fill 300000; read":       "the limit is 256 KiB",
		"every often 1ms write/c": "at least 100ms",
	} {
		_ = d.expectFailure("ada", changes+steps, want)
	}
	d.Advance(time.Minute)
	d.expect("ada", "read", "a")
	d.expect("alan", "read", "")
}

func TestAnErrorNamesWhatIsWrongWithTheCall(t *testing.T) {
	d := newDesk(t, 1)
	_ = d.expectFailure("ada", "write "+strings.Repeat("x", 1<<20), "the limit of a message is 1 MiB")

	_, err := troupe.Request[*emptypb.Empty](t.Context(), d.actors, "ada", text("write a; read"))
	if !troupe.MayHaveTakenEffect(err) || !strings.Contains(err.Error(), "and not a *emptypb.Empty") {
		t.Errorf("a reply of another type gives %v", err)
	}
	_, err = troupe.Request[*Text](d.Timeout(time.Second), d.actors, "ada", text("write b"))
	if !errors.Is(err, troupe.ErrOutcomeUnknown) || !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a request without a reply gives %v", err)
	}
	d.expect("ada", "read", "ab")

	d.actors = d.cluster.Actors("missing")
	_ = d.expectFailure("ada", "read", "missing")
	d.apply(troupe.Service("missing").OnDemand(d.kind).Shards(1))
	d.expect("ada", "read", "")
}

func TestAnActorThatBlocksOnACallDoesNotHangItsTest(t *testing.T) {
	t.Parallel()
	blocker := troupe.Stateless{Name: "blocker", New: func(self *troupe.Self) actor.Actor {
		return actor.ReceiveFunc(func(c actor.Context) {
			if message, ok := c.Message().(*Text); ok {
				_ = troupe.Send(t.Context(), self.Actors("notebooks"), "ada", message)
			}
		})
	}}
	d := newDesk(t, 1, blocker)
	d.apply(troupe.Service("blockers").OnDemand(blocker).Shards(1))
	err := troupe.Send(t.Context(), d.cluster.Actors("blockers"), "alan", text("write a"))
	if err == nil || !strings.Contains(err.Error(), "use troupe.Ask") {
		t.Errorf("the call gives %v", err)
	}
	d.expect("ada", "read", "")
}

func TestAReplyMayComeFromALaterMessage(t *testing.T) {
	d := newDesk(t, 1)
	d.expect("alan", "write b; read", "b")
	d.expect("ada", "write a; copy alan", "ab")
	d.Go(func() { d.expect("ada", "wait", "abc") })
	d.Advance(2 * idleAfter)
	if err := troupe.Send(t.Context(), d.actors, "ada", text("write c; answer")); err != nil {
		t.Fatal(err)
	}
	d.Join()
}

func TestCallsWaitForAStoreThatIsDownAndSayWhy(t *testing.T) {
	d := newDesk(t, 1)
	d.expect("ada", "write a; read", "a")
	d.StoreDown()
	_, err := d.request("ada", "write b; read", troupe.Timeout(5*time.Second))
	if !errors.Is(err, troupe.ErrOutcomeUnknown) || !strings.Contains(err.Error(), "store of actors' state") {
		t.Errorf("the first call gives %v", err)
	}
	if err := d.expectFailure("ada", "write c; read", "store of actors' state"); !errors.Is(err, troupe.ErrNotDelivered) {
		t.Errorf("a later call gives %v", err)
	}
	d.Go(func() { d.expect("ada", "write d; read", "abd") })
	d.Advance(5 * time.Second)
	d.StoreUp()
	d.Join()
}

// A notebook is sent words without a wait for its answers, while its shard moves in each way.
func TestASendersMessagesKeepTheirOrder(t *testing.T) {
	for seed := range uint64(9) {
		d := newDesk(t, seed+1)
		name, owner := d.elsewhere()
		var want strings.Builder
		sender := d.Member(0).Courier()
		var failures []string
		d.Go(func() {
			for i := range 300 {
				word := fmt.Sprint(i, ",")
				want.WriteString(word)
				submit(sender, name, "write "+word, &failures)
				d.Advance(time.Duration(d.Rand().IntN(4)) * time.Millisecond)
			}
		})
		d.Advance(100 * time.Millisecond)
		switch seed % 3 {
		case 0:
			owner.Crash()
		case 1:
			d.DropConnections()
		default:
			if err := owner.Drain(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
		d.Join()
		d.expect(name, "read", want.String())
		if len(failures) > 0 {
			t.Errorf("seed %d: %v", seed+1, failures)
		}
	}
}

// echo answers with its identity and the message, and counts those.
func echo(got map[string]int) func(*troupe.Self) actor.Actor {
	return func(self *troupe.Self) actor.Actor {
		return actor.ReceiveFunc(func(c actor.Context) {
			if message, ok := c.Message().(*Text); ok {
				got[message.Value]++
				c.Respond(text(self.Identity() + " " + message.Value))
			}
		})
	}
}

func TestAnActorWithoutStateGetsAMessageAtMostOnce(t *testing.T) {
	got := map[string]int{}
	kind := troupe.Stateless{Name: "echo", New: echo(got)}
	d := newDesk(t, 1, kind)
	d.apply(troupe.Service("echoes").OnDemand(kind).Shards(6))
	d.actors = d.cluster.Actors("echoes")
	results := map[string]error{}
	for client := range 8 {
		d.Go(func() {
			for i := range 300 {
				message := fmt.Sprint(client, "-", i)
				_, results[message] = d.request(fmt.Sprint(i), message)
			}
		})
	}
	for range 20 {
		d.Advance(100 * time.Millisecond)
		d.DropConnections()
	}
	d.Join()
	inDoubt := 0
	for message, err := range results {
		if errors.Is(err, troupe.ErrOutcomeUnknown) {
			inDoubt++
		}
		if got[message] > 1 || err == nil && got[message] == 0 || !troupe.MayHaveTakenEffect(err) && got[message] > 0 {
			t.Errorf("%s was handled %d times, and its error is %v", message, got[message], err)
		}
	}
	if inDoubt == 0 {
		t.Error("no call was in doubt, so this has shown nothing")
	}
}

func TestSlotsItemsAndSingletonsAreCalledByName(t *testing.T) {
	plain := troupe.Plain{Name: "plain", Props: actor.PropsFromProducer(func() actor.Actor {
		var name string
		return actor.ReceiveFunc(func(c actor.Context) {
			switch message := c.Message().(type) {
			case *messages.ActorStart:
				name = fmt.Sprint(message.Item, message.Slot)
			case *Text:
				c.Respond(text(name))
			}
		})
	})}
	d := newDesk(t, 1, plain)
	d.apply(troupe.Service("slots").Run(plain).Replicas(3))
	d.apply(troupe.Service("items").Run(d.kind).Each("acme", "globex"))
	d.apply(troupe.Service("one").Run(d.kind))

	d.actors = d.cluster.Actors("slots")
	d.expect("2", "who", "2")
	_ = d.expectFailure("3", "who", "no task of it is running")
	d.actors = d.cluster.Actors("one")
	d.expect("", "write a; read", "a")
	d.expect("0", "write b; tell items acme write/c; read", "ab")
	_ = d.expectFailure("", "write x; panic", "out of ink")
	d.expect("", "read", "ab")

	d.actors = d.cluster.Actors("items")
	d.expect("acme", "read", "c")
	if err := d.cluster.RemoveItems(t.Context(), "items", "acme"); err != nil {
		t.Fatal(err)
	}
	d.Advance(time.Second)
	if err := d.cluster.AddItems(t.Context(), "items", "initech", "acme"); err != nil {
		t.Fatal(err)
	}
	d.expect("initech", "read", "")
	d.expect("acme", "read", "c")
}

func TestAJobEndsOnceItsStateIsStored(t *testing.T) {
	d := newDesk(t, 1)
	d.apply(troupe.Job("task").Run(d.kind))
	d.actors = d.cluster.Actors("task")
	d.expect("", "done; write a; read", "a")
	if err := d.cluster.Wait(t.Context(), "task"); err != nil {
		t.Fatal(err)
	}
	if err := d.cluster.Remove(t.Context(), "task"); err != nil {
		t.Fatal(err)
	}
	d.Advance(time.Second)
	d.apply(troupe.Service("task").Run(d.kind))
	d.expect("", "read", "a")
}
