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

// Live returns the runtime of goroutines and the wall clock.
func Live() Runtime {
	const messagesPerTurn = 300
	return live{actor.NewDefaultDispatcher(messagesPerTurn)}
}

type live struct{ actor.Dispatcher }

func (live) Now() time.Time                        { return time.Now() }
func (live) Random() uint64                        { return rand.Uint64() }
func (live) Go(_ string, work func())              { go work() }
func (live) Observe(string, string, proto.Message) {}

// Schedule gives the actor's goroutine a stack of its usual size at once. Growing it from deep inside a
// handler copies every frame, and an actor gets a new goroutine for each burst of messages.
func (live) Schedule(run func()) {
	go func() {
		growStack(0)
		run()
	}()
}

//go:noinline
func growStack(at int) byte {
	var room [6 << 10]byte
	return room[at]
}

func (live) AfterFunc(delay time.Duration, fire func()) func() {
	timer := time.AfterFunc(delay, fire)
	return func() { timer.Stop() }
}
