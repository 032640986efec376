package registrar

import (
	"context"
	"fmt"
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/registrar/storage"
)

const loadTimeout = time.Minute

type recovered struct {
	writer      *registry.Writer
	head        storage.Head
	checkpoints checkpoints
}

// recover loads the registry, and then writes to it. Operations wait for both.
func (r *registrar) recover(c *kit.Context) {
	store := r.Storage
	kit.Go(c, "load", loadTimeout, func(ctx context.Context) (recovered, error) { return load(ctx, store) }, func(got recovered, err error) {
		if err != nil {
			r.abort(c, storageFailure("load the registry", err))
			return
		}
		r.writer, r.head, r.checkpoints = got.writer, got.head, got.checkpoints
		r.writer.Claim(r.Writer, fmt.Sprintf("%016x%016x", c.Random(), c.Random()))
		r.commit(c)
	})
}

func load(ctx context.Context, store storage.Storage) (recovered, error) {
	got := recovered{writer: registry.NewWriter()}
	head, err := store.Load(ctx, func(part storage.Part) error {
		effects, err := decode(part.Data)
		if err != nil {
			return fmt.Errorf("version %d: %w", part.Version, err)
		}
		got.writer.Restore(effects)
		if part.Checkpoint {
			got.checkpoints.lastBytes += len(part.Data)
		} else {
			got.checkpoints.logBytes += len(part.Data) + recordOverhead
		}
		return nil
	})
	got.head = head
	return got, err
}
