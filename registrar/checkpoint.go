package registrar

import (
	"context"
	"time"

	"github.com/troupe/troupe/internal/kit"
)

const (
	chunkBytes        = 512 << 10
	checkpointTimeout = 10 * time.Minute
	// recordOverhead stands for what a record costs beyond its data, so that tiny ones add up too.
	recordOverhead = 256
	// blindInterval bounds the log of leaders that each write too little to reach a checkpoint.
	blindInterval = 4096
)

type checkpoints struct {
	logBytes, lastBytes int
	running             bool
	// unmeasured is set if recovery went on from a replica, and so did not see how long the log is.
	unmeasured bool
}

// considerCheckpoint lets the log grow as large as the last checkpoint, so that checkpoints cost a
// constant share of what is written. One runs beside later commits, from a snapshot that they
// cannot change.
func (r *registrar) considerCheckpoint(c *kit.Context, b *batch) {
	state := &r.checkpoints
	state.logBytes += b.size + recordOverhead
	due := state.logBytes >= max(r.CheckpointBytes, state.lastBytes) || state.unmeasured && b.head.Version%blindInterval == 0
	if state.running || !due {
		return
	}
	state.running, state.logBytes, state.unmeasured = true, 0, false

	store, snapshot := r.Storage, b.snapshot
	kit.Go(c, "checkpoint", checkpointTimeout, func(ctx context.Context) (size int, err error) {
		err = store.Checkpoint(ctx, snapshot.Version(), func(yield func([]byte, error) bool) {
			for chunk := range snapshot.Chunks(chunkBytes) {
				data, err := encode(chunk)
				size += unpackedSize(data)
				if !yield(data, err) || err != nil {
					return
				}
			}
		})
		return size, err
	}, func(size int, err error) {
		state.running = false
		if err != nil {
			c.Log().Warn("checkpoint failed; the log is whole, and another will be tried", "error", err)
			return
		}
		state.lastBytes = size
	})
}
