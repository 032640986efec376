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

// paceCollections sets, after each collection, how far the heap may grow until the next.
func paceCollections(last time.Time) {
	if os.Getenv("GOGC") != "" {
		return
	}
	live, now := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}, time.Now()
	metrics.Read(live)
	debug.SetGCPercent(growthPercent(live[0].Value.Uint64(), now.Sub(last)))
	// The next collection finds this unreachable. Without a pointer in it, it could share a block that lives on.
	runtime.AddCleanup(new(*byte), paceCollections, now)
	if live[0].Value.Uint64() > largeHeap {
		go useHugePages()
	}
}

// growthPercent lets the heap double, as Go would, with some exceptions. A large registry costs a little
// more processor time, and not twice its size. A small one that is busy is not collected many times a second,
// and one between that is busy may treble.
func growthPercent(live uint64, sinceLast time.Duration) int {
	const (
		mostGarbage, busyGarbage              = 600 << 20, 48 << 20
		leastPercent, usualPercent, busyLimit = 30, 100, 600
	)
	percentOf := func(garbage uint64) int { return int(100 * garbage / max(live, 1)) }
	if sinceLast < time.Second && live < busyGarbage {
		return min(percentOf(busyGarbage), busyLimit)
	}
	most := usualPercent
	if sinceLast < 5*time.Second && live > largeHeap {
		most = 2 * usualPercent
	}
	return min(max(percentOf(mostGarbage), leastPercent), most)
}
