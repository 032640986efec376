package troupe_test

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/messages"
)

// answer is how a request has ended, once it has.
type answer struct {
	over    bool
	reply   string
	failure *messages.Failure
}

func (a *answer) inDoubt() bool {
	return a.failure.GetCode() == messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN
}

// ask makes a request of a notebook, and lets no time pass.
func ask(from troupe.Node, name, steps string, timeout time.Duration) *answer {
	payload, _ := named.Pack(text(steps))
	target := named.Target{Namespace: messages.DefaultNamespace, Service: "notebooks", Name: name}
	call := named.Call{Target: target, Message: payload, WantsReply: true, Timeout: timeout}
	got := &answer{}
	from.Courier().Submit(call, func(result named.Result) {
		reply, _ := named.Unpack(result.Reply, "the test")
		replyText, _ := reply.(*Text)
		*got = answer{true, replyText.GetValue(), result.Failure}
	})
	return got
}

func (d *desk) ask(name, steps string) *answer { return ask(d.Member(0), name, steps, time.Minute) }

func TestALateReplyShowsNoChangeThatIsUndone(t *testing.T) {
	d := newDesk(t, 1)
	d.expect("ada", "write a; read", "a")
	undone := d.ask("ada", "wait")
	d.ask("ada", "write x; answer; refuse")
	unchanged := d.ask("ada", "wait")
	d.ask("ada", "answer; refuse")
	kept := d.ask("ada", "wait")
	d.ask("ada", "write b; answer")
	d.ask("ada", "write y; refuse")
	d.Advance(time.Second)
	if !undone.inDoubt() || unchanged.reply != "a" || kept.reply != "ab" {
		t.Errorf("the answers are %+v, %+v and %+v", undone, unchanged, kept)
	}
}

// An actor goes on to its next message before it is known whether the last fits in its record.
func TestAnActorThatIsReplacedGivesNoReply(t *testing.T) {
	for seed := range uint64(2) {
		d := newDesk(t, seed+1)
		large := "write/" + strings.Repeat("x", 250_000)
		d.expect("ada", "remind a 1h "+large+"; remind b 1h "+large+"; write a; read", "a")
		tooLarge := d.ask("ada", "fill 250000; read")
		next := d.ask("ada", "wait; answer")
		d.Advance(time.Second)
		if tooLarge.failure == nil || next.reply != "a" {
			t.Errorf("seed %d: the reply is %.10q, after the failure %v", seed+1, next.reply, tooLarge.failure)
		}
	}
}

func TestAReminderThatIsCancelledAsItFallsDueIsNotHandled(t *testing.T) {
	d := newDesk(t, 1)
	d.expect("ada", "remind a 1s cancel/b; remind b 1s panic; remind c 1s write/c; read", "")
	waiting := d.ask("ada", "wait")
	d.Advance(2 * time.Second)
	d.expect("ada", "answer; read", "c")
	d.Advance(time.Second)
	if waiting.reply != "c" || d.started != 1 {
		t.Errorf("the actor was started %d times, and a request that waited has %+v", d.started, waiting)
	}
}

func TestAJobEndsThoughItsNextMessageFails(t *testing.T) {
	for seed := range uint64(2) {
		d := newDesk(t, seed+1)
		d.apply(troupe.Job("task").Run(d.kind))
		d.actors = d.cluster.Actors("task")
		large := "write/" + strings.Repeat("x", 250_000)
		d.expect("", "remind x 1h "+large+"; remind y 1h "+large+"; remind a 1s done; remind b 1s fill/250000; read", "")
		if err := d.cluster.Wait(d.Timeout(time.Minute), "task"); err != nil {
			t.Errorf("seed %d: %v", seed+1, err)
		}
	}
}

func TestARequestThatWaitsHoldsUpNoOtherAfterAnOutage(t *testing.T) {
	d := newDesk(t, 1)
	d.expect("ada", "write a; read", "a")
	waiting := d.ask("ada", "wait")
	d.Advance(time.Second)
	d.StoreDown()
	d.ask("ada", "write b; read")
	d.Advance(5 * time.Second)
	d.ask("ada", "write c; read")
	d.ask("ada", "write d; read")
	d.Advance(time.Second)
	d.StoreUp()
	d.expect("ada", "write e; answer; read", "abcde")
	d.Advance(time.Second)
	if waiting.reply != "abcde" {
		t.Errorf("the request that waited has %+v", waiting)
	}
}

// A refusal is lost with its connection, and the next message changes the state so that a second try would pass.
func TestARepeatTakesNoEffectAfterALaterMessage(t *testing.T) {
	for name, ids := range map[string][2]string{"none": {}, "first": {"a", ""}, "second": {"", "b"}} {
		t.Run("with an ID: "+name, func(t *testing.T) {
			d := newDesk(t, 1)
			overtaken := 0
			for i := range 30 {
				identity := strconv.Itoa(i)
				d.expect(identity, "read", "")
				for at, steps := range []string{"need b; write a; read", "write b; read"} {
					d.Go(func() {
						d.Advance(time.Duration(at) * 100 * time.Microsecond)
						_, err := d.request(identity, steps, troupe.RequestID(ids[at]))
						if errors.Is(err, troupe.ErrNotDelivered) {
							overtaken++
						}
					})
				}
				d.Advance(time.Duration(1+i%6) * time.Millisecond)
				d.DropConnections()
				d.Join()
				d.expect(identity, "read", "b")
			}
			if overtaken == 0 {
				t.Error("no refusal was lost, so this has shown nothing")
			}
		})
	}
}

func TestAReplyToAPIDIsTheStateAsItWasThen(t *testing.T) {
	var got string
	kind := troupe.Kind[*Text]{Name: "mirror", New: func(state *troupe.State[*Text]) actor.Actor {
		return actor.ReceiveFunc(func(c actor.Context) {
			switch message := c.Message().(type) {
			case *actor.Started:
				c.Request(c.Self(), "first")
				c.Send(c.Self(), "second")
			case string:
				state.Value.Value = message
				if c.Sender() != nil {
					c.Respond(state.Value)
				}
			case *Text:
				got = message.Value
			}
		})
	}}
	d := newDesk(t, 1, kind)
	d.apply(troupe.Service("mirror").Run(kind))
	d.Advance(time.Second)
	if got != "first" {
		t.Errorf("the reply is %q", got)
	}
}
