package daemon

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/postgres"
	"github.com/troupe/troupe/supervisor"
)

// restoration is a backup on its way into a storage, and perhaps a database.
type restoration struct {
	backup *supervisor.Backup
	// database is nil if the storage is to have the state of actors.
	database *postgres.Store
	record   actorDatabase
	// keep is set if the backup was taken from the database, whose state is then as new as the backup's or newer.
	keep bool
}

// openDatabase checks that a database may be restored into. An earlier restore, which was cut short, may have made
// its tables under the ID leftover.
func (r *restoration) openDatabase(ctx context.Context, url, leftover string) (err error) {
	if url == "" {
		return nil
	}
	if r.database, err = postgres.New(url); err != nil {
		return exit.Usage.Errorf("--actor-state: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, databaseTimeout)
	defer cancel()
	found, err := r.database.ID(ctx)
	r.record = actorDatabase{ID: found, Place: r.database.String(), InUse: true}
	switch {
	case err != nil:
		return fmt.Errorf("--actor-state: %w", err)
	case found == "":
		r.record.ID = rand.Text()
	case found == r.backup.ActorDatabase():
		r.keep = true
	case found != leftover:
		return errOtherClusters(r.database)
	}
	r.database.Use(r.record.ID)
	if found != "" && !r.keep {
		return r.database.Drop(ctx)
	}
	return nil
}

// leftover is the database that a later restore may empty if this one is cut short.
func (r *restoration) leftover() actorDatabase {
	if r.keep {
		return actorDatabase{}
	}
	return r.record
}

func (r *restoration) close() {
	if r.database != nil {
		_ = r.database.Close() // It does not fail.
	}
}

// fill stores the backup.
func (r *restoration) fill(ctx context.Context, store storage.Storage) error {
	switch {
	case r.database == nil:
		return r.backup.Restore(ctx, store)
	case r.keep:
		return r.backup.RestoreTo(ctx, store, nil)
	}
	if err := r.database.Create(ctx, r.record.ID); err != nil {
		return err
	}
	return r.backup.RestoreTo(ctx, store, r.database)
}

// undo empties a database that fill has begun to use, even if the restore was interrupted.
func (r *restoration) undo(ctx context.Context) error {
	if r.database == nil || r.keep {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), databaseTimeout)
	defer cancel()
	// It is unfit if the tables were never made.
	if err := r.database.Drop(ctx); err != nil && !errors.Is(err, postgres.ErrUnfit) {
		return fmt.Errorf("empty the database before the next restore: %w", err)
	}
	return nil
}
