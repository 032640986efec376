// Package idle gives memory back to the system when a process has gone quiet.
//
// Go keeps as much again as is live, and 4 MiB at least, for the garbage to come. An agent and its
// keeper work in bursts, and between those the memory is of more use to the node's tasks.
package idle

import (
	"context"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	lookEvery = 2 * time.Second
	// quietBytes is more than heartbeats allocate between two looks.
	quietBytes = 128 << 10
	// worthBytes is the least garbage that is worth a collection.
	worthBytes = 1 << 20
)

// ReleaseMemory runs until the context ends. Each trim is a full collection, so it suits only a small heap.
func ReleaseMemory(ctx context.Context) {
	ticker := time.NewTicker(lookEvery)
	defer ticker.Stop()
	allocated := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	for seen := (history{}); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		metrics.Read(allocated)
		if seen.due(allocated[0].Value.Uint64()) {
			debug.FreeOSMemory()
		}
	}
}

// history is how many bytes had ever been allocated at the last look, and at the last trim.
type history struct{ looked, trimmed uint64 }

func (h *history) due(allocated uint64) bool {
	due := allocated-h.looked < quietBytes && allocated-h.trimmed >= worthBytes
	h.looked = allocated
	if due {
		h.trimmed = allocated
	}
	return due
}
