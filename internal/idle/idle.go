// Package idle gives memory back to the system when a process has gone quiet.
//
// Go keeps free memory for future garbage: as much as is live, and at least 4 MiB. An agent and its
// keeper work in bursts, and between those the memory is of more use to the node's tasks.
package idle

import (
	"context"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/troupe/troupe/internal/retry"
)

const (
	checkInterval = 2 * time.Second
	// quietBytes is more than heartbeats allocate between two checks.
	quietBytes = 128 << 10
	// minGarbage is the least garbage that is worth a collection.
	minGarbage = 1 << 20
)

// ReleaseMemory runs until the context ends. Each release is a full collection, so it suits only a small heap.
func ReleaseMemory(ctx context.Context) {
	allocated := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	var seen history
	for retry.Sleep(ctx, checkInterval) {
		metrics.Read(allocated)
		if seen.due(allocated[0].Value.Uint64()) {
			debug.FreeOSMemory()
		}
	}
}

// history is how many bytes had ever been allocated at the last check, and at the last release.
type history struct{ checked, released uint64 }

func (h *history) due(allocated uint64) bool {
	due := allocated-h.checked < quietBytes && allocated-h.released >= minGarbage
	h.checked = allocated
	if due {
		h.released = allocated
	}
	return due
}
