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
func RealRuntime() Runtime { return realRuntime{&workerPool{}} }

// IsSimulated reports whether a runtime is any other than a [RealRuntime].
func IsSimulated(runtime Runtime) bool {
	_, isReal := runtime.(realRuntime)
	return !isReal
}

type realRuntime struct{ workers *workerPool }

func (realRuntime) Throughput() int {
	const messagesPerTurn = 300
	return messagesPerTurn
}

func (r realRuntime) Schedule(run func())                 { r.workers.run(run) }
func (r realRuntime) Go(_ string, work func())            { r.workers.run(work) }
func (realRuntime) Now() time.Time                        { return time.Now() }
func (realRuntime) Random() uint64                        { return rand.Uint64() }
func (realRuntime) Observe(string, string, proto.Message) {}

func (realRuntime) AfterFunc(delay time.Duration, fire func()) func() {
	timer := time.AfterFunc(delay, fire)
	return func() { timer.Stop() }
}

// DispatchInSimulation has a simulated runtime dispatch an actor that is not the kit's, and all its descendants. It
// changes the props, and returns them. With the real runtime it does nothing.
func DispatchInSimulation(runtime Runtime, props *actor.Props) *actor.Props {
	if !IsSimulated(runtime) {
		return props
	}
	children := func(next actor.SpawnFunc) actor.SpawnFunc {
		return func(s *actor.ActorSystem, id string, child *actor.Props, c actor.SpawnerContext) (*actor.PID, error) {
			return next(s, id, DispatchInSimulation(runtime, child.Clone()), c)
		}
	}
	return props.Configure(actor.WithDispatcher(runtime), actor.WithSpawnMiddleware(children))
}
