package troupe_test

import (
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/troupetest"
)

type Text = wrapperspb.StringValue

func text(value string) *Text { return &Text{Value: value} }

// notebook is an actor whose state is a text. A message is a list of steps with semicolons between, each a verb and its
// arguments. In the arguments, a slash stands for a space.
type notebook struct {
	state  *troupe.State[*Text]
	counts *counts
	// waiting is the sender of a request whose reply has been put off.
	waiting *actor.PID
}

// counts is what the notebooks of one test have done. upsets is how often they may yet call upset.
type counts struct{ started, stopped, upsets int }

func (n *notebook) Receive(c actor.Context) {
	switch message := c.Message().(type) {
	case *actor.Started:
		n.counts.started++
	case *actor.Stopped:
		n.counts.stopped++
	case *Text:
		for step := range strings.SplitSeq(message.Value, ";") {
			n.do(c, strings.Fields(step))
		}
	}
}

func (n *notebook) do(c actor.Context, words []string) {
	state := n.state
	last := text(strings.ReplaceAll(words[len(words)-1], "/", " "))
	switch words[0] {
	case "write":
		state.Value.Value += words[1]
	case "fill":
		size, _ := strconv.Atoi(words[1])
		state.Value = text(strings.Repeat("x", size))
	case "erase":
		state.Value = nil
	case "read":
		c.Respond(state.Value)
	case "node":
		c.Respond(text(state.Task().Node))
	case "refuse":
		c.Respond(errors.New("not today"))
	case "panic":
		panic("out of ink")
	case "stop":
		c.Stop(c.Self())
	case "done":
		c.Send(c.Parent(), &messages.ActorDone{})
	case "wait":
		n.waiting = c.Sender()
	case "answer":
		c.Send(n.waiting, state.Value)
	case "send":
		state.Send(state.Actors("notebooks"), words[1], last)
	case "enter":
		state.Send(state.Actors("notebooks"), "ledger", text("write "+words[1]))
	case "upset":
		if n.counts.upsets > 0 {
			n.counts.upsets--
			upset(c, words[1])
		}
	case "need":
		if !strings.Contains(state.Value.Value, words[1]) {
			c.Respond(errors.New("not yet"))
		}
	case "copy":
		troupe.Ask(c, state.Actors("notebooks"), words[1], text("read"), func(other *Text, _ error) {
			state.Value.Value += other.GetValue()
			c.Respond(state.Value)
		})
	case "tell":
		troupe.Tell(c, state.Actors(words[1]), words[2], last, nil)
	case "remind":
		after, _ := time.ParseDuration(words[2])
		state.Remind(words[1], after, last)
	case "every":
		period, _ := time.ParseDuration(words[2])
		state.RemindEvery(words[1], period, last)
	case "cancel":
		state.CancelReminder(words[1])
	}
}

// upset makes the host or the courier of an actor's node panic, with news of a child that has no PID.
func upset(c actor.Context, victim string) {
	host, _, _ := strings.Cut(c.Sender().Id, "#")
	c.Send(c.ActorSystem().NewLocalPID(path.Join(path.Dir(host), victim)), &actor.Terminated{})
}

// allowingUpsets is a test that the panics from upset do not fail.
type allowingUpsets struct{ *testing.T }

func (t allowingUpsets) Errorf(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !strings.Contains(text, "forgetChild") {
		t.Error(text)
	}
}

const idleAfter = 5 * time.Second

func notebooks(counted *counts) troupe.Kind[*Text] {
	return troupe.Kind[*Text]{
		Name: "notebook", IdleAfter: idleAfter,
		New: func(state *troupe.State[*Text]) actor.Actor { return &notebook{state: state, counts: counted} },
	}
}

// desk is a cluster that has the on-demand service "notebooks", as its first member sees it.
type desk struct {
	*troupetest.Cluster
	counts
	t       *testing.T
	kind    troupe.Kind[*Text]
	cluster *troupe.Cluster
	actors  troupe.Actors
	store   actorstate.Store
}

func newDesk(t *testing.T, seed uint64, more ...troupe.AnyKind) *desk {
	d := &desk{t: t}
	d.kind = notebooks(&d.counts)
	d.Cluster = troupetest.Start(allowingUpsets{t}, troupetest.Config{
		Seed: seed, Kinds: troupe.Kinds(append(more, d.kind)...),
		WrapStore: func(store actorstate.Store) actorstate.Store {
			d.store = store
			return store
		},
	})
	d.cluster = troupe.On(d.Member(0))
	d.apply(troupe.Service("notebooks").OnDemand(d.kind).Shards(6))
	d.actors = d.cluster.Actors("notebooks")
	return d
}

func (d *desk) apply(declaration troupe.Declaration) {
	d.t.Helper()
	if err := d.cluster.Apply(d.t.Context(), declaration); err != nil {
		d.t.Fatal(err)
	}
}

func (d *desk) request(name, steps string, options ...troupe.Option) (string, error) {
	reply, err := troupe.Request[*Text](d.t.Context(), d.actors, name, text(steps), options...)
	return reply.GetValue(), err
}

func (d *desk) expect(name, steps, want string, options ...troupe.Option) {
	d.t.Helper()
	if got, err := d.request(name, steps, options...); got != want || err != nil {
		d.t.Fatalf("%q to %q: got %q and the error %v, want %q", steps, name, got, err, want)
	}
}

// expectFailure returns an error that has some text, and says that the request has taken no effect.
func (d *desk) expectFailure(name, steps, want string) error {
	d.t.Helper()
	_, err := d.request(name, steps)
	if troupe.MayHaveTakenEffect(err) || !strings.Contains(err.Error(), want) {
		d.t.Fatalf("%q to %q: got the error %v, want a sure one with %q", steps, name, err, want)
	}
	return err
}

// elsewhere returns an identity whose actor is not on the first member, and the member that has it.
func (d *desk) elsewhere() (string, *troupetest.Member) {
	for i := range 100 {
		node, _ := d.request(strconv.Itoa(i), "node")
		for _, member := range d.Members()[1:] {
			if member.Name() == node {
				return strconv.Itoa(i), member
			}
		}
	}
	d.t.Fatal("the first member has every actor")
	return "", nil
}

func withID(sender, number int) troupe.Option {
	return troupe.RequestID(fmt.Sprint(sender, "/", number))
}

// storedActors counts the records in the store.
func (d *desk) storedActors() (count int64) {
	services, err := d.store.Services(d.t.Context())
	if err != nil {
		d.t.Fatal(err)
	}
	for _, service := range services {
		count += service.Actors
	}
	return count
}
