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
	// unmeasuredInterval is how many versions may pass between checkpoints while the log's size is not known. It bounds
	// the log when leaders change so often that none writes enough to reach a checkpoint.
	unmeasuredInterval = 4096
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
	due := state.logBytes >= max(r.CheckpointBytes, state.lastBytes) ||
		state.unmeasured && b.head.Version%unmeasuredInterval == 0
	if state.running || !due {
		return
	}
	*state = checkpoints{running: true, lastBytes: state.lastBytes}

	store, snapshot := r.Storage, b.snapshot
	kit.Go(c, "checkpoint", checkpointTimeout, func(ctx context.Context) (size int, err error) {
		err = store.Checkpoint(ctx, snapshot.Version(), func(yield func([]byte, error) bool) {
			for chunk := range snapshot.Chunks(chunkBytes) {
				data, err := encode(chunk)
				size += uncompressedSize(data)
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
