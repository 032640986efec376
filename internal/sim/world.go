// Package sim is the runtime of simulation tests. It runs real actors on one thread, with a fake clock, in an order
// drawn from a seed.
package sim

import (
	"math"
	"math/rand/v2"
	"time"
	"unsafe"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"
)

var origin = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)

// World is a kit.Runtime in which nothing happens unless its owner steps it. It is not safe for
// concurrent use.
type World struct {
	// OnDelivery, if set, sees everything that an actor is about to handle. It may panic.
	OnDelivery func(path, label string, message proto.Message)
	// Stalled, if set, names the I/O that does not run for the time being.
	Stalled func(label string) bool

	random     *rand.Rand
	now        time.Duration
	runnable   []func()
	stalled    []job
	timers     *btree.BTreeG[timer]
	coroutines coroutines
	sequence   uint64
}

type job struct {
	label string
	work  func()
}

type timer struct {
	at       time.Duration
	sequence uint64
	fire     func()
}

// New returns a world whose every choice follows from the seed.
func New(seed uint64) *World {
	return &World{
		random: rand.New(rand.NewPCG(seed, 0)),
		timers: btree.NewBTreeGOptions(func(a, b timer) bool {
			return a.at < b.at || a.at == b.at && a.sequence < b.sequence
		}, btree.Options{NoLocks: true}),
	}
}

// Schedule queues a mailbox's turn.
func (w *World) Schedule(turn func()) { w.runnable = append(w.runnable, turn) }

// Throughput keeps mailboxes from yielding a thread that nobody else wants.
func (w *World) Throughput() int { return math.MaxInt }

// Now returns the fake time.
func (w *World) Now() time.Time { return origin.Add(w.now) }

// Elapsed returns the fake time since the world began.
func (w *World) Elapsed() time.Duration { return w.now }

// Random returns the next number from the seed.
func (w *World) Random() uint64 { return w.random.Uint64() }

// AfterFunc sets a timer on the fake clock.
func (w *World) AfterFunc(delay time.Duration, fire func()) func() {
	w.sequence++
	t := timer{at: w.now + min(max(delay, 0), math.MaxInt64-w.now), sequence: w.sequence, fire: fire}
	w.timers.Set(t)
	return func() { w.timers.Delete(t) }
}

// Go queues I/O, which must not really block.
func (w *World) Go(label string, work func()) {
	w.Schedule(func() {
		if w.Stalled != nil && w.Stalled(label) {
			w.stalled = append(w.stalled, job{label, work})
			return
		}
		work()
	})
}

// Unstall clears Stalled, and queues the I/O that it held up.
func (w *World) Unstall() {
	w.Stalled = nil
	for _, held := range w.stalled {
		w.Go(held.label, held.work)
	}
	w.stalled = nil
}

// Observe calls OnDelivery.
func (w *World) Observe(path, label string, message proto.Message) {
	if w.OnDelivery != nil {
		w.OnDelivery(path, label, message)
	}
}

// Timers returns how many timers are set.
func (w *World) Timers() int { return w.timers.Len() }

// Settle runs everything that can run without time passing.
func (w *World) Settle() { w.Advance(0) }

// Advance lets the time pass, and runs everything that falls due.
func (w *World) Advance(d time.Duration) { w.RunUntil(d, func() bool { return false }) }

// RunUntil runs the world until the condition holds, and reports whether it did before the time
// was up. It panics if the actors never come to rest, since the time would then never be up.
func (w *World) RunUntil(limit time.Duration, condition func() bool) bool {
	const maxStepsAtOneTime = 2_000_000
	deadline := w.now + limit
	for steps := 0; !condition(); steps++ {
		if steps > maxStepsAtOneTime {
			panic("sim: the actors are spinning")
		}
		if len(w.runnable) > 0 {
			w.step()
			continue
		}
		next, ok := w.timers.Min()
		if !ok || next.at > deadline {
			w.now = deadline
			return condition()
		}
		if next.at > w.now {
			w.now, steps = next.at, 0
		}
		w.timers.Delete(next)
		next.fire()
	}
	return true
}

func (w *World) step() {
	i, last := w.random.IntN(len(w.runnable)), len(w.runnable)-1
	turn := w.runnable[i]
	w.runnable[i], w.runnable[last] = w.runnable[last], nil
	w.runnable = w.runnable[:last]
	turn()
}

// SkewedNow returns the time as time.Now would on a machine whose wall clock has been set wrong by so
// much: the date is off, and the monotonic reading, by which two such times are compared, is not.
func (w *World) SkewedNow(skew time.Duration) time.Time {
	// The time package can move the two readings only together, so this writes its representation.
	// A test fails if that changes.
	const (
		hasMonotonic = 1 << 63
		nanosBits    = 30
		// The seconds from 1885, where its wall seconds begin, to 1970.
		unixOffset = 2682288000
	)
	wall := w.Now().Add(skew)
	var t time.Time
	fields := (*struct {
		wall uint64
		ext  int64
	})(unsafe.Pointer(&t))
	fields.wall = hasMonotonic | uint64(wall.Unix()+unixOffset)<<nanosBits | uint64(wall.Nanosecond())
	fields.ext = int64(w.now) + 1
	return t
}
