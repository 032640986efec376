package cli

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// boundGarbage lets the heap double between collections, as Go would, only until that takes 500 MiB.
// A large registry then costs a little more processor time, and not twice its size.
func boundGarbage() {
	const headroom, leastPercent, usualPercent = 500 << 20, 30, 100
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(int(min(max(100*headroom/max(live[0].Value.Uint64(), 1), leastPercent), usualPercent)))
	// The next collection finds this unreachable. Without a pointer in it, it could share a block that lives on.
	runtime.AddCleanup(new(*byte), func(struct{}) { boundGarbage() }, struct{}{})
}
