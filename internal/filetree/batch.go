package filetree

import (
	"cmp"
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/troupe/troupe/internal/blob"
)

const (
	// A batch is the blobs of one call that carries data.
	batchBytes, batchBlobs = blob.MaxSize, 1024
	// parallelBatches is how many are under way at once, so that the disk, the hashing and the network overlap.
	parallelBatches = 6
	// questionBlobs is how many blobs one call of Missing asks about.
	questionBlobs = 8192
)

// batcher gathers items into batches, and handles several of those at once.
type batcher[Item any] struct {
	ctx    context.Context
	group  *errgroup.Group
	handle func(ctx context.Context, batch []Item) error

	batch []Item
	bytes int64
}

// inBatches passes the items that produce adds to handle. It returns once every call of handle has.
func inBatches[Item any](
	ctx context.Context, handle func(context.Context, []Item) error, produce func(*batcher[Item]) error,
) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelBatches)
	b := &batcher[Item]{ctx: groupCtx, group: group, handle: handle}
	err := produce(b)
	if err == nil {
		err = b.flush()
	}
	if err != nil && groupCtx.Err() == nil {
		cancel(err)
		_ = group.Wait() // The batches fail only because they were cancelled.
		return err
	}
	return cmp.Or(group.Wait(), err)
}

// add waits while too many batches are under way. It fails once one of them has.
func (b *batcher[Item]) add(item Item, size int64) error {
	if b.bytes+size > batchBytes || len(b.batch) == batchBlobs {
		if err := b.flush(); err != nil {
			return err
		}
	}
	b.batch = append(b.batch, item)
	b.bytes += size
	return nil
}

func (b *batcher[Item]) flush() error {
	if batch := b.batch; len(batch) > 0 && b.ctx.Err() == nil {
		b.group.Go(func() error { return b.handle(b.ctx, batch) })
	}
	b.batch, b.bytes = nil, 0
	return b.ctx.Err()
}
