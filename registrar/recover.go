package registrar

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/registrar/storage"
)

// maxCommitsBytes bounds the records that a replica passes on from one read. Beyond it subscribers rebuild.
const maxCommitsBytes = 4 << 20

type loaded struct {
	// The writer goes on from the base, unless everything was loaded.
	base        *registry.Snapshot
	writer      *registry.Writer
	head        storage.Head
	checkpoints checkpoints
	// commits are the records since the base, unless they are many.
	commits []*plumbing.Changes
}

// recover brings the registry up to date, and then writes to it. Operations wait for both.
func (r *registrar) recover(c *kit.Context) {
	store, known := r.Storage, r.Handle.Snapshot()
	readWhileProgressing(c, "load", loadIdleTimeout, func(ctx context.Context, progress func()) (loaded, error) {
		return load(ctx, store, known, progress)
	}, func(got loaded, err error) {
		if err != nil {
			r.abort(c, storageFailure("load the registry", err))
			return
		}
		r.writer = got.ensureWriter()
		r.head = got.head
		r.checkpoints = got.checkpoints
		r.writer.RecordWriter(r.Writer, fmt.Sprintf("%016x%016x", c.Random(), c.Random()))
		r.commit(c)
	})
}

// load reads only the records after a snapshot that is known already, if it can. That is what lets a
// follower take the lead in a time that does not depend on the size of the registry.
func load(ctx context.Context, store storage.Storage, known *registry.Snapshot, progress func()) (loaded, error) {
	var got loaded
	var err error
	restore := func(part storage.Part) error {
		progress()
		return got.restore(part)
	}
	if shared, ok := store.(storage.Shared); ok && known != nil {
		got = loaded{base: known, checkpoints: checkpoints{unmeasured: true}}
		got.head, err = shared.Since(ctx, known.Version(), restore)
		if !errors.Is(err, storage.ErrCompacted) {
			return got, err
		}
	}
	got = loaded{writer: registry.NewWriter()}
	got.head, err = store.Load(ctx, restore)
	return got, err
}

// ensureWriter makes the writer only when it is needed. Most of a follower's reads bring nothing new.
func (got *loaded) ensureWriter() *registry.Writer {
	if got.writer == nil {
		got.writer = registry.NewWriterFrom(got.base)
	}
	return got.writer
}

func (got *loaded) restore(part storage.Part) error {
	effects, err := decode(part.Data)
	if err != nil {
		return fmt.Errorf("version %d: %w", part.Version, err)
	}
	got.ensureWriter().Replay(effects)
	if part.Checkpoint {
		got.checkpoints.lastBytes += uncompressedSize(part.Data)
	} else {
		got.checkpoints.logBytes += uncompressedSize(part.Data) + recordOverhead
	}
	if got.base == nil || got.checkpoints.logBytes > maxCommitsBytes {
		got.commits = nil
		return nil
	}
	from := got.base.Version()
	if len(got.commits) > 0 {
		from = got.commits[len(got.commits)-1].To
	}
	got.commits = append(got.commits, &plumbing.Changes{From: from, To: part.Version, Effects: effects})
	return nil
}

const (
	// loadIdleTimeout is how long a read of the log may bring nothing.
	loadIdleTimeout = time.Minute
	// loadLimit is far beyond any real load. One that was cut short would only begin again.
	loadLimit = 24 * time.Hour
)

// readWhileProgressing runs a read of the log for as long as it keeps bringing parts, however large the registry and
// slow the store. The read calls progress with each part, and must bring the first within the time given.
func readWhileProgressing[T any](
	c *kit.Context, label string, first time.Duration,
	read func(ctx context.Context, progress func()) (T, error), done func(T, error),
) *kit.Pending {
	var (
		moved atomic.Bool
		watch *kit.Pending
		check func()
	)
	reading := kit.Go(c, label, loadLimit, func(ctx context.Context) (T, error) {
		return read(ctx, func() { moved.Store(true) })
	}, func(got T, err error) {
		watch.Cancel()
		done(got, err)
	})
	check = func() {
		if moved.Swap(false) {
			watch = c.After(loadIdleTimeout, check)
			return
		}
		reading.Cancel()
		var nothing T
		done(nothing, kit.ErrTimeout)
	}
	watch = c.After(first, check)
	return reading
}
