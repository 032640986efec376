package kit

import (
	"math/rand/v2"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"
)

// Runtime is everything that can make two runs of the same actors differ.
type Runtime interface {
	actor.Dispatcher

	Now() time.Time
	// AfterFunc calls fire after the delay, unless stop is called first.
	AfterFunc(delay time.Duration, fire func()) (stop func())
	Random() uint64
	// Go runs work that may block, outside any actor.
	Go(label string, work func())
	// Observe is called as an actor is about to handle a message, or else the labelled callback.
	// A panic here is the actor's.
	Observe(path, label string, message proto.Message)
}

// RealRuntime returns the runtime of goroutines and the wall clock.
func RealRuntime() Runtime { return live{newCrew()} }

type live struct{ crew *crew }

func (live) Throughput() int {
	const messagesPerTurn = 300
	return messagesPerTurn
}

func (l live) Schedule(run func())                 { l.crew.run(run) }
func (l live) Go(_ string, work func())            { l.crew.run(work) }
func (live) Now() time.Time                        { return time.Now() }
func (live) Random() uint64                        { return rand.Uint64() }
func (live) Observe(string, string, proto.Message) {}

func (live) AfterFunc(delay time.Duration, fire func()) func() {
	timer := time.AfterFunc(delay, fire)
	return func() { timer.Stop() }
}
