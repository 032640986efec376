// Package gcpacing sets how far a daemon's heap may grow between two garbage collections.
//
// Go lets the heap double. A server that places a burst of tasks then spends much of its time collecting,
// and takes about 30% longer. And a very large registry would need twice its size in memory.
package gcpacing

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	smallHeap, largeHeap = 48 << 20, 96 << 20
	// maxGarbage is what a very large heap may grow by, unless that is less than minPercent of it.
	maxGarbage                           = 600 << 20
	minPercent, usualPercent, maxPercent = 30, 100, 600
	// A large heap is busy if two collections come within busyInterval.
	busyInterval = 5 * time.Second
)

// Start paces the collections of this process from now on, unless the user has set GOGC.
func Start() {
	if os.Getenv("GOGC") == "" {
		afterCollection(collection{})
	}
}

// collection is when one ended, and how many bytes had been allocated by then.
type collection struct {
	at        time.Time
	allocated uint64
}

func afterCollection(previous collection) {
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(heap)
	live := heap[0].Value.Uint64()
	this := collection{time.Now(), heap[1].Value.Uint64()}
	debug.SetGCPercent(growthPercent(live, this.allocated-previous.allocated, this.at.Sub(previous.at)))
	// The next collection frees this object, and so calls this function again. The object is a pointer because
	// Go packs small objects without pointers together, and frees them only as a group.
	runtime.AddCleanup(new(*byte), afterCollection, this)
}

// growthPercent returns the next value of GOGC, from what was allocated in the interval between two collections.
func growthPercent(live, allocated uint64, interval time.Duration) int {
	percentOf := func(garbage uint64) int { return int(100 * garbage / max(live, 1<<20)) }
	if live < smallHeap {
		// A small heap gets room for a second's garbage.
		perSecond := allocated * 1000 / uint64(max(interval.Milliseconds(), 1))
		return min(max(percentOf(min(perSecond, smallHeap)), usualPercent), maxPercent)
	}
	limit := usualPercent
	if live > largeHeap && interval < busyInterval {
		limit = 2 * usualPercent
	}
	return min(max(percentOf(maxGarbage), minPercent), limit)
}
