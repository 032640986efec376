package docker

import (
	"context"
	"time"
)

// tally counts what a job's container writes, on a connection of its own that never waits. So the driver can tell
// that Docker's log has it all: Docker drops what its own disk has no room for, and says nothing.
type tally struct {
	// done is closed once sizes is final.
	done  chan struct{}
	sizes [2]byteCount
}

type byteCount int64

func (c *byteCount) Write(data []byte) (int, error) {
	*c += byteCount(len(data))
	return len(data), nil
}

// beginTally is called before the container starts. Without a tally, the engine's log is trusted.
func (o *output) beginTally(ctx context.Context, id string) {
	t := o.task
	if record := t.snapshot().record; !record.Job || record.Terminal || t.engine.Podman() {
		return
	}
	conn, err := t.engine.AttachOutput(ctx, id)
	if err != nil {
		return
	}
	context.AfterFunc(t.ctx, func() { conn.Close() })
	o.tally = &tally{done: make(chan struct{})}
	go func() {
		defer close(o.tally.done)
		_ = conn.CopyOutput(&o.tally.sizes[0], &o.tally.sizes[1]) // the count is then too low, which hides nothing else
	}()
}

// await returns how much a container that has ended wrote on each stream, at least. The tally may be nil.
func (t *tally) await(timeout time.Duration) (sizes [2]int64) {
	if t == nil {
		return sizes
	}
	select {
	case <-t.done:
		return [2]int64{int64(t.sizes[0]), int64(t.sizes[1])}
	case <-time.After(timeout):
		return sizes
	}
}
