// Package rig is the harness in which one or a few actors are tested: a seeded world, a real registrar
// on storage in memory, and probes that stand in for the other actors.
package rig

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/logbridge"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/sim"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/registrar/storage/memory"
)

const plantedPanic = "a planted panic"

// Rig is a tree of actors in a world that moves only when the test moves it. Unless they say
// otherwise, its methods return once the actors have come to rest, with no time having passed.
// A panic that the test did not plant fails it.
type Rig struct {
	*sim.World
	T        testing.TB
	Registry registrar.Client
	// Deliveries counts the messages and callbacks that actors have handled.
	Deliveries int

	tree      *kit.Tree
	top       *kit.Context
	crashNext map[string]bool
}

// New returns a rig whose registrar has recovered.
func New(t testing.TB, seed uint64) *Rig {
	r := &Rig{World: sim.New(seed), T: t, crashNext: make(map[string]bool)}
	r.OnDelivery = func(path, _ string, _ proto.Message) {
		r.Deliveries++
		if r.crashNext[path] {
			delete(r.crashNext, path)
			panic(plantedPanic)
		}
	}
	log := hclog.New(&hclog.LoggerOptions{Level: hclog.Error, Output: errorLog{t}})
	system := logbridge.NewActorSystem(hclog.NewNullLogger())
	r.tree = kit.StartTree(system, r.World, log, "top", func() kit.Actor { return top{r} })
	r.Settle()

	config := registrar.Config{Writer: "rig", Storage: memory.New(), Handle: &registry.Handle{}}
	r.Registry.Handle = config.Handle
	r.Registry.PID = r.Spawn("registrar", func() kit.Actor { return registrar.New(config) })
	return r
}

// Seeds runs a test in n different orders of delivery.
func Seeds(t *testing.T, n int, test func(r *Rig)) {
	for seed := range n {
		t.Run("seed="+strconv.Itoa(seed), func(t *testing.T) { test(New(t, uint64(seed))) })
	}
}

type top struct{ rig *Rig }

func (t top) Start(c *kit.Context)              { t.rig.top = c }
func (top) Receive(*kit.Context, proto.Message) {}

type errorLog struct{ t testing.TB }

func (l errorLog) Write(line []byte) (int, error) {
	if !strings.Contains(string(line), plantedPanic) {
		l.t.Errorf("%s", line)
	}
	return len(line), nil
}

// inside runs a function in the top actor, and stops the world as soon as it has.
func (r *Rig) inside(run func(c *kit.Context)) {
	done := false
	r.top.Post("test", func() {
		run(r.top)
		done = true
	})
	r.RunUntil(0, func() bool { return done })
}

// Steps lets up to n mailboxes take a turn, so that the test can act between two of them.
func (r *Rig) Steps(n int) {
	r.RunUntil(0, func() bool {
		n--
		return n < 0
	})
}

// PID returns the address of an actor by its path, whether or not it exists.
func (r *Rig) PID(path string) *actor.PID { return r.tree.PID(path) }

// Spawn starts a supervised actor.
func (r *Rig) Spawn(name string, produce func() kit.Actor) *actor.PID {
	r.inside(func(c *kit.Context) { c.Spawn(name, produce) })
	r.Settle()
	return r.PID(name)
}

// Stop stops an actor that Spawn started.
func (r *Rig) Stop(name string) {
	r.inside(func(c *kit.Context) { c.StopChild(r.PID(name)) })
	r.Settle()
}

// CrashAtNextMessage has an actor panic at whatever it handles next.
func (r *Rig) CrashAtNextMessage(path string) { r.crashNext["top/"+path] = true }

// Crash has an actor panic now. It restarts once a little time has passed.
func (r *Rig) Crash(path string) {
	r.CrashAtNextMessage(path)
	r.Send(nil, r.PID(path), &plumbing.SlotsChanged{})
}

// Send sends a message in somebody's name.
func (r *Rig) Send(from, to *actor.PID, message proto.Message) {
	r.inside(func(c *kit.Context) { c.SendAs(from, to, message) })
	r.Settle()
}

// StallStore holds up every commit until Unstall.
func (r *Rig) StallStore() { r.Stalled = func(label string) bool { return label == "store" } }

// Commit lets one stalled commit through. That simulates a store which is slower than the actors.
func (r *Rig) Commit() {
	r.Unstall()
	r.Stalled = func(label string) bool {
		if label == "store" {
			r.StallStore()
		}
		return false
	}
	r.Settle()
	r.StallStore()
}

// Equal fails the test unless the values are equal.
func Equal[T comparable](r *Rig, what string, got, want T) {
	r.T.Helper()
	if got != want {
		r.T.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// EqualSlice fails the test unless the slice holds the wanted values, in their order.
func EqualSlice[T comparable](r *Rig, what string, got []T, want ...T) {
	r.T.Helper()
	if !slices.Equal(got, want) {
		r.T.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// Probe is an actor that keeps what it is sent, and answers nothing.
type Probe struct {
	PID *actor.PID
	// Sender is that of the last message.
	Sender *actor.PID
	inbox  []proto.Message
}

// Probe starts a probe.
func (r *Rig) Probe(name string) *Probe {
	p := &Probe{}
	p.PID = r.Spawn(name, func() kit.Actor { return p })
	return p
}

// Start implements kit.Actor.
func (*Probe) Start(*kit.Context) {}

// Receive implements kit.Actor.
func (p *Probe) Receive(c *kit.Context, message proto.Message) {
	p.inbox, p.Sender = append(p.inbox, message), c.Sender()
}

// Take removes the messages of one type from a probe, and returns them in order.
func Take[T proto.Message](p *Probe) []T {
	var taken []T
	var rest []proto.Message
	for _, message := range p.inbox {
		if wanted, ok := message.(T); ok {
			taken = append(taken, wanted)
		} else {
			rest = append(rest, message)
		}
	}
	p.inbox = rest
	return taken
}

// One takes the message of a type from a probe, and fails the test unless there is exactly one.
func One[T proto.Message](r *Rig, p *Probe) T {
	r.T.Helper()
	taken := Take[T](p)
	if len(taken) != 1 {
		r.T.Fatalf("%s has %d messages of the type in %T, want 1", p.PID.Id, len(taken), taken)
	}
	return taken[0]
}
