package registrar

import (
	"context"
	"errors"
	"fmt"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/registrar/storage"
)

// maxCommitsBytes bounds the records that a replica passes on from one read. Beyond it subscribers rebuild.
const maxCommitsBytes = 4 << 20

type recovered struct {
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
	readPatiently(c, "load", loadSilence, func(ctx context.Context, progress func()) (recovered, error) {
		return load(ctx, store, known, progress)
	}, func(got recovered, err error) {
		if err != nil {
			r.abort(c, storageFailure("load the registry", err))
			return
		}
		r.writer, r.head, r.checkpoints = got.thawed(), got.head, got.checkpoints
		r.writer.RecordWriter(r.Writer, fmt.Sprintf("%016x%016x", c.Random(), c.Random()))
		r.commit(c)
	})
}

// load reads only the records after a snapshot that is known already, if it can. That is what lets a
// follower take the lead in a time that does not depend on the size of the registry.
func load(ctx context.Context, store storage.Storage, known *registry.Snapshot, progress func()) (got recovered, err error) {
	restore := func(part storage.Part) error {
		progress()
		return got.restore(part)
	}
	if shared, ok := store.(storage.Shared); ok && known != nil {
		got = recovered{base: known, checkpoints: checkpoints{unmeasured: true}}
		got.head, err = shared.Since(ctx, known.Version(), restore)
		if !errors.Is(err, storage.ErrCompacted) {
			return got, err
		}
	}
	got = recovered{writer: registry.NewWriter()}
	got.head, err = store.Load(ctx, restore)
	return got, err
}

// thawed makes the writer only when it is needed. Most of a follower's reads bring nothing new.
func (got *recovered) thawed() *registry.Writer {
	if got.writer == nil {
		got.writer = registry.NewWriterFrom(got.base)
	}
	return got.writer
}

func (got *recovered) restore(part storage.Part) error {
	effects, err := decode(part.Data)
	if err != nil {
		return fmt.Errorf("version %d: %w", part.Version, err)
	}
	got.thawed().Replay(effects)
	if part.Checkpoint {
		got.checkpoints.lastBytes += unpackedSize(part.Data)
	} else {
		got.checkpoints.logBytes += unpackedSize(part.Data) + recordOverhead
	}
	switch last := len(got.commits) - 1; {
	case got.base == nil || got.checkpoints.logBytes > maxCommitsBytes:
		got.commits = nil
	case last < 0:
		got.commits = []*plumbing.Changes{{From: got.base.Version(), To: part.Version, Effects: effects}}
	default:
		got.commits = append(got.commits, &plumbing.Changes{From: got.commits[last].To, To: part.Version, Effects: effects})
	}
	return nil
}
