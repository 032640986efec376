package shards

import (
	"bytes"
	"fmt"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// fenced is an activation's count of deliveries once the host has given it up.
const fenced = -1

// activation is the Proto.Actor actor that runs a user's actor. It implements [named.Activation].
type activation struct {
	host     *Host
	shard    *shard
	identity string
	// These are the host's. hasDelivered is set once a turn of it has had a delivery.
	pid                      *actor.PID
	entity                   *entity
	hasDelivered, hasStopped bool
	// remindersApplied counts the turns that the host has applied and that set or cancelled reminders.
	remindersApplied uint64
	// begun counts the deliveries that it has begun and whose turns the host has not applied, or is fenced.
	begun atomic.Int32
	// continuations counts those that wait for a future.
	continuations atomic.Int32

	// The rest is the activation's own. saved is the state as of its last turn, or nil if that is empty.
	actor actor.Actor
	state named.State
	saved *plumbing.Payload
	turn  *turn
	// reminders has those that it has set or cancelled, until it learns that the host knows.
	reminders *reminderChanges
	// broken is set once it has had a turn that the host cannot apply.
	broken bool
}

// spareTurns has those that a host has applied, and cleared.
var spareTurns = sync.Pool{New: func() any { return &turn{} }}

// barrier asks an activation for a turn that does nothing.
type barrier struct{}

func (barrier) IgnoreDeadLetterLogging() {}

// spawner starts activations. They share their Props, which are large.
type spawner struct {
	actor.SpawnerContext
	props *actor.Props
	// next is the one that is being spawned.
	next *activation
}

func (s *spawner) init(runtime kit.Runtime) {
	var shared actor.Dispatcher = runtime
	if !kit.IsSimulated(runtime) {
		shared = &dispatcher{Dispatcher: runtime}
	}
	s.props = actor.PropsFromProducer(func() actor.Actor { return s.next }, actor.WithDispatcher(shared),
		actor.WithMailbox(func() actor.Mailbox { return &mailbox{} }))
	kit.DispatchInSimulation(runtime, s.props)
}

// Self is asked for the parent.
func (s *spawner) Self() *actor.PID { return s.next.shard.parent }

func (s *spawner) spawn(a *activation) {
	s.next = a
	a.shard.parentUsers.Add(1)
	id := a.host.prefix + "." + strconv.FormatUint(a.host.lastActivation.Add(1), 36)
	a.pid, _ = actor.DefaultSpawner(a.host.System, id, s.props, s) // it fails only for an ID that is taken
}

// beginDelivery reports false if the activation is fenced.
func (a *activation) beginDelivery() bool { return a.addBegun(1) }

func (a *activation) addBegun(change int32) bool {
	for {
		begun := a.begun.Load()
		if begun == fenced || a.begun.CompareAndSwap(begun, begun+change) {
			return begun != fenced
		}
	}
}

func (a *activation) fence() (begun int) { return int(a.begun.Swap(fenced)) }

// Receive implements actor.Actor.
func (a *activation) Receive(c actor.Context) {
	switch received := c.Message().(type) {
	case *actor.Started:
		a.run(&turn{starts: true}, func() { a.start(c) })
	case *parcel:
		if !a.broken && a.beginDelivery() {
			t := spareTurns.Get().(*turn)
			t.delivery = received.delivery
			a.run(t, func() { a.open(c, received) })
		}
	case barrier:
		a.run(&turn{barrier: true}, func() {})
	case *actor.Stopping, *actor.Stopped:
		a.run(&turn{stops: true}, func() {})
		a.broken = true
		a.attempt(&turn{}, func() { a.give(&context{Context: c, message: received}) })
	default:
		a.run(&turn{}, func() { a.give(&context{Context: c, message: received, sender: c.Sender()}) })
	}
}

func (a *activation) start(c actor.Context) {
	kind := a.shard.kind
	if kind.NewState != nil {
		a.state = kind.NewState(a)
		if failure := a.restore(); failure != nil {
			a.turn.crash = failure
			return
		}
	}
	a.actor = kind.New(a, a.state)
	a.give(&context{Context: c, message: c.Message()})
	if !a.shard.onDemand() {
		a.give(&context{Context: c, message: a.shard.start, sender: c.Parent()})
	}
}

// restore sets the state to what it was after the last turn.
func (a *activation) restore() *messages.Failure {
	state := a.state.Current()
	if want := string(proto.MessageName(state)); a.saved != nil && a.saved.Type != want {
		return named.Invalid("its stored state is a %s, but its kind has a %s", a.saved.Type, want)
	}
	if err := proto.Unmarshal(a.saved.GetValue(), state); err != nil {
		return named.Invalid("its stored state cannot be decoded: %s", clean(err.Error()))
	}
	return nil
}

func (a *activation) open(c actor.Context, sent *parcel) {
	d := sent.delivery
	if a.reminders.outdate(sent) {
		return
	}
	if d.payload == nil {
		_, received, sender := actor.UnwrapEnvelope(d.own)
		a.give(&context{Context: c, message: received, sender: sender})
		return
	}
	received, failure := named.Unpack(d.payload, a.host.reader)
	if failure != nil {
		a.Fail(failure)
		return
	}
	a.give(&context{Context: c, message: received, delivery: d})
}

func (a *activation) give(c *context) {
	if a.actor != nil {
		c.activation = a
		a.actor.Receive(c)
	}
}

// run makes a turn of some work, and tells the host if that concerns it.
func (a *activation) run(t *turn, work func()) {
	if a.broken || a.begun.Load() == fenced {
		return
	}
	t.from = a
	a.attempt(t, func() {
		work()
		if t.crash == nil && !t.barrier && !t.stops {
			a.conclude(t)
		}
	})
	a.broken = t.crash != nil
	if t.matters() {
		a.host.inbox.Put(event{turn: t})
	}
}

func (a *activation) attempt(t *turn, work func()) {
	a.turn = t
	defer func() {
		a.turn = nil
		if reason := recover(); reason != nil {
			t.panicked = true
			t.crash = named.Invalid("the actor panicked: %s", clean(fmt.Sprint(reason)))
			text := fmt.Sprintf("the actor %q panicked: %v\n\n%s", a.Identity(), reason, debug.Stack())
			a.host.System.Root.Send(a.shard.driver, &messages.ActorOutput{Text: text, Error: true})
		}
	}()
	work()
}

// conclude finds what a turn has changed in the state, or undoes that if the turn has failed.
func (a *activation) conclude(t *turn) {
	if a.state == nil {
		return
	}
	if t.failure == nil {
		t.failure = a.save(t)
	}
	if t.failure == nil {
		a.noteReminders(t)
		return
	}
	value, err := a.encode()
	t.undone = err != nil || !bytes.Equal(value, a.saved.GetValue()) || t.changes()
	t.reminders, t.sends = nil, nil
	if t.delivery == nil || t.undone && len(t.lateReplies)+len(t.localReplies) > 0 {
		// Whoever it has replied to would be told of a change that is undone.
		t.crash = t.failure
	} else {
		t.crash = a.restore()
	}
}

func (a *activation) encode() ([]byte, error) {
	return proto.MarshalOptions{Deterministic: true}.Marshal(a.state.Current())
}

func (a *activation) save(t *turn) *messages.Failure {
	value, err := a.encode()
	switch {
	case err != nil:
		return named.Invalid("the actor's state cannot be encoded: %s", clean(err.Error()))
	case bytes.Equal(value, a.saved.GetValue()):
		return nil
	case len(value) > named.MaxStateBytes:
		const format = "the actor's state would have %d bytes, and the limit is %s"
		return messages.Failf(noRoom, format, len(value), units.Bytes(named.MaxStateBytes))
	}
	a.saved = nil
	if len(value) > 0 {
		a.saved = &plumbing.Payload{Type: string(proto.MessageName(a.state.Current())), Value: value}
	}
	t.changed, t.state = true, a.saved
	return nil
}

// clean makes users' text fit for a failure.
func clean(text string) string {
	const maxBytes = 1024
	return units.Truncate(strings.ToValidUTF8(text, "\uFFFD"), maxBytes)
}

func (a *activation) Identity() string           { return a.shard.nameOf(a.identity) }
func (a *activation) Task() *messages.ActorStart { return a.shard.start }
func (a *activation) Now() time.Time             { return a.host.Runtime.Now() }

func (a *activation) Courier() named.Courier {
	if kit.IsSimulated(a.host.Runtime) {
		return simulatedCourier{a.host.Courier}
	}
	return a.host.Courier
}

func (a *activation) Print(text string) {
	a.host.System.Root.Send(a.shard.driver, &messages.ActorOutput{Text: text})
}

// inTurn returns the turn in hand. It catches some uses from another goroutine, and the race detector the rest.
func (a *activation) inTurn() *turn {
	if a.turn == nil {
		panic("troupe: an actor's context and state may be used only while it handles a message")
	}
	return a.turn
}

func (a *activation) Fail(failure *messages.Failure) {
	if t := a.inTurn(); t.failure == nil {
		t.failure = failure
	}
}

func (a *activation) SetReminder(reminder *plumbing.Reminder) {
	t := a.inTurn()
	t.reminders = append(t.reminders, reminder)
}

func (a *activation) Send(to named.Target, sent *plumbing.Payload) {
	t := a.inTurn()
	entry := &plumbing.OutboxEntry{Namespace: to.Namespace, Service: to.Service, Name: to.Name, Message: sent}
	t.sends = append(t.sends, entry)
}
