package cli

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// largeHeap is the size from which huge pages save much time, and waste little of the memory.
const largeHeap = 96 << 20

// collection is when one ended, and how many bytes had been allocated by then.
type collection struct {
	at        time.Time
	allocated uint64
}

// paceCollections sets, after each collection, how far the heap may grow until the next.
func paceCollections(last collection) {
	if os.Getenv("GOGC") != "" {
		return
	}
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(heap)
	live, this := heap[0].Value.Uint64(), collection{time.Now(), heap[1].Value.Uint64()}
	debug.SetGCPercent(growthPercent(live, this.allocated-last.allocated, this.at.Sub(last.at)))
	// The next collection finds this unreachable. Without a pointer in it, it could share a block that lives on.
	runtime.AddCleanup(new(*byte), paceCollections, this)
	if live > largeHeap {
		go useHugePages()
	}
}

// growthPercent lets the heap double, as Go would, with some exceptions. A large registry costs a little
// more processor time, and not twice its size. A small one that is busy gets room for a second's
// garbage, and one between that is busy may treble.
func growthPercent(live, allocated uint64, sinceLast time.Duration) int {
	const (
		mostGarbage, busyGarbage              = 600 << 20, 48 << 20
		leastPercent, usualPercent, busyLimit = 30, 100, 600
	)
	percentOf := func(garbage uint64) int { return int(100 * garbage / max(live, 1<<20)) }
	if live < busyGarbage {
		perSecond := allocated * 1000 / uint64(max(sinceLast.Milliseconds(), 1))
		return min(max(percentOf(min(perSecond, busyGarbage)), usualPercent), busyLimit)
	}
	most := usualPercent
	if sinceLast < 5*time.Second && live > largeHeap {
		most = 2 * usualPercent
	}
	return min(max(percentOf(mostGarbage), leastPercent), most)
}
